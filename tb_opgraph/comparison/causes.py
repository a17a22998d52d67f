"""Names what was changed, in the user's terms. Each rule yields phrases such as "A → B"."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tb_opgraph.comparison.levels import FRAMEWORK_NAMES, Levels
from tb_opgraph.comparison.matching import Matching
from tb_opgraph.comparison.sides import Operand
from tb_opgraph.comparison.traits import without_numbers
from tb_opgraph.comparison.wording import describe, shape_text
from tb_opgraph.model.comparison import Comparison, LayerRow
from tb_opgraph.model.device_names import is_accelerator, short_device
from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.snapshot import Op, Variable
from tb_opgraph.model.wording import counted, rough_time

# More layers than this are counted, not named.
_NAMED = 2
# The last part of a path, with the one before if it is only a place: `hidden`, `backbone/2`.
_SHORT_NAME = re.compile(r"[^/]*(?:/\d+)*$")
# How the libraries of GPUs spell a kernel's precision: volta_fp16_s884gemm, ampere_sgemm.
_KERNEL_PRECISIONS = {
    "float8": re.compile(r"e4m3|e5m2|fp8"),
    "bfloat16": re.compile(r"bf16|bfloat16|_bbs_"),
    "float16": re.compile(r"fp?16|half|hgemm|h(884|1688|16816)|_h[hs]s_"),
    "float64": re.compile(r"dgemm|double|fp?64"),
    "float32": re.compile(r"sgemm|scudnn|float|[tf]f?p?32|_sb?_"),
}
_PART_NAMES = {
    "input_wait": "input wait",
    "tracing": "tracing and compiling",
    "host": "Python and callbacks",
    "communication": "communication",
    "transfer": "transfers",
}


@dataclass(frozen=True, slots=True)
class _Facts:
    comparison: Comparison
    a: Operand
    b: Operand
    matching: Matching
    levels: Levels


def causes_of(
    comparison: Comparison, a: Operand, b: Operand, matching: Matching, levels: Levels
) -> list[str]:
    facts = _Facts(comparison, a, b, matching, levels)
    settings = [cause for rule in _SETTINGS for cause in rule(facts)]
    # A setting changes every layer's ops, which is then no news.
    edits = _layer_edits(facts, weights_only=bool(settings))
    return [*settings, *edits, *_part(facts)]


def _runtime(facts: _Facts) -> Iterator[str]:
    a, b = facts.levels.a, facts.levels.b
    if not facts.levels.same_framework:
        yield f"{FRAMEWORK_NAMES[a.framework]} → {FRAMEWORK_NAMES[b.framework]}"
    elif a.compiled != b.compiled and facts.levels.time:
        yield f"compiled by {b.compiler}" if b.compiled else f"no longer compiled by {a.compiler}"
    elif a.eager != b.eager and facts.levels.both_graphs:
        yield "eager → graph" if a.eager else "graph → eager"


def _hardware(facts: _Facts) -> Iterator[str]:
    def used(side: Operand) -> str:
        devices = {op.device for op in side.ops if op.timing and op.device and op.kind != "copy"}
        names = {short_device(name) for name in devices if is_accelerator(name)}
        kinds = Counter(name.rpartition("/")[2].partition(":")[0] for name in names)
        return " and ".join(counted(count, kind) for kind, count in sorted(kinds.items())) or "CPU"

    if facts.levels.time and (a := used(facts.a)) != (b := used(facts.b)):
        yield f"{a} → {b}"


def _batch(facts: _Facts) -> Iterator[str]:
    a, b = facts.a.snapshot, facts.b.snapshot
    counts = facts.comparison.a.examples_per_step, facts.comparison.b.examples_per_step
    is_told = None not in counts and counts[0] != counts[1]
    if is_told:
        several = a.several_batches or b.several_batches
        yield f"{'examples per step' if several else 'batch'} {counts[0]:,} → {counts[1]:,}"
    changes = (c for row in facts.comparison.ops if row.phase == "input" for c in row.changes)
    shapes = [(c.a, c.b) for c in changes if c.aspect == "shape" and c.a and c.b]
    if resized := [(x[1:], y[1:]) for x, y in shapes if x[1:] != y[1:] and x[1:] and y[1:]]:
        x, y = max(resized, key=lambda pair: len(pair[0]) + len(pair[1]))
        yield f"input {shape_text(x)} → {shape_text(y)}"
    elif shapes and not is_told:
        x, y = max(shapes, key=lambda pair: len(pair[0]))
        yield f"input {shape_text(x)} → {shape_text(y)}"


def _precision(facts: _Facts) -> Iterator[str]:
    a, b = _main_precision(facts.a.snapshot.ops), _main_precision(facts.b.snapshot.ops)
    if a and b and a != b:
        yield f"{a} → {b}"


def _main_precision(ops: Iterable[Op]) -> str | None:
    """That of most matmuls and convolutions."""
    votes = Counter(filter(None, (_precision_of(op) for op in ops if op.kind == "matmul")))
    return max(sorted(votes), key=votes.__getitem__, default=None)


def _precision_of(op: Op) -> str | None:
    """Its kernel goes first: a runtime can lower the precision of a graph that says float32."""
    if op.timing and op.timing.kernels and is_accelerator(op.device or ""):
        name = max(op.timing.kernels, key=lambda kernel: kernel.total_us).name.lower()
        for precision, spelling in _KERNEL_PRECISIONS.items():
            if spelling.search(name):
                return precision
    return op.outputs[0].dtype if op.outputs else None


def _frozen(facts: _Facts) -> Iterator[str]:
    a, b = _is_trained(facts.a.snapshot.variables), _is_trained(facts.b.snapshot.variables)
    if not (any(a.values()) and any(b.values())):
        return
    for word, states in (("frozen", (True, False)), ("unfrozen", (False, True))):
        layers = {y for x, y in facts.matching.layers.items() if (a.get(x), b.get(y)) == states}
        outermost = [y for y in b if y in layers and y.rpartition("/")[0] not in layers]
        if outermost:
            yield f"{_names(outermost)} {word}"


def _is_trained(variables: Iterable[Variable]) -> dict[str, bool]:
    """For each layer with weights, those inside it included: whether any of them is updated."""
    trained: dict[str, bool] = {}
    for variable in variables:
        if variable.layer and variable.parameters is not None:
            for layer in enclosing_layers(variable.layer):
                trained[layer] = trained.get(layer, False) or variable.status == "updated"
    return trained


def _optimizer(facts: _Facts) -> Iterator[str]:
    def scope(side: Operand) -> str | None:
        """The one that most of the optimizer's ops are in: `adam/Sqrt`."""
        names = [op.name for op in side.ops if op.phase == "optimizer" and not op.is_plumbing]
        scopes = Counter(without_numbers(name.split("/")[0]) for name in names if "/" in name)
        return next((name for name, count in scopes.items() if 2 * count > len(names)), None)

    a, b = scope(facts.a), scope(facts.b)
    is_edited = any(
        row.b == "optimizer" and row.status != "same" for row in facts.comparison.phases
    )
    if a and b and a.lower() != b.lower() and is_edited:
        yield f"{a} → {b}"


_SETTINGS: tuple[Callable[[_Facts], Iterator[str]], ...] = (
    _runtime,
    _hardware,
    _batch,
    _precision,
    _frozen,
    _optimizer,
)


def _layer_edits(facts: _Facts, weights_only: bool) -> Iterator[str]:
    comparison = facts.comparison
    if not facts.levels.same_framework:
        return
    found = False
    for status in ("added", "removed"):
        rows = (row for row in (*comparison.blocks, *comparison.layers) if row.status == status)
        layers = dict.fromkeys(row.b or row.a or "" for row in rows)
        outermost = [layer for layer in layers if layer.rpartition("/")[0] not in layers]
        if 0 < len(outermost) <= _NAMED:
            found = True
            yield f"{_names(outermost)} {status}"
    changed = [row for row in comparison.layers if row.status == "changed"]
    widths = [width for row in changed if (width := _width(row))]
    if widths:
        yield from widths if len(widths) <= _NAMED else [f"{len(widths)} layers resized"]
    elif not (found or weights_only) and len(changed) <= _NAMED and facts.levels.both_graphs:
        yield from (f"{_names([row.b or ''])} {_first_change(row)}" for row in changed)


def _width(row: LayerRow) -> str | None:
    """A bias or a scale is as long as its layer is wide. The next layer's kernel only follows."""
    for change in row.changes:
        is_weight = not (change.name or "").startswith("output")
        if change.aspect == "shape" and is_weight and len(change.a) == 1 == len(change.b):
            return (
                f"width of {_names([row.b or ''])} {shape_text(change.a)} → {shape_text(change.b)}"
            )
    return None


def _first_change(row: LayerRow) -> str:
    told = [change for change in row.changes if change.aspect != "unpaired_ops"]
    return describe(told[:1]).removeprefix("type ") or "changed"


def _names(layers: list[str]) -> str:
    if len(layers) > _NAMED:
        return counted(len(layers), "layer")
    return " and ".join(_SHORT_NAME.findall(layer)[0] for layer in layers)


def _part(facts: _Facts) -> Iterator[str]:
    """The part of the step, other than the model's own work, that makes most of the difference."""
    step, wall = facts.comparison.step_time, facts.comparison.wall_time
    if not (step.is_real and wall.delta_us):
        return
    for row in facts.comparison.step_parts:
        name, time = _PART_NAMES.get(row.a or ""), row.time
        if name and time.verdict == step.verdict and (time.delta_us or 0) / wall.delta_us > 0.5:
            a, b = time.a_us or 0, time.b_us or 0
            # Beside the other figure, a fiftieth is as good as nothing.
            told = (rough_time(us) if us > max(a, b) / 50 else "0" for us in (a, b))
            yield f"{name} {' → '.join(told)}"
