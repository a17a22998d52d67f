"""All that a table says of an op. An entry shows in Ops, the panel, the CSV and the export."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np

from tb_opgraph.model.graph import Output
from tb_opgraph.model.profile import Microseconds
from tb_opgraph.model.snapshot import Op, Snapshot, Timing
from tb_opgraph.tables.derived import per_snapshot
from tb_opgraph.tables.fusions import describe_types, fusion_members
from tb_opgraph.tables.measures import Measure, ratio, records
from tb_opgraph.tables.sums import added, largest


@dataclass(frozen=True, slots=True)
class OpRows:
    """Some ops, with what a measure needs to know of the snapshot around them."""

    ops: Sequence[Op]
    steps: int
    all_self_us: float
    members: Mapping[str, list[Op]]
    # Weak, because the rows are cached with their snapshot.
    _snapshot: "weakref.ref[Snapshot]"

    @property
    def snapshot(self) -> Snapshot:
        snapshot = self._snapshot()
        assert snapshot is not None
        return snapshot

    def only(self, ops: Sequence[Op]) -> "OpRows":
        return replace(self, ops=ops)


@per_snapshot
def op_rows(snapshot: Snapshot) -> OpRows:
    all_self_us = sum(op.timing.self_us for op in snapshot.ops if op.timing is not None)
    steps = max(snapshot.profiled_steps, 1)
    return OpRows(snapshot.ops, steps, all_self_us, fusion_members(snapshot), weakref.ref(snapshot))


Values = Callable[[OpRows], Sequence[Any]]


def _each(value: Callable[[Op], object]) -> Values:
    return lambda rows: list(map(value, rows.ops))


def _field(name: str) -> Values:
    return _each(attrgetter(name))


def _timed(value: Callable[[Timing, OpRows], float | None]) -> Values:
    return lambda rows: [None if op.timing is None else value(op.timing, rows) for op in rows.ops]


def _over_steps(reduce: Callable[[Microseconds], Microseconds], min_steps: int = 1) -> Values:
    """`reduce` gets all timed ops at once, as a matrix with a column for each step."""

    def values(rows: OpRows) -> list[float | None]:
        times = [op.timing.step_self_us for op in rows.ops if op.timing is not None]
        if not times or rows.steps < min_steps:
            return [None] * len(rows.ops)
        reduced = iter(reduce(np.array(times)).tolist())
        return [None if op.timing is None else next(reduced) for op in rows.ops]

    return values


def _row_medians(steps: Microseconds) -> Microseconds:
    """Several times as fast as `np.median` on many short rows."""
    ordered, count = np.sort(steps), steps.shape[1]
    return (ordered[:, (count - 1) // 2] + ordered[:, count // 2]) / 2


def _fused_types(rows: OpRows) -> list[str | None]:
    members = rows.members
    return [describe_types(members[op.name]) if op.name in members else None for op in rows.ops]


def _describe_fate(op: Op) -> str | None:
    if op.fate == "ran_as":
        return f"ran as {op.ran_as}"
    return op.fate and op.fate.replace("_", " ")


def _output_text(output: Output) -> str:
    """Such as "float32[32,?]"."""
    sizes = ",".join("?" if size is None else str(size) for size in output.shape or ())
    return (output.dtype or "?") + ("" if output.shape is None else f"[{sizes}]")


OP_MEASURES: dict[str, Measure[OpRows]] = {
    "name": Measure(
        "Op", "path", "Its name. An op inside a call, loop or branch is named after its holder.",
        _field("name"), exported=False,
    ),
    "type": Measure(
        "Type", "text", "The framework's op type.", _field("type"), exported=False,
    ),
    "phase": Measure(
        "Phase", "phase", "The part of the step: input, forward, backward, optimizer or other.",
        _field("phase"), exported=False,
    ),
    "layer": Measure(
        "Layer", "path", "The forward name scope that the op works for, in any phase.",
        _field("layer"), exported=False,
    ),
    "device": Measure(
        "Device", "device", "Where it really ran.", _field("device"), exported=False,
    ),
    "self": Measure(
        "Self time", "time",
        "Time per step on its device, without the ops nested in it. Self times add up to op time.",
        _timed(lambda timing, rows: timing.self_us / rows.steps),
        added, "self_us_per_step", exported=False,
    ),
    "share": Measure(
        "Share", "share", "Its self time as a share of the op time of the whole step.",
        _timed(lambda timing, rows: ratio(timing.self_us, rows.all_self_us)),
        added, exported=False,
    ),
    "total": Measure(
        "Total time", "time", "Time per step with the ops nested in it.",
        _timed(lambda timing, rows: ratio(timing.total_us, rows.steps)),
        field="total_us_per_step", exported=False,
    ),
    "calls": Measure(
        "Calls", "count", "How often it ran per step.",
        _timed(lambda timing, rows: ratio(timing.count, rows.steps)),
        added, "calls_per_step", exported=False,
    ),
    "per_call": Measure(
        "Per call", "time", "Self time of one call, on average.",
        _timed(lambda timing, _: ratio(timing.self_us, timing.count)),
        field="self_us_per_call", exported=False,
    ),
    "median": Measure(
        "Median", "time", "Its self time in the median step.",
        _over_steps(_row_medians), field="median_us", exported=False,
    ),
    "min": Measure(
        "Min", "time", "Its lowest self time in any step.",
        _over_steps(lambda steps: steps.min(axis=1)), field="min_us", exported=False,
    ),
    "max": Measure(
        "Max", "time", "Its highest self time in any step.",
        _over_steps(lambda steps: steps.max(axis=1)), field="max_us", exported=False,
    ),
    "spread": Measure(
        "Spread", "time", "The standard deviation of its self time over the steps.",
        _over_steps(lambda steps: steps.std(axis=1, ddof=1), min_steps=2),
        field="stdev_us", exported=False,
    ),
    "launch": Measure(
        "Launch time", "time",
        "Host time per step to start its work on an accelerator. Never part of op time.",
        _timed(lambda timing, rows: ratio(timing.launch_us, rows.steps)),
        added, "launch_us_per_step", exported=False,
    ),
    "fate": Measure(
        "At run time", "text",
        "Whether it ran, ran as another type, or was fused, inlined or optimized away.",
        _each(_describe_fate), flat_values=_field("fate"), exported=False,
    ),
    "fused_with": Measure(
        "Fused with", "text", "The types of the other ops whose time this op's time includes.",
        _fused_types, exported=False,
    ),
    "forward_op": Measure(
        "Forward op", "path", "For a backward op, the op that it differentiates.",
        _field("forward_op"), exported=False,
    ),
    "parent": Measure(
        "Inside", "path", "The op that holds it, such as a call, a loop or a branch.",
        _field("parent"), exported=False,
    ),
    "requested_device": Measure(
        "Requested device", "device", "The device that the graph asks for, if any.",
        _field("requested_device"), exported=False,
    ),
    "outputs": Measure(
        "Outputs", "outputs", "The shape of each output. A ? is a size that the log does not give.",
        _field("outputs"),
        flat_values=_each(lambda op: " ".join(map(_output_text, op.outputs or ())) or None),
        exported=False,
    ),
    "flops": Measure(
        "FLOPs", "large", "Floating-point operations of one call, worked out from its shapes.",
        _field("flops"),
    ),
    "output_bytes": Measure(
        "Output size", "bytes", "The bytes of its outputs in one call.", _field("output_bytes")
    ),
    "peak_memory": Measure(
        "Peak memory", "bytes", "The most memory that one call held, where the log measured it.",
        _field("peak_memory_bytes"), largest, "peak_memory_bytes",
    ),
    "variable": Measure(
        "Variable", "path", "The variable that it stands for, reads or updates.",
        _field("variable"), exported=False,
    ),
    "origin": Measure(
        "Origin", "text",
        "graph: in the logged graph. runtime: added by the framework. profile: only timed.",
        _field("origin"), exported=False,
    ),
    "source": Measure(
        "Source", "path", "The line of your code that made it, where the log has one.",
        _each(lambda op: op.source and f"{op.source.file}:{op.source.line}"), exported=False,
    ),
}  # fmt: skip


def op_links(snapshot: Snapshot, ops: Sequence[Op]) -> list[dict[str, Any]]:
    """What is shown wherever an op is named outside the table."""
    keys = ("name", "type", "phase", "self", "fate", "fused_with")
    return records(OP_MEASURES, op_rows(snapshot).only(ops), keys)
