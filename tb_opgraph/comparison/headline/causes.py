"""Names what was changed, in the user's terms. Each rule yields phrases such as "A → B"."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from tb_opgraph.comparison.matching import Matching
from tb_opgraph.comparison.matching.edits import is_of_output
from tb_opgraph.model.comparison import Comparison, LayerRow
from tb_opgraph.model.device_names import is_accelerator, kind_and_index
from tb_opgraph.model.kernel_names import kernel_kind, kernel_precision
from tb_opgraph.model.kinds import FRAMEWORK_TITLES
from tb_opgraph.model.layer_paths import enclosing_layers, with_enclosing_layers
from tb_opgraph.model.optimizer_names import optimizer_in
from tb_opgraph.model.snapshot import Op, Snapshot, Variable
from tb_opgraph.model.wording import counted
from tb_opgraph.tables.comparison.wording import describe, shape_text
from tb_opgraph.tables.speed import PART_LABELS

# More layers than this are counted, not named.
_NAMED = 2
# The last part of a path, with the one before if it is only a place: `hidden`, `backbone/2`.
_SHORT_NAME = re.compile(r"[^/]*(?:/\d+)*$")
# The parts of a step that its ops take, whatever they are.
_OF_OPS = ("compute", "framework")


class Causes(NamedTuple):
    phrases: list[str]
    # The parts of the step that they can change.
    parts: Container[str | None]
    # With other hardware, another framework or another model, any time may differ.
    is_another_setup: bool = False


def causes_of(comparison: Comparison, matching: Matching) -> Causes:
    a, b, levels = matching.a.snapshot, matching.b.snapshot, matching.levels
    hardware = other_hardware(a, b) if levels.time else []
    model, runtime = list(_another_model(matching)), list(_runtime(matching))
    settings = *_batch(comparison, a, b), *_precision(a, b), *_optimizer(a, b)
    phrases = [*hardware, *model, *runtime, *settings]
    if not model:
        phrases += _frozen(matching)
        # A setting changes every layer's ops, which is then no news.
        phrases += dict.fromkeys(_layer_edits(comparison, matching, weights_only=bool(phrases)))
    if hardware or model or not levels.same_op_types:
        return Causes(phrases, PART_LABELS, is_another_setup=True)
    moved = ("communication", "transfer") * bool(phrases) + ("host", "tracing") * bool(runtime)
    return Causes(phrases, _OF_OPS + moved)


def hardware_of(snapshot: Snapshot, by_model: bool = True) -> str:
    """Of one rank: "CPU", or its accelerators, as in "2 × NVIDIA H100"."""
    used = {op.device for op in snapshot.ops if op.timing and op.kind != "copy"}
    models = {each.name: each.model for each in snapshot.devices if by_model}
    counts = Counter(
        models.get(name) or kind_and_index(name)[0]
        for name in used
        if name and is_accelerator(name)
    )
    named = (f"{count} × " * (count > 1) + str(name) for name, count in sorted(counts.items()))
    return " and ".join(named) or "CPU"


def other_hardware(a: Snapshot, b: Snapshot) -> list[str]:
    """What a log does not say is no change: a GPU's model, or how many ranks take part."""
    on_gpus = [side for side in (a, b) if hardware_of(side) != "CPU"]
    by_model = all(any(each.model for each in side.devices) for side in on_gpus)
    one, other = hardware_of(a, by_model), hardware_of(b, by_model)
    x, y = (
        side.world_size or int(not any(op.kind == "collective" for op in side.ops))
        for side in (a, b)
    )
    ranks = [f"{counted(x, 'rank')} → {counted(y, 'rank')}"] * (0 != x != y != 0)
    return [f"{one} → {other}"] * (one != other) + ranks


def _another_model(matching: Matching) -> Iterator[str]:
    """Fewer than half of the matmuls and convolutions are in both, and it is more than an edit."""
    sides = matching.a.snapshot, matching.b.snapshot
    x, y = (sum(each.parameters or 0 for each in side.variables) for side in sides)
    one, other = map(_forward_matmuls, sides)
    if not (one and other) or x == y != 0:
        return
    shared = min(len(one), len(other))
    if matching.levels.both_graphs and matching.levels.structure != "op_types":
        partners = matching.layers
        in_a = Counter(op.layer and partners.get(op.layer, "") for op in one)
        shared = (in_a & Counter(op.layer for op in other)).total()
    # With several micro-batches, a step runs each of them several times.
    is_repeated = shared in (len(one), len(other)) and not max(len(one), len(other)) % shared
    if len(one) + len(other) - 2 * shared > max(shared, _NAMED) and not is_repeated:
        yield f"another model ({len(one):,} → {len(other):,} matmuls and convolutions)"


def _forward_matmuls(snapshot: Snapshot) -> list[Op]:
    """The outermost ones. None at all if other ops hide some, as a CUDA graph's launch does."""
    matmuls = {op.name: op for op in snapshot.ops if op.kind == "matmul"}
    if any(op.has_uncounted_flops and op.name not in matmuls for op in snapshot.ops):
        return []
    return [op for op in matmuls.values() if op.phase == "forward" and op.parent not in matmuls]


def _runtime(matching: Matching) -> Iterator[str]:
    a, b = matching.a.snapshot, matching.b.snapshot
    was, now = a.execution, b.execution
    if a.framework and b.framework and a.framework != b.framework:
        yield f"{FRAMEWORK_TITLES[a.framework]} → {FRAMEWORK_TITLES[b.framework]}"
    elif was.compiler != now.compiler and matching.levels.time:
        yield f"{'' if now.compiler else 'no longer '}compiled by {now.compiler or was.compiler}"
    elif was.eager != now.eager and matching.levels.both_graphs:
        yield "eager → graph" if was.eager else "graph → eager"


def _batch(comparison: Comparison, a: Snapshot, b: Snapshot) -> Iterator[str]:
    counts = comparison.a.examples_per_step, comparison.b.examples_per_step
    is_told = None not in counts and counts[0] != counts[1]
    if is_told:
        several = a.several_batches or b.several_batches
        yield f"{'examples per step' if several else 'batch'} {counts[0]:,} → {counts[1]:,}"
    changes = (c for row in comparison.ops if row.phase == "input" for c in row.changes)
    shapes = [(c.a, c.b) for c in changes if c.aspect == "shape" and c.a and c.b]
    if resized := [(x[1:], y[1:]) for x, y in shapes if x[1:] != y[1:] and x[1:] and y[1:]]:
        x, y = max(resized, key=lambda pair: len(pair[0]) + len(pair[1]))
        yield f"input {shape_text(x)} → {shape_text(y)}"
    elif shapes and not is_told:
        x, y = max(shapes, key=lambda pair: len(pair[0]))
        yield f"input {shape_text(x)} → {shape_text(y)}"


def _precision(*sides: Snapshot) -> Iterator[str]:
    def of(side: Snapshot) -> str | None:
        """That of most matmuls. Their kernels go first: a runtime can lower a graph's precision."""
        kernels = [k for k in side.kernels if kernel_kind(k.name) in ("matmul", "convolution")]
        matmuls = [op for op in side.ops if op.kind == "matmul"]
        logged = (op.flops_dtype or (op.outputs[0].dtype if op.outputs else None) for op in matmuls)
        named = _most((kernel_precision(each.name), each.total_us) for each in kernels)
        return named or _most((dtype, 1) for dtype in logged if dtype)

    a, b = map(of, sides)
    if a and b and a != b:
        yield f"{a} → {b}"


def _most(votes: Iterable[tuple[str | None, float]]) -> str | None:
    sums = defaultdict[str, float](float)
    for name, weight in votes:
        sums[name or ""] += weight
    return max(sorted(sums), key=sums.__getitem__, default=None) or None


def _frozen(matching: Matching) -> Iterator[str]:
    a, b = _is_trained(matching.a.snapshot.variables), _is_trained(matching.b.snapshot.variables)
    if not (any(a.values()) and any(b.values())):
        return
    for word, states in (("frozen", (True, False)), ("unfrozen", (False, True))):
        layers = {y for x, y in matching.layers.items() if (a.get(x), b.get(y)) == states}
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


def _optimizer(*sides: Snapshot) -> Iterator[str]:
    """By the names of its ops, as in `adam/Sqrt`, or else by its state."""
    updates = ([op.name for op in side.ops if op.phase == "optimizer"] for side in sides)
    a, b = (_most((x.lower(), 1) for x in map(optimizer_in, names) if x) for names in updates)
    one, other = map(_state_per_weight, sides)
    if a and b and a != b:
        yield f"{a} → {b}"
    elif one != other and None not in (one, other):
        yield f"optimizer state per weight {one} → {other}"


def _state_per_weight(snapshot: Snapshot) -> int | None:
    """How many values the optimizer keeps for each one that it updates: 2 for Adam."""
    updated = sum(x.parameters or 0 for x in snapshot.variables if x.status == "updated")
    shapes = (x.shape for x in snapshot.variables if x.parameters is None and x.shape)
    state = sum(math.prod(filter(None, shape)) for shape in shapes)
    return round(state / updated) if updated else None


def _layer_edits(comparison: Comparison, matching: Matching, weights_only: bool) -> Iterator[str]:
    if not matching.levels.same_op_types:
        return
    found = False
    kept = [row for row in comparison.layers if row.a and row.b]
    for status, name_of in (("added", attrgetter("b")), ("removed", attrgetter("a"))):
        rows = (row for row in (*comparison.blocks, *comparison.layers) if row.status == status)
        # A new block around layers that were there before adds nothing itself.
        around = with_enclosing_layers(map(name_of, kept))
        layers = dict.fromkeys(name for name in map(name_of, rows) if name not in around)
        outermost = [layer for layer in layers if layer.rpartition("/")[0] not in layers]
        found |= bool(outermost)
        if 0 < len(outermost) <= _NAMED:
            yield f"{_names(outermost)} {status}"
    changed = [row for row in comparison.layers if row.status == "changed"]
    a, b = matching.a.snapshot, matching.b.snapshot
    # Keras' class for any activation says less than its op does.
    was, now = ({x.path: x.type for x in s.layer_notes if x.type != "Activation"} for s in (a, b))
    replaced, widths = defaultdict[str, list[str]](list), []
    for row in changed:
        if row.a in was and row.b in now and was[row.a] != now[row.b]:
            replaced[f"{was[row.a]} → {now[row.b]}"].append(row.b)
        elif width := _width(row):
            widths.append(width)
    if len(replaced) <= _NAMED:
        yield from (f"{classes} in {_names(layers)}" for classes, layers in replaced.items())
    yield from widths if len(widths) <= _NAMED else [f"{len(widths)} layers resized"]
    is_told = found or replaced or widths or weights_only
    if not is_told and len(changed) <= _NAMED and matching.levels.both_graphs:
        for row in changed:
            if what := _first_change(row, a.execution.graph_is_compiled):
                yield f"{_names([row.b or ''])} {what}"


def _first_change(row: LayerRow, is_compiled: bool) -> str | None:
    """In a compiled graph, which ops are left and their layouts are the compiler's choice."""
    for change in row.changes:
        if change.aspect != "unpaired_ops" and not (is_compiled and is_of_output(change)):
            return describe([change]).removeprefix("type ")
    return None if is_compiled else "changed"


def _width(row: LayerRow) -> str | None:
    """A bias or a scale is as long as its layer is wide. The next layer's kernel only follows."""
    for change in row.changes:
        is_weight = not is_of_output(change)
        if change.aspect == "shape" and is_weight and len(change.a) == 1 == len(change.b):
            return (
                f"width of {_names([row.b or ''])} {shape_text(change.a)} → {shape_text(change.b)}"
            )
    return None


def _names(layers: list[str]) -> str:
    if len(layers) > _NAMED:
        return counted(len(layers), "layer")
    return " and ".join(_SHORT_NAME.findall(layer)[0] for layer in layers)
