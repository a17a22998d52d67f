"""How finely two snapshots can be compared, and why not more finely."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from tb_opgraph.model.comparison import Level
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.kinds import FRAMEWORK_TITLES
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.tables.comparison.wording import LEVEL_NAMES

RECORD_BOTH = (
    "Record both runs the same way, with their graph and timing:\n"
    '    model.fit(x, y, callbacks=[tb_opgraph.Callback("logs/fit")])\n'
    '    for x, y in tb_opgraph.record(dataset, "logs/loop"): ...'
)


class Granularity(Struct, frozen=True):
    structure: Level
    time: Level | None
    both_graphs: bool
    # The profile of an eager step tells no phase, nor does JAX without `jit`.
    phases: bool
    # Not so with two frameworks, or where the graph of only one side is compiled.
    same_op_types: bool
    # Also both eagerly, or as a graph, or compiled.
    same_runtime: bool
    findings: list[Finding]

    @property
    def has_ops(self) -> bool:
        return self.structure in ("ops", "timed_ops")


def _without(has: Sequence[object]) -> str:
    """The side that lacks it."""
    return "B" if has[0] else "A" if has[1] else "each side"


def _share_no_layer(a: Snapshot, b: Snapshot) -> bool:
    one, other = ({op.layer for op in side.ops if op.layer} for side in (a, b))
    return bool(one) and one.isdisjoint(other)


def choose_levels(a: Snapshot, b: Snapshot) -> Granularity:
    def each_has(test: Callable[[Op], object]) -> tuple[bool, bool]:
        return any(map(test, a.ops)), any(map(test, b.ops))

    def note(code: str, message: str, fix: str = RECORD_BOTH) -> None:
        findings.append(Finding(code, message[0].upper() + message[1:], fix, "info"))

    findings: list[Finding] = []
    graphs, layers = each_has(lambda op: op.origin == "graph"), each_has(lambda op: op.layer)
    forward = each_has(lambda op: op.phase == "forward")
    phases = forward[0] or a.filtered, forward[1] or b.filtered
    timing = each_has(lambda op: op.timing)
    compilers = a.execution.compiler, b.execution.compiler
    # An export of the first release names no framework.
    titles = [FRAMEWORK_TITLES[side.framework] for side in (a, b) if side.framework]
    same_framework = len(set(titles)) < 2
    compiled = [side.execution.has_regions or side.execution.graph_is_compiled for side in (a, b)]
    same_op_types = same_framework and compiled[0] == compiled[1]
    by_layer: Level = "layers" if all(layers) else "op_types"
    coarse = f"compared by {LEVEL_NAMES[by_layer]}"
    structure = by_layer
    if not all(phases):
        structure, side = "op_types", _without(phases)
        note("unnamed_ops", f"The ops of {side} have no phase, so op types are compared.")
    elif not same_op_types:
        how = (
            f"Only the graph of {'A' if compiled[0] else 'B'} is a compiled one, so the two use"
            if same_framework
            else f"A ran on {titles[0]} and B on {titles[1]}, which use"
        )
        note(
            "xla_and_graph" if same_framework else "other_framework",
            f"{how} other ops. They are {coarse}, without the optimizer's time.",
            "A compiler can fuse layers. Phases and the whole step are the safest figures.",
        )
    elif layers[0] != layers[1] and not all(graphs):
        side = _without(layers)
        note("unnamed_layers", f"The profile of {side} names no layer, so op types are compared.")
    elif a.framework == "pytorch" and graphs[0] != graphs[1] and _share_no_layer(a, b):
        structure, side = "op_types", _without(graphs)
        note(
            "unnamed_layers", f"The profile of {side} names only classes, so op types are compared."
        )
    elif a.execution.eager != b.execution.eager:
        note(
            "eager_and_graph",
            f"{'A' if a.execution.eager else 'B'} ran eagerly, which uses other ops than a graph "
            f"does, so the two are {coarse}.",
            "To compare op by op, run both steps eagerly, or both as a graph.",
        )
    elif all(graphs):
        structure = "ops"
    elif compilers[0] != compilers[1] or not all(timing):
        side = _without(graphs)
        note("no_graph", f"{side} has no graph and ran other ops, so the two are {coarse}.")
    else:
        structure = "timed_ops"
        note(
            "no_graph",
            f"{_without(graphs)} lacks a graph, so only timed ops are compared, without shapes or "
            "attributes. A layer's time leaves out its optimizer ops.",
        )

    time: Level | None = structure
    if not all(timing):
        time = None
        note("no_timing", f"{_without(timing)} lacks timing, so only the structure is compared.")
    elif compilers[0] != compilers[1] and structure == "ops":
        time = by_layer
        note(
            "xla_and_graph",
            f"{'A' if compilers[0] else 'B'} was compiled by {compilers[0] or compilers[1]}, which "
            f"times a fusion under one of its ops, so times are {coarse}.",
            "A fusion can also span layers. Phases and the whole step are the safest figures.",
        )
    same_runtime = same_op_types and a.execution == b.execution
    has = all(graphs), all(phases)
    return Granularity(structure, time, *has, same_op_types, same_runtime, findings)
