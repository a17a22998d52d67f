"""The analysed step that the page, the command line and the Python API all show."""

from collections.abc import Mapping, Sequence
from functools import cached_property, singledispatch
from typing import Any, Literal

import numpy as np
from msgspec import Struct, field
from msgspec.structs import force_setattr
from numpy.typing import NDArray

from tb_opgraph.model.amounts import Amount, Count, Product
from tb_opgraph.model.arrays import median
from tb_opgraph.model.capture import LayerNote, Source
from tb_opgraph.model.collectives import Collective
from tb_opgraph.model.columns import Categories
from tb_opgraph.model.deferred import Deferred
from tb_opgraph.model.device_names import is_accelerator, kind_and_index
from tb_opgraph.model.edges import Edges
from tb_opgraph.model.execution import execution_of
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.graph import NO_DETAILS, Details, Output
from tb_opgraph.model.history import History
from tb_opgraph.model.kernel_names import own_name
from tb_opgraph.model.kinds import PLUMBING_KINDS, ExecutionMode, Framework, OpKind
from tb_opgraph.model.memory import DeviceMemory
from tb_opgraph.model.memory_advice import MemoryAdvice
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.ranks import ByRank, Rank, RankSpread
from tb_opgraph.model.snapshot_labels import name_labels, with_steps
from tb_opgraph.model.step_graph import StepGraph
from tb_opgraph.model.step_parts import StepPart
from tb_opgraph.model.step_times import StepTimes, in_each_step
from tb_opgraph.model.trace import Indices, Microseconds, Step, Trace

# Version 2 is that of an export of several ranks, whose times are means over them.
EXPORT_FORMAT, EXPORT_VERSION = "tb-opgraph", 2
# A picosecond, the finest that any profile measures. A comparison rounds times as an export does,
# so that a run and its export give the very same sums.
EXPORT_DECIMALS = 6
# The attribute of an attention op whose kernel skips the scores above the diagonal.
CAUSAL_ATTR = "is_causal"
# In this environment variable the user gives the peaks of hardware that is not known.
PEAKS_VARIABLE = "TB_OPGRAPH_PEAKS"
# A mean that is too high by this factor misleads.
_DISTORTED = 1.1

Origin = Literal["graph", "runtime", "profile"]
# "inlined": a call, loop or branch that ran as the ops inside it.
Fate = Literal["ran", "ran_as", "fused", "inlined", "optimized_away"]
# What an op's phase and layer rest on. "name" is the weakest.
Evidence = Literal["graph", "name"]
VariableStatus = Literal["updated", "no_gradient", "state"]


class Kernel(Struct, frozen=True):
    name: str
    count: Count
    total_us: Amount


class Timing(Struct, eq=False, gc=False):
    """Sums over all profiled steps."""

    # Both are None only for one step of an export, which keeps just `self_us` by step.
    count: Count | None
    total_us: Amount | None
    self_us: Amount
    by_step: StepTimes
    launch_us: Amount | None = None
    kernels: Sequence[Kernel] = ()

    @property
    def step_self_us(self) -> Microseconds:
        """`self_us` split by step: one entry per profiled step."""
        return in_each_step(self.by_step)


class Op(Struct, eq=False, gc=False):
    """The garbage collector skips it, so nothing that an op holds may lead back to it."""

    name: str
    type: str
    kind: OpKind = "compute"
    parent: str | None = None
    origin: Origin = "graph"
    phase: Phase = "other"
    evidence: Evidence = "graph"
    layer: str | None = None
    forward_op: str | None = None
    # "<op name>:<output index>". Inside a call, an argument's input is the caller's input.
    inputs: Sequence[str] = ()
    control_inputs: Sequence[str] = ()
    details: Details = NO_DETAILS
    requested_device: str | None = None
    device: str | None = None
    fate: Fate | None = None
    ran_as: str | None = None
    fused_into: str | None = None
    timing: Timing | None = None
    # The variable that the op stands for, reads or updates. For an optimizer's slot
    # or arithmetic: the model's variable that it serves.
    variable: str | None = None
    source: Source | None = None
    # Of one run of the op.
    flops: Product | None = None
    output_bytes: Product | None = None
    # As step stats or an export state it. `Snapshot.op_peak_bytes` adds the allocator's.
    peak_memory_bytes: Count | None = None
    # In one step: each turn of a loop counts, and an op that never runs has 0.
    step_flops: Product | None = None
    # The user's spans around it, from the outside in, joined by "/".
    span: str | None = None
    # Of several ranks, `timing` is the mean over those that run it.
    spread: RankSpread | None = None
    # What one run reads and writes, with the ops that are nested in it or fused into it.
    bytes_moved: Product | None = None
    # Of a matmul, a convolution or attention: the dtype of its factors.
    flops_dtype: str | None = None
    # The share of its FLOPs that repeats work of the forward pass, as under a checkpoint.
    recomputed_share: Amount = 0.0
    # It runs matmuls whose FLOPs the log does not tell, so no sum with it is known.
    has_uncounted_flops: bool = False

    @property
    def is_plumbing(self) -> bool:
        return self.kind in PLUMBING_KINDS

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.details.attrs

    @property
    def outputs(self) -> Sequence[Output] | None:
        return self.details.outputs


class Variable(Struct):
    name: str
    layer: str | None
    status: VariableStatus
    # The op that stands for it; None if the step never touches it.
    op: str | None = None
    trainable: bool | None = None
    dtype: str | None = None
    shape: tuple[Count | None, ...] | None = None
    # Its number of elements. None for an optimizer's or a metric's state, and without a shape.
    parameters: Product | None = None


class Device(Struct, frozen=True):
    name: str
    # Per step: the time in which at least one op ran on it. None without timing.
    step_busy_us: tuple[Amount, ...] | None = None
    # From its name: "GPU" and 0.
    kind: str | None = None
    index: Count | None = None
    model: str | None = None
    # Of dense matmuls: in 16 bits if it has those, and by dtype, "tf32" and "float8" among them.
    peak_flops_per_second: Amount | None = None
    peak_flops_by_dtype: Mapping[str, Amount] = field(default_factory=dict)
    peak_bytes_per_second: Amount | None = None
    peaks_source: str | None = None

    def __post_init__(self) -> None:
        for name, value in zip(("kind", "index"), kind_and_index(self.name), strict=True):
            force_setattr(self, name, value)


class Transfer(Struct, frozen=True):
    """A tensor that moves between two devices. Figures are sums over all profiled steps."""

    source: str | None
    destination: str | None
    # The tensor, as "<op name>:<output index>", and the op that holds the time of its move.
    tensor: str | None = None
    op: str | None = None
    count: Count | None = None
    total_bytes: Count | None = None
    total_us: Amount | None = None


class KerasLayer(Struct, frozen=True):
    """One layer of the model JSON that Keras' TensorBoard callback logs."""

    # Model and layer names joined by "/", as in a name scope.
    path: str
    type: str
    inputs: tuple[str, ...] = ()
    output_shape: tuple[Count | None, ...] | None = None
    # How often the model around it calls it; None where the log does not say.
    calls: Count | None = None


class Timeline(Struct, eq=False):
    """A trace, with the op of each of its events."""

    trace: Trace
    # An index into `Snapshot.ops`.
    op: Indices
    is_launch: NDArray[np.bool_]


class CriticalPath(Struct, frozen=True, eq=False):
    """The chain of work that sets the step time."""

    # By the name of each timed op, per step. None where the log does not tell.
    op_us: Mapping[str, float] | None = None
    # The rows of `Snapshot.timeline` that are on it.
    events: Indices = field(default_factory=lambda: np.empty(0, np.int32))


class Snapshot(Struct, eq=False, dict=True, weakref=True):
    """A graph with its timing, a graph alone, or a profile alone. Read-only once built."""

    run: str
    name: str
    ops: Sequence[Op]
    variables: Sequence[Variable] = ()
    findings: Sequence[Finding] = ()
    steps: Sequence[Step] = ()
    devices: Sequence[Device] = ()
    transfers: Sequence[Transfer] = ()
    keras_layers: Sequence[KerasLayer] = ()
    # What a capture learned of the layers from the model itself.
    layer_notes: Sequence[LayerNote] = ()
    # The share of op time that is on ops of the logged graph, or on the runtime's rewrites of them.
    joined_share: Amount | None = None
    # None without timing, and in a snapshot that was read from an export.
    timeline: Timeline | None = None
    # True if it was read from an export that holds only some of the ops.
    filtered: bool = False
    framework: Framework | None = None
    # Why it is not the whole of its run's newest log, as when a file is damaged.
    lost_data: Sequence[str] = ()
    out_of_memory: bool = False
    # The batch, times the batches in one step.
    examples_per_step: Amount | None = None
    several_batches: bool = False
    # The wall-clock times of steps with no profiler running. Of a long run, means of equally many.
    unprofiled_steps_us: Sequence[Amount] = ()
    # Every step of the run, where a capture kept them.
    history: History = field(default_factory=History)
    # The profiler was told to leave no op out, which slows a step of small ops more.
    all_ops_traced: bool = False
    # The profiler stopped timing the ops that it found cheap.
    lacks_cheap_ops: bool = False
    # One entry per profiled step; they add up to its wall time. None where the log does not tell.
    parts_by_step: Mapping[StepPart, Microseconds] | None = None
    # The step time: the mean after the warm-up, of unprofiled steps where the log has any.
    step_us: Amount | None = None
    # `step_us` by part. What they leave of it is work that the profiled steps did not have.
    step_us_by_part: Mapping[StepPart, Amount] | None = None
    # Model FLOPs utilization: FLOPs without recomputation over `step_us`, as a share of the peak.
    mfu: Amount | None = None
    # False if the step ran on an accelerator that the profile does not time.
    all_devices_timed: bool = True
    collectives: Sequence[Collective] = ()
    # Empty unless several ranks were read. `timeline` is then the first one's.
    ranks: Sequence[Rank] = ()
    # The rank that is shown alone, how many the job has, and those whose trace is not there.
    rank: Count | None = None
    world_size: Count | None = None
    missing_ranks: Sequence[Count] = ()
    by_rank: ByRank | None = None
    # None without the single events, as in an export.
    deferred_graph: Deferred[StepGraph] | None = None
    deferred_path: Deferred[CriticalPath] = field(default_factory=lambda: Deferred(CriticalPath))
    memory_advice: MemoryAdvice = field(default_factory=MemoryAdvice)
    # Seconds since the epoch, where the log says.
    logged_at: Amount | None = None
    deferred_memory: Deferred[Sequence[DeviceMemory]] = field(
        default_factory=lambda: Deferred(tuple)
    )

    @property
    def label(self) -> str:
        """For people, such as "2 Jan, 07:24, steps 3 to 12"."""
        [label] = name_labels([(self.name, self.logged_at)])
        return with_steps(label, [step.name for step in self.steps])

    @property
    def memory(self) -> Sequence[DeviceMemory]:
        """One for each device, the fullest first. Worked out on first use."""
        return self.deferred_memory()

    @cached_property
    def op_peak_bytes(self) -> Mapping[str, int]:
        """By op name: the most memory that one run of it allocated, where that was measured."""
        peaks = {op.name: size for op in self.ops if (size := op.peak_memory_bytes) is not None}
        for device in reversed(self.memory):
            peaks.update(device.op_peak_bytes)
        return peaks

    @property
    def critical_us(self) -> Mapping[str, float] | None:
        """By op name: its time on the critical path, per step. Worked out on first use."""
        return self.deferred_path().op_us

    @property
    def steady_steps(self) -> list[int]:
        return [index for index, step in enumerate(self.steps) if step.steady]

    @cached_property
    def warm_up(self) -> int:
        """How many of the first steps hold so much one-off work that it distorts the op times."""
        first = next(iter(self.steady_steps), 0)
        busy = np.array([each.step_busy_us for each in self.devices if each.step_busy_us])
        if not (first and busy.size):
            return 0
        return first if busy.mean() > _DISTORTED * busy[:, first:].mean() else 0

    @property
    def step_samples_us(self) -> Sequence[float]:
        """The step times, in their order, whose mean is `step_us`."""
        steady = (step for step in self.steps if step.steady)
        profiled = [step.wall_us - step.loading_us for step in steady if step.wall_us is not None]
        return self.unprofiled_steps_us or profiled

    @property
    def profiled_steps(self) -> int:
        return len(self.steps)

    @property
    def unprofiled_step_us(self) -> float | None:
        return median(self.unprofiled_steps_us) if self.unprofiled_steps_us else None

    @property
    def step_parts(self) -> dict[StepPart, float] | None:
        """Means over the steady steps, as profiled."""
        parts, steady = self.parts_by_step, self.steady_steps
        return (parts and {part: float(us[steady].mean()) for part, us in parts.items()}) or None

    def share_of_ranks(self, op: Op) -> float:
        """Those that run it. Its figures times this add up to those of the mean rank."""
        return op.spread.rank_count / len(self.ranks) if op.spread and self.ranks else 1.0

    @cached_property
    def kernels(self) -> Sequence[Kernel]:
        """Those of all ops on accelerators, with copies and fills, the longest first."""
        sums: dict[str, list[float]] = {}
        for op in self.ops:
            if op.timing and op.timing.kernels and is_accelerator(op.device or ""):
                share = self.share_of_ranks(op)
                for kernel in op.timing.kernels:
                    known = sums.setdefault(own_name(kernel.name), [0.0, 0.0])
                    known[0] += kernel.count * share
                    known[1] += round(kernel.total_us, EXPORT_DECIMALS) * share
        found = (Kernel(k, max(round(n), 1), round(us, 3)) for k, (n, us) in sums.items())
        return sorted(found, key=lambda kernel: (-kernel.total_us, kernel.name))

    @cached_property
    def execution(self) -> ExecutionMode:
        return execution_of(self.framework, self.ops)

    @cached_property
    def ops_by_name(self) -> Mapping[str, Op]:
        return {op.name: op for op in self.ops}

    @cached_property
    def kinds(self) -> Categories[OpKind]:
        return Categories.of([op.kind for op in self.ops])

    @cached_property
    def phases(self) -> Categories[Phase]:
        return Categories.of([op.phase for op in self.ops])

    @cached_property
    def edges(self) -> Edges:
        """By index into `ops`."""
        return Edges(self.ops)

    @cached_property
    def backward_ops(self) -> Mapping[str, Sequence[str]]:
        """For each forward op, the ops that differentiate it."""
        partners: dict[str, list[str]] = {}
        for op in self.ops:
            if op.forward_op is not None:
                partners.setdefault(op.forward_op, []).append(op.name)
        return partners

    def _repr_html_(self) -> str | None:
        return notebook_html(self)

    def __repr__(self) -> str:
        return (
            f"<Snapshot {self.name!r} of run {self.run!r}: "
            f"{len(self.ops)} ops, {self.profiled_steps} profiled steps>"
        )


@singledispatch
def notebook_html(subject: object) -> str | None:
    """The Python API registers the HTML of what it returns. For None, a notebook shows the repr."""
    return None


def producer(tensor: str) -> str:
    """The op name in an entry of `Op.inputs`."""
    return tensor.rpartition(":")[0]
