"""The columns of the op table. The page builds its headers, help and cells from these."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

import numpy as np

from tb_opgraph.model.profile import Microseconds
from tb_opgraph.model.snapshot import Op, Snapshot, Timing
from tb_opgraph.plugin.derived import per_snapshot
from tb_opgraph.plugin.fusions import describe_types, fusion_members

# Decides how the page writes a value. A "time" is in microseconds.
Unit = Literal[
    "text", "path", "phase", "device", "outputs", "time", "share", "count", "large", "bytes"
]
TEXT_UNITS = ("text", "path", "phase", "device")


@dataclass(frozen=True, slots=True)
class Context:
    """What a column needs to know of the snapshot around an op."""

    steps: int
    all_self_us: float
    members: Mapping[str, list[Op]]


@per_snapshot
def context_of(snapshot: Snapshot) -> Context:
    all_self_us = sum(op.timing.self_us for op in snapshot.ops if op.timing is not None)
    return Context(max(snapshot.profiled_steps, 1), all_self_us, fusion_members(snapshot))


Values = Callable[[Sequence[Op], Context], Sequence[Any]]


@dataclass(frozen=True, slots=True)
class Column:
    label: str
    unit: Unit
    help: str
    values: Values

    @property
    def is_text(self) -> bool:
        return self.unit in TEXT_UNITS

    @property
    def sortable(self) -> bool:
        # Sorting by outputs would decode the attributes of every op.
        return self.unit != "outputs"


def _each(value: Callable[[Op], object]) -> Values:
    return lambda ops, _: list(map(value, ops))


def _field(name: str) -> Values:
    return _each(attrgetter(name))


def _timed(value: Callable[[Timing, Context], float | None]) -> Values:
    return lambda ops, context: [
        None if op.timing is None else value(op.timing, context) for op in ops
    ]


def _over_steps(reduce: Callable[[Microseconds], Microseconds], min_steps: int = 1) -> Values:
    """`reduce` gets all timed ops at once, as a matrix with a column for each step."""

    def values(ops: Sequence[Op], context: Context) -> list[float | None]:
        rows = [op.timing.step_self_us for op in ops if op.timing is not None]
        if not rows or context.steps < min_steps:
            return [None] * len(ops)
        reduced = iter(reduce(np.array(rows)).tolist())
        return [None if op.timing is None else next(reduced) for op in ops]

    return values


def _row_medians(steps: Microseconds) -> Microseconds:
    """Several times as fast as `np.median` on many short rows."""
    ordered, count = np.sort(steps), steps.shape[1]
    return (ordered[:, (count - 1) // 2] + ordered[:, count // 2]) / 2


def ratio(amount: float | None, whole: float | None) -> float | None:
    return amount / whole if amount is not None and whole else None


def _fused_types(ops: Sequence[Op], context: Context) -> list[str | None]:
    members = context.members
    return [describe_types(members[op.name]) if op.name in members else None for op in ops]


def _describe_fate(op: Op) -> str | None:
    if op.fate == "ran_as":
        return f"ran as {op.ran_as}"
    return op.fate and op.fate.replace("_", " ")


COLUMNS: dict[str, Column] = {
    "name": Column(
        "Op", "path", "Its name. An op inside a call, loop or branch is named after its holder.",
        _field("name"),
    ),
    "type": Column("Type", "text", "The TensorFlow op type.", _field("type")),
    "phase": Column(
        "Phase", "phase", "The part of the step: input, forward, backward, optimizer or other.",
        _field("phase"),
    ),
    "layer": Column(
        "Layer", "path", "The forward name scope that the op works for, in any phase.",
        _field("layer"),
    ),
    "device": Column("Device", "device", "Where it really ran.", _field("device")),
    "self": Column(
        "Self time", "time",
        "Time per step on its device, without the ops nested in it. Self times add up to op time.",
        _timed(lambda timing, context: timing.self_us / context.steps),
    ),
    "share": Column(
        "Share", "share", "Its self time as a share of the op time of the whole step.",
        _timed(lambda timing, context: ratio(timing.self_us, context.all_self_us)),
    ),
    "total": Column(
        "Total time", "time", "Time per step with the ops nested in it.",
        _timed(lambda timing, context: ratio(timing.total_us, context.steps)),
    ),
    "calls": Column(
        "Calls", "count", "How often it ran per step.",
        _timed(lambda timing, context: ratio(timing.count, context.steps)),
    ),
    "per_call": Column(
        "Per call", "time", "Self time of one call, on average.",
        _timed(lambda timing, _: ratio(timing.self_us, timing.count)),
    ),
    "median": Column(
        "Median", "time", "Its self time in the median step.",
        _over_steps(_row_medians),
    ),
    "min": Column(
        "Min", "time", "Its lowest self time in any step.",
        _over_steps(lambda steps: steps.min(axis=1)),
    ),
    "max": Column(
        "Max", "time", "Its highest self time in any step.",
        _over_steps(lambda steps: steps.max(axis=1)),
    ),
    "spread": Column(
        "Spread", "time", "The standard deviation of its self time over the steps.",
        _over_steps(lambda steps: steps.std(axis=1, ddof=1), min_steps=2),
    ),
    "launch": Column(
        "Launch time", "time",
        "Host time per step to start its work on an accelerator. Never part of op time.",
        _timed(lambda timing, context: ratio(timing.launch_us, context.steps)),
    ),
    "fate": Column(
        "At run time", "text",
        "Whether it ran, ran as another type, or was fused, inlined or optimized away.",
        _each(_describe_fate),
    ),
    "fused_with": Column(
        "Fused with", "text", "The types of the other ops whose time this op's time includes.",
        _fused_types,
    ),
    "forward_op": Column(
        "Forward op", "path", "For a backward op, the op that it differentiates.",
        _field("forward_op"),
    ),
    "requested_device": Column(
        "Requested device", "device", "The device that the graph asks for, if any.",
        _field("requested_device"),
    ),
    "outputs": Column(
        "Outputs", "outputs", "The shape of each output. A ? is a size that the log does not give.",
        _field("outputs"),
    ),
    "flops": Column(
        "FLOPs", "large", "Floating-point operations of one call, worked out from its shapes.",
        _field("flops"),
    ),
    "output_bytes": Column(
        "Output size", "bytes", "The bytes of its outputs in one call.", _field("output_bytes")
    ),
    "peak_memory": Column(
        "Peak memory", "bytes", "The most memory that one call held, where the log measured it.",
        _field("peak_memory_bytes"),
    ),
    "variable": Column(
        "Variable", "path", "The variable that it stands for, reads or updates.", _field("variable")
    ),
    "origin": Column(
        "Origin", "text",
        "graph: in the logged graph. runtime: added by TensorFlow. profile: only in the profile.",
        _field("origin"),
    ),
    "source": Column(
        "Source", "path", "The line of your code that made it, where the log has one.",
        _each(lambda op: op.source and f"{op.source.file}:{op.source.line}"),
    ),
}  # fmt: skip


def op_rows(ops: Sequence[Op], context: Context, keys: Sequence[str]) -> list[dict[str, Any]]:
    cells = zip(*(COLUMNS[key].values(ops, context) for key in keys), strict=True)
    return [dict(zip(keys, row, strict=True)) for row in cells]


def op_links(ops: Sequence[Op], context: Context) -> list[dict[str, Any]]:
    """What the page shows wherever it names an op outside the table."""
    return op_rows(ops, context, ("name", "type", "phase", "self", "fate", "fused_with"))
