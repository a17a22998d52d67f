"""What a report says of two snapshots."""

from collections.abc import Sequence
from typing import Any

from tb_opgraph.comparison.columns import MEASURES, TableName, memory_title, row_labels, tabulated
from tb_opgraph.comparison.selection import marks_of
from tb_opgraph.comparison.wording import how_compared
from tb_opgraph.model.comparison import Comparison, Side, Table
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.wording import counted
from tb_opgraph.report.document import document
from tb_opgraph.report.graph import graph_card
from tb_opgraph.report.html_tables import Column, html_table
from tb_opgraph.report.markup import Child, Html, card, findings, tag
from tb_opgraph.tables.formats import format_value, is_number
from tb_opgraph.tables.measures import Unit

TOP = 10
MAX_ROWS = 200
_TIMES = ("a_us", "b_us", "delta_us", "delta_percent", "verdict")
_SIZES = ("a_bytes", "b_bytes", "delta_bytes", "delta_percent")
_BY_PHASE = ("forward_delta_us", "backward_delta_us", "held_delta_bytes")


def comparison_report(comparison: Comparison, a: Snapshot, b: Snapshot) -> bytes:
    marks = marks_of(comparison)
    graphs = (
        graph_card(f"Graph of {side.upper()}", snapshot, {"side": side, "marks": marks})
        for side, snapshot in (("a", a), ("b", b))
    )
    sections = [
        _verdict(comparison),
        tag("div", *_wholes(comparison), css="card-row"),
        _changes("Layer", comparison, "layers", MAX_ROWS, (*_BY_PHASE, "changes")),
        _changes("Op type", comparison, "op_types", MAX_ROWS),
        _changes("Op", comparison, "ops", MAX_ROWS, ("type", "changes")),
        _changes("Device", comparison, "devices", MAX_ROWS),
        tag("div", *graphs, css="card-row"),
    ]
    return document(f"{comparison.a.label} → {comparison.b.label}", _sides(comparison), sections)


def comparison_in_notebook(comparison: Comparison) -> str:
    layers = _changes("Layer", comparison, "layers", TOP, ("changes",))
    sides = tag("p", _sides(comparison))
    return tag("div", sides, _verdict(comparison), *_wholes(comparison), layers)


def _sides(comparison: Comparison) -> str:
    def describe(side: Side) -> str:
        run = "" if side.run == "." else f"{side.run}, "
        return f"{run}{side.snapshot}, {counted(side.profiled_steps, 'profiled step')}"

    return f"A: {describe(comparison.a)} \N{MIDDLE DOT} B: {describe(comparison.b)}"


def _verdict(comparison: Comparison) -> Html | None:
    headline = tag("p", comparison.summary, css="headline")
    how = tag("p", how_compared(comparison), css="muted")
    return card("Verdict", headline, how, *findings(comparison.findings))


def _wholes(comparison: Comparison) -> list[Html | None]:
    tables: list[tuple[str, str, TableName, Sequence[str]]] = [
        (f"Per {'example' if comparison.per_example else 'step'}", "Clock", "step", _TIMES),
        ("Parts of the wall time", "Part", "step_parts", _TIMES),
        ("Phases", "Phase", "phases", ("status", *_TIMES)),
        (memory_title(comparison), "What", "memory", _SIZES),
    ]
    return [
        card(title, _table(label, name, tabulated(comparison, name).rows, keys))
        for title, label, name, keys in tables
    ]


def _changes(
    noun: str, comparison: Comparison, name: Table, count: int, more: Sequence[str] = ()
) -> Html | None:
    """What changed comes first, and in either part the largest difference."""
    rows = comparison.table(name)
    first = sorted(rows, key=lambda row: not row.has_changed)[:count]
    note = f"{sum(row.has_changed for row in rows):,} of {len(rows):,} changed"
    note += f"; the first {count}" * (len(rows) > count)
    return card(f"{noun}s", _table(noun, name, first, ("status", *_TIMES, *more)), note=note)


def _table(label: str, name: TableName, rows: Sequence[Any], keys: Sequence[str]) -> Html | None:
    columns = [Column(label, "", False, row_labels(name, rows))]
    for key in keys:
        measure = MEASURES[name][key]
        values = measure.values(rows)
        if any(value not in (None, "") for value in values):
            cells = [_cell(key, measure.unit, value) for value in values]
            columns.append(Column(measure.label, measure.help, is_number(measure.unit), cells))
    return html_table(columns)


def _cell(key: str, unit: Unit, value: Any) -> Child:
    if key == "verdict" and value:
        return tag("span", value.replace("_", " "), css=value)
    if value is None or "delta" not in key:
        return format_value(unit, value)
    return (
        f"{round(value):+,}%" if "percent" in key else "+" * (value > 0) + format_value(unit, value)
    )
