"""What differs between two snapshots, A and B. Times are means per step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from tb_opgraph.model.finding import Finding
from tb_opgraph.model.kinds import Framework
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.snapshot import notebook_html
from tb_opgraph.model.trace import Microseconds

DIFF_FORMAT, DIFF_VERSION = "tb-opgraph-diff", 1

# From the finest to the coarsest. "timed_ops": a side has no graph, so only ops that ran are known.
Level = Literal["ops", "timed_ops", "layers", "op_types"]
Status = Literal["same", "changed", "added", "removed"]
# "drift": it moved, but only as far as things that did not change moved too.
Verdict = Literal["slower", "faster", "noise", "drift", "too_few_steps"]
Aspect = Literal["type", "shape", "dtype", "attribute", "device", "input", "unpaired_ops"]
# A "block" is a layer that holds other layers, summed with them.
Table = Literal["phases", "layers", "blocks", "op_types", "devices", "ops"]
TABLES: tuple[Table, ...] = get_args(Table)
# How a whole step is timed. "least_gap": of two sides that were recorded differently, the figures
# that lie closest together.
Gauge = Literal["plain_clock", "wall_time", "op_time", "least_gap"]
MemoryKind = Literal["peak", "weights", "optimizer", "held_for_backward"]


@dataclass(frozen=True, slots=True)
class Change:
    aspect: Aspect
    # Which attribute, output, input or variable; None if the aspect says it all.
    name: str | None
    a: Any
    b: Any


@dataclass(frozen=True, slots=True)
class TimeChange:
    a_us: float | None = None
    b_us: float | None = None
    # B less A. None where the two cannot be set against each other.
    delta_us: float | None = None
    # The sample standard deviation between steps.
    a_stdev_us: float | None = None
    b_stdev_us: float | None = None
    verdict: Verdict | None = None

    @property
    def is_real(self) -> bool:
        return self.verdict in ("slower", "faster")

    @property
    def percent(self) -> float | None:
        return 100 * self.delta_us / self.a_us if self.delta_us is not None and self.a_us else None


@dataclass(frozen=True, slots=True)
class BytesChange:
    a_bytes: int | None = None
    b_bytes: int | None = None
    # B less A. None where the two cannot be set against each other.
    delta_bytes: int | None = None

    @property
    def percent(self) -> float | None:
        delta = self.delta_bytes
        return 100 * delta / self.a_bytes if delta is not None and self.a_bytes else None


@dataclass(frozen=True, slots=True)
class MemoryRow:
    # The device, on each side that knows its memory.
    a: str | None
    b: str | None
    kind: MemoryKind
    size: BytesChange
    # False for an estimate from shapes.
    a_measured: bool | None
    b_measured: bool | None


@dataclass(frozen=True, slots=True, eq=False)
class StepSamples:
    """Each side's steps by one gauge."""

    gauge: Gauge
    a_us: Microseconds
    b_us: Microseconds


@dataclass(slots=True)
class Row:
    """One thing under its name in A and in B. `status` is about structure, never about time."""

    a: str | None
    b: str | None
    status: Status
    changes: Sequence[Change]
    time: TimeChange

    @property
    def has_changed(self) -> bool:
        """In structure, or in time beyond noise."""
        return self.status != "same" or self.time.is_real


@dataclass(slots=True)
class OpRow(Row):
    # As in B, or as in A for a removed op.
    type: str
    phase: Phase
    layer: str | None
    # False for an op that the runtime or only the profile adds to a logged graph.
    in_model: bool


@dataclass(slots=True)
class GroupRow(Row):
    a_op_count: int
    b_op_count: int


@dataclass(slots=True)
class LayerRow(GroupRow):
    forward: TimeChange
    backward: TimeChange
    held_for_backward: BytesChange


@dataclass(frozen=True, slots=True)
class Side:
    run: str
    snapshot: str
    profiled_steps: int
    filtered: bool
    # The run, with its snapshot if the other side has the same run.
    label: str
    framework: Framework | None
    examples_per_step: int | None
    snapshot_label: str


@dataclass(eq=False, repr=False)
class Comparison:
    """Every table but `phases` starts with its largest change. One finer than `level` is empty."""

    a: Side
    b: Side
    level: Level
    # The finest level at which times compare; None if a side has no timing.
    time_level: Level | None
    # Self time summed over all ops and threads, and the wall time of a step.
    op_time: TimeChange
    wall_time: TimeChange
    # Steps that a plain clock timed with no profiler running. Medians, unless stalls recur.
    unprofiled_time: TimeChange
    # The whole step, by the best gauge that both sides have.
    step_time: TimeChange
    judged_by: Gauge | None
    # What a check may go by, the best first.
    samples: Sequence[StepSamples]
    # The profiled steps, if both sides were recorded alike.
    profiled: StepSamples | None
    # What B's profile shows a cause for, as a share of A's step.
    explained_share: float
    # If set, every time is per example and not per step.
    per_example: bool
    # How many times as long the layers that did not change take in B. None without such layers.
    drift_factor: float | None
    step_parts: Sequence[Row]
    memory: Sequence[MemoryRow]
    phases: Sequence[GroupRow]
    layers: Sequence[LayerRow]
    blocks: Sequence[LayerRow]
    op_types: Sequence[GroupRow]
    devices: Sequence[GroupRow]
    ops: Sequence[OpRow]
    findings: Sequence[Finding] = ()
    # Such as "batch 256 → 512". The summary opens with them.
    causes: Sequence[str] = ()
    summary: str = ""

    def table(self, name: Table) -> Sequence[GroupRow] | Sequence[OpRow]:
        rows: Sequence[GroupRow] | Sequence[OpRow] = getattr(self, name)
        return rows

    def _repr_html_(self) -> str | None:
        return notebook_html(self)

    def __repr__(self) -> str:
        return f"<Comparison of {self.a.label!r} and {self.b.label!r}: {self.summary}>"
