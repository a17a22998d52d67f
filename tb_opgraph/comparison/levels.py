"""How finely two snapshots can be compared, and why not more finely."""

from dataclasses import dataclass

from tb_opgraph.model.capture import EAGER_ATTR
from tb_opgraph.model.comparison import Level
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.kinds import Framework
from tb_opgraph.model.snapshot import Op, Snapshot

RECORD_BOTH = (
    "Record both runs the same way, with their graph and timing:\n"
    '    model.fit(x, y, callbacks=[tb_opgraph.Callback("logs/fit")])\n'
    '    for x, y in tb_opgraph.record(dataset, "logs/loop"): ...'
)
FRAMEWORK_NAMES = {"tensorflow": "TensorFlow", "jax": "JAX", "pytorch": "PyTorch", None: "?"}


@dataclass(frozen=True, slots=True)
class Support:
    """What one snapshot knows."""

    graph: bool
    layers: bool
    # The profile of an eager step names no op, and so no phase either.
    phases: bool
    timing: bool
    eager: bool
    compiled: bool
    # None in an export that is older than this field.
    framework: Framework | None

    @property
    def compiler(self) -> str:
        return "torch.compile" if self.framework == "pytorch" else "XLA"

    @staticmethod
    def of(snapshot: Snapshot) -> "Support":
        ops = snapshot.ops
        in_graph = [op for op in ops if op.origin == "graph"]
        return Support(
            graph=bool(in_graph),
            layers=any(op.layer for op in ops),
            phases=bool(in_graph) or any(op.phase == "forward" for op in ops),
            timing=any(op.timing for op in ops),
            eager=_ran_eagerly(in_graph),
            compiled=snapshot.framework == "jax" or _ran_compiled(snapshot),
            framework=snapshot.framework,
        )


def _ran_eagerly(ops: list[Op]) -> bool:
    """Goes by the model's ops: a compiled step can have eager ones around it, to fetch a batch."""
    forward = [op for op in ops if op.phase == "forward" and not op.is_plumbing]
    sample = forward[:: len(forward) // 200 + 1]
    return 2 * sum(bool(op.details.attr(EAGER_ATTR)) for op in sample) > len(sample)


def _ran_compiled(snapshot: Snapshot) -> bool:
    """A runtime's fusion has a type of its own; a compiler's is timed under a member's type."""
    owners = {op.fused_into for op in snapshot.ops if op.fused_into}
    return any(
        op.kind == "instruction"
        or (op.name in owners and not op.ran_as and not op.type.startswith("_"))
        for op in snapshot.ops
    )


@dataclass(frozen=True, slots=True)
class Levels:
    a: Support
    b: Support
    structure: Level
    time: Level | None
    findings: list[Finding]

    @property
    def both_graphs(self) -> bool:
        return self.a.graph and self.b.graph

    @property
    def phases(self) -> bool:
        return self.a.phases and self.b.phases

    @property
    def same_framework(self) -> bool:
        return _same_framework(self.a, self.b)

    @property
    def same_runtime(self) -> bool:
        """Both ran eagerly, or as a graph, or compiled."""
        a, b = self.a, self.b
        return self.same_framework and (a.eager, a.compiled) == (b.eager, b.compiled)

    @property
    def has_ops(self) -> bool:
        return self.structure in ("ops", "timed_ops")


def _same_framework(a: Support, b: Support) -> bool:
    return a.framework == b.framework or None in (a.framework, b.framework)


def choose_levels(a: Support, b: Support) -> Levels:
    findings = []

    def only(on_a: bool, on_b: bool) -> str:
        return "each side" if on_a and on_b else "A" if on_a else "B"

    def note(code: str, message: str, fix: str = RECORD_BOTH) -> None:
        findings.append(Finding(code, message[0].upper() + message[1:], fix, "info"))

    both_graphs = a.graph and b.graph
    by_layer: Level = "layers" if a.layers and b.layers else "op_types"
    coarse = "layer" if by_layer == "layers" else "op type"
    structure: Level = "ops"
    if not (a.phases and b.phases):
        structure = "op_types"
        side = only(not a.phases, not b.phases)
        note("unnamed_ops", f"The profile of {side} names no op or layer: compared by op type.")
    elif not _same_framework(a, b):
        structure = by_layer
        note(
            "other_framework",
            f"A ran on {FRAMEWORK_NAMES[a.framework]} and B on {FRAMEWORK_NAMES[b.framework]}, "
            f"which take other ops: compared by {coarse}, without the optimizer's time.",
            "A compiler can fuse layers. Phases and the whole step are the safest figures.",
        )
    elif a.layers != b.layers and not both_graphs:
        structure = "op_types"
        side = only(not a.layers, not b.layers)
        note("unnamed_layers", f"The profile of {side} names no layer: compared by op type.")
    elif a.eager != b.eager:
        structure = by_layer
        note(
            "eager_and_graph",
            f"{only(a.eager, b.eager)} ran eagerly, which takes other ops than a graph does: "
            f"compared by {coarse}.",
            "To compare op by op, run both steps eagerly, or both as a graph.",
        )
    elif not both_graphs and (a.compiled != b.compiled or not (a.timing and b.timing)):
        structure = by_layer
        side = only(not a.graph, not b.graph)
        note("no_graph", f"{side} has no graph, and ran other ops: compared by {coarse}.")
    elif not both_graphs:
        structure = "timed_ops"
        note(
            "no_graph",
            f"{only(not a.graph, not b.graph)} has no graph: only timed ops are compared, "
            "without shapes or attributes, and a layer's time leaves out its optimizer ops.",
        )

    time: Level | None = structure
    if not (a.timing and b.timing):
        time = None
        side = f"{'B' if a.timing else 'A'} has no" if a.timing or b.timing else "neither side has"
        note("no_timing", f"{side} timing: only the structure is compared.")
    elif a.compiled != b.compiled and structure == "ops":
        time = by_layer
        note(
            "xla_and_graph",
            f"{only(a.compiled, b.compiled)} was compiled by {(a if a.compiled else b).compiler}, "
            f"which times a fusion under one of its ops: times are compared by {coarse}.",
            "A fusion can also span layers. Phases and the whole step are the safest figures.",
        )
    return Levels(a, b, structure, time, findings)
