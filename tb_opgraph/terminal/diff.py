"""`tb-opgraph diff`."""

from collections.abc import Sequence
from typing import Any

from tb_opgraph.comparison.columns import MEASURES, TableName, memory_title, row_labels, tabulated
from tb_opgraph.comparison.wording import describe, how_compared
from tb_opgraph.model.comparison import Comparison, Row, Side, Table
from tb_opgraph.model.wording import counted, rough_size
from tb_opgraph.tables.measures import Unit
from tb_opgraph.terminal.text import UNKNOWN, duration, findings_text, safe, table

_TOP = 10
_TIMES = ("a_us", "b_us", "delta_us", "delta_percent", "verdict")
_BY_PHASE = ("forward_delta_us", "backward_delta_us")
_SIZES = ("a_bytes", "b_bytes", "delta_bytes", "delta_percent")


def diff_text(comparison: Comparison, path_a: str, path_b: str) -> str:
    def whole(title: str, name: TableName, keys: Sequence[str]) -> str:
        return _table(title, name, tabulated(comparison, name).rows, keys)

    parts = [
        f"A: {_side(path_a, comparison.a)}\nB: {_side(path_b, comparison.b)}",
        f"{safe(comparison.summary)}\n{how_compared(comparison)}",
        findings_text(each for each in comparison.findings if each.severity == "warning"),
        whole(f"Per {'example' if comparison.per_example else 'step'}", "step", _TIMES),
        whole("Part of the wall time", "step_parts", _TIMES),
        whole("Phase", "phases", ("status", *_TIMES)),
        whole(memory_title(comparison), "memory", _SIZES),
        _changes("Layer", comparison, "layers", _BY_PHASE),
        _changes("Op type", comparison, "op_types"),
        _changes("Op", comparison, "ops"),
        whole("Device", "devices", ("status", *_TIMES)) if len(comparison.devices) > 1 else "",
        _edits(comparison.layers, [row for row in comparison.ops if row.in_model]),
        findings_text(each for each in comparison.findings if each.severity != "warning"),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _side(path: str, side: Side) -> str:
    steps = counted(side.profiled_steps, "profiled step")
    run = "" if side.run == "." else f", run {side.run}"
    return safe(f"{path}{run}, snapshot {side.snapshot}, {steps}")


def _cell(key: str, unit: Unit, value: Any) -> str:
    if value is None:
        return UNKNOWN
    if key == "delta_percent":
        return f"{round(value):+,}%"
    if unit not in ("time", "bytes"):
        return str(value).replace("_", " ")
    sign = "+" * ("delta" in key and value > 0)
    return sign + (duration(value) if unit == "time" else rough_size(value))


def _table(title: str, name: TableName, rows: Sequence[Any], keys: Sequence[str]) -> str:
    """Without the columns that no row has a figure for."""
    columns = {title: row_labels(name, rows)}
    for key in keys:
        measure = MEASURES[name][key]
        values = measure.values(rows)
        if any(value is not None for value in values):
            columns[measure.label] = [_cell(key, measure.unit, value) for value in values]
    lines = list(zip(*columns.values(), strict=True))
    return table(list(columns), lines, 1 + ("status" in keys)) if rows else ""


def _changes(title: str, comparison: Comparison, name: Table, more: Sequence[str] = ()) -> str:
    rows = comparison.table(name)
    top = [row for row in rows if row.has_changed or row.time.verdict == "too_few_steps"][:_TOP]
    heading = f"{title} ({len(top)} of {len(rows):,})"
    return _table(heading, name, top, ("status", *_TIMES, *more))


def _edits(layers: Sequence[Row], ops: Sequence[Row]) -> str:
    edited = [row for row in layers if row.changes] or [row for row in ops if row.changes]
    names = (row.b if row.a == row.b else f"{row.b} (was {row.a})" for row in edited)
    lines = [safe(f"{next(names)}: {describe(row.changes)}") for row in edited[:_TOP]]
    if len(edited) > _TOP:
        lines.append(f"and {len(edited) - _TOP:,} more: --json lists them all.")
    return "\n  ".join(["What changed", *lines]) if lines else ""
