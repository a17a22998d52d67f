"""What the rules of every framework hand over."""

from collections.abc import Callable, Sequence

from msgspec import Struct, field

from tb_opgraph.analysis.shared_findings import Hints
from tb_opgraph.model.edges import KnownEdges
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.memory import Lifetimes
from tb_opgraph.model.snapshot import Device, KerasLayer, Op, Snapshot, Timeline, Transfer, Variable


class Explanation(Struct):
    """What a framework makes of one rank's logs: its ops, and the op of each event."""

    ops: Sequence[Op]
    # Both are given the snapshot that was assembled from the other fields.
    findings: Callable[[Snapshot], Sequence[Finding]]
    lifetimes: Callable[[Snapshot], Sequence[Lifetimes]] = lambda _: ()
    variables: Sequence[Variable] = ()
    edges: KnownEdges | None = None
    timeline: Timeline | None = None
    devices: Sequence[Device] = ()
    transfers: Sequence[Transfer] = ()
    keras_layers: Sequence[KerasLayer] = ()
    joined_share: float | None = None
    examples_per_step: float | None = None
    hints: Hints = field(default_factory=Hints)
