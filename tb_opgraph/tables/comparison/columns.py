"""A comparison's tables, declared once for the page, the terminal, the files and Python."""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any, Literal, NamedTuple, get_args

from tb_opgraph.model.comparison import Comparison, Row, Table, TimeChange
from tb_opgraph.tables.comparison.wording import describe
from tb_opgraph.tables.measures import Measure, Unit
from tb_opgraph.tables.speed import PART_LABELS

Measures = Mapping[str, Measure[Sequence[Any]]]
TableName = Literal["step", Table, "step_parts", "memory"]
TABLE_NAMES: tuple[TableName, ...] = get_args(TableName)
# The rows of the table "step", and what people call them.
WHOLE_STEP = {
    "unprofiled_time": "Unprofiled step",
    "wall_time": "Profiled step",
    "op_time": "Op time",
    "step_time": "Step time",
}
_MEMORY_KINDS = {
    "peak": "Peak",
    "weights": "Weights",
    "optimizer": "Optimizer state",
    "held_for_backward": "Saved activations",
}


def _each(label: str, unit: Unit, help: str, value: Callable[[Any], Any]) -> Measure[Sequence[Any]]:
    return Measure(label, unit, help, lambda rows: [*map(value, rows)])


def _field(label: str, unit: Unit, help: str, path: str) -> Measure[Sequence[Any]]:
    return _each(label, unit, help, attrgetter(path))


def _percent(percent: float | None) -> float | None:
    return None if percent is None else round(percent, 2)


_NAMES: Measures = {
    "a": _field("In A", "path", "Paired by structure and role, so the two names may differ", "a"),
    "b": _field("In B", "path", "Its name in B, if B has it", "b"),
}
_TIMES: Measures = {
    "a_us": _field("A", "time", "The mean time in A", "time.a_us"),
    "b_us": _field("B", "time", "The mean time in B", "time.b_us"),
    "delta_us": _field("Change", "time", "B less A", "time.delta_us"),
    "delta_percent": _each("%", "count", "The change, of A", lambda r: _percent(r.time.percent)),
    "a_stdev_us": _field("Spread in A", "time", "Between A's steps", "time.a_stdev_us"),
    "b_stdev_us": _field("Spread in B", "time", "Between B's steps", "time.b_stdev_us"),
    "verdict": _field("Verdict", "text", "Whether it stands out from noise", "time.verdict"),
}
_ROWS: Measures = {
    **_NAMES,
    "status": _field(
        "Structure",
        "text",
        "Type, shapes, dtype, attributes, inputs and device; never time",
        "status",
    ),
    **_TIMES,
    "changes": _each("What changed", "text", "From A to B", lambda row: describe(row.changes)),
}
_OPS: Measures = {
    **_ROWS,
    "type": _each("Type", "text", "As in B, if B has it", lambda row: row.type or None),
    "phase": _field("Phase", "phase", "As in B, if B has it", "phase"),
    "layer": _field("Layer", "path", "As in B, if B has it", "layer"),
}
_GROUPS: Measures = {
    **_ROWS,
    "a_op_count": _field("Ops in A", "count", "How many ops it holds in A", "a_op_count"),
    "b_op_count": _field("Ops in B", "count", "How many ops it holds in B", "b_op_count"),
}
_LAYERS: Measures = {
    **_GROUPS,
    "forward_delta_us": _field(
        "Forward", "time", "The change in its forward pass", "forward.delta_us"
    ),
    "backward_delta_us": _field(
        "Backward", "time", "The change in its backward pass", "backward.delta_us"
    ),
    "held_delta_bytes": _field(
        "Saved",
        "bytes",
        "The change in its saved activations",
        "held_for_backward.delta_bytes",
    ),
}
_COLLECTIVES: Measures = {
    **_ROWS,
    "transfer_delta_us": _field(
        "Transfer", "time", "The change after the last rank's arrival", "transfer.delta_us"
    ),
    "wait_delta_us": _field(
        "Waiting", "time", "The change in waiting for the last rank", "wait.delta_us"
    ),
    "exposed_delta_us": _field(
        "Not overlapped", "time", "The change in what no compute hides", "exposed.delta_us"
    ),
}
_MEMORY: Measures = {
    **_NAMES,
    "kind": _field("Memory", "text", "The peak, or what it is for", "kind"),
    "a_bytes": _field("A", "bytes", "Bytes in A", "size.a_bytes"),
    "b_bytes": _field("B", "bytes", "Bytes in B", "size.b_bytes"),
    "delta_bytes": _field("Change", "bytes", "B less A", "size.delta_bytes"),
    "delta_percent": _each("%", "count", "The change, of A", lambda r: _percent(r.size.percent)),
    "a_measured": _field("Measured in A", "text", "False for an estimate", "a_measured"),
    "b_measured": _field("Measured in B", "text", "False for an estimate", "b_measured"),
}
# In the order of the CSV, whose first columns stay where they are.
MEASURES: Mapping[TableName, Measures] = {
    "ops": _OPS,
    "phases": _GROUPS,
    "layers": _LAYERS,
    "blocks": _LAYERS,
    "op_types": _GROUPS,
    "devices": _GROUPS,
    "step": {**_NAMES, **_TIMES},
    "step_parts": {**_NAMES, **_TIMES},
    "memory": _MEMORY,
    "kernels": _ROWS,
    "collectives": _COLLECTIVES,
}


class Tabulated(NamedTuple):
    measures: Measures
    rows: Sequence[Any]


def tabulated(comparison: Comparison, name: TableName) -> Tabulated:
    if name != "step":
        return Tabulated(MEASURES[name], getattr(comparison, name))
    times = {key: getattr(comparison, key) for key in WHOLE_STEP}
    rows = [Row(key, key, "same", (), time) for key, time in times.items() if time != TimeChange()]
    return Tabulated(MEASURES[name], rows)


def shown_rows(comparison: Comparison, name: TableName) -> Sequence[Any]:
    """People see one step time. Programs also get the profiled and the unprofiled steps."""
    rows = tabulated(comparison, name).rows
    if name != "step":
        return rows
    return [row for key in ("step_time", "op_time") for row in rows if row.a == key]


def row_labels(name: TableName, rows: Sequence[Any]) -> list[str]:
    """What people call the rows. In most tables that is the name in B."""
    if name == "step":
        return [WHOLE_STEP[row.b] for row in rows]
    if name == "step_parts":
        return [PART_LABELS[row.b] for row in rows]
    if name == "memory":
        several = len({(row.a, row.b) for row in rows}) > 1
        return [f"{row.b or row.a}: " * several + _MEMORY_KINDS[row.kind] for row in rows]
    return [row.b or row.a for row in rows]


def memory_title(comparison: Comparison) -> str:
    is_estimate = any(False in (row.a_measured, row.b_measured) for row in comparison.memory)
    return "Memory, estimated" if is_estimate else "Memory"


def time_record(time: TimeChange) -> dict[str, Any]:
    return {
        "a_us": time.a_us,
        "b_us": time.b_us,
        "delta_us": time.delta_us,
        "delta_percent": _percent(time.percent),
        "a_stdev_us": time.a_stdev_us,
        "b_stdev_us": time.b_stdev_us,
        "verdict": time.verdict,
    }
