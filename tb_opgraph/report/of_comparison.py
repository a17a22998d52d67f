"""What a report says of two snapshots."""

from collections.abc import Sequence
from typing import Any

from tb_opgraph.model.comparison import Comparison, Side, Table
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.report.document import document
from tb_opgraph.report.graph import graph_card
from tb_opgraph.report.html_tables import Column, html_table
from tb_opgraph.report.markup import Html, card, findings, tag
from tb_opgraph.tables.comparison.columns import MEASURES, TableName, row_labels, shown_rows
from tb_opgraph.tables.comparison.selection import marks_of
from tb_opgraph.tables.comparison.wording import how_compared
from tb_opgraph.tables.comparison.written import (
    BY_CAUSE,
    BY_PASS,
    TIMES,
    whole_tables,
    written_columns,
)
from tb_opgraph.tables.formats import is_number

TOP = 10
MAX_ROWS = 200
_FIRST_COLUMNS = {"step": "Time", "step_parts": "Part", "phases": "Phase", "memory": "What"}


def comparison_report(comparison: Comparison, a: Snapshot, b: Snapshot, title: str = "") -> bytes:
    marks = marks_of(comparison)
    graphs = (
        graph_card(f"Graph of {side.upper()}", snapshot, {"side": side, "marks": marks})
        for side, snapshot in (("a", a), ("b", b))
    )
    sections = [
        _verdict(comparison),
        tag("div", *_wholes(comparison), css="card-row"),
        _changes(
            "Layer", comparison, "layers", MAX_ROWS, (*BY_PASS, "held_delta_bytes", "changes")
        ),
        _changes("Op type", comparison, "op_types", MAX_ROWS),
        _changes("Op", comparison, "ops", MAX_ROWS, ("type", "changes")),
        _changes("Kernel", comparison, "kernels", MAX_ROWS, ("changes",)),
        _changes("Collective", comparison, "collectives", MAX_ROWS, (*BY_CAUSE, "changes")),
        _changes("Device", comparison, "devices", MAX_ROWS),
        tag("div", *graphs, css="card-row"),
    ]
    sides = comparison.a, comparison.b
    title = title or " → ".join(s.snapshot_label if a.run == b.run else s.run for s in sides)
    return document(title, _sides(comparison), sections)


def comparison_in_notebook(comparison: Comparison) -> str:
    layers = _changes("Layer", comparison, "layers", TOP, ("changes",))
    sides = tag("p", _sides(comparison))
    return tag("div", sides, _verdict(comparison), *_wholes(comparison), layers)


def _sides(comparison: Comparison) -> str:
    def describe(side: Side) -> str:
        run = "" if side.run == "." else f"{side.run}, "
        return f"{run}{side.snapshot_label}"

    return f"A: {describe(comparison.a)} \N{MIDDLE DOT} B: {describe(comparison.b)}"


def _verdict(comparison: Comparison) -> Html | None:
    headline = tag("p", comparison.summary, css="headline")
    how = tag("p", how_compared(comparison), css="muted")
    return card("Verdict", headline, how, *findings(comparison.findings))


def _wholes(comparison: Comparison) -> list[Html | None]:
    return [
        card(title, _table(_FIRST_COLUMNS[name], name, shown_rows(comparison, name), keys))
        for title, name, keys in whole_tables(comparison)
    ]


def _changes(
    noun: str, comparison: Comparison, name: Table, count: int, more: Sequence[str] = ()
) -> Html | None:
    """What changed comes first, and in either part the largest difference."""
    rows = comparison.table(name)
    first = sorted(rows, key=lambda row: not row.has_changed)[:count]
    note = f"{sum(row.has_changed for row in rows):,} of {len(rows):,} changed"
    note += f"; the first {count}" * (len(rows) > count)
    return card(f"{noun}s", _table(noun, name, first, ("status", *TIMES, *more)), note=note)


def _table(label: str, name: TableName, rows: Sequence[Any], keys: Sequence[str]) -> Html | None:
    columns = [Column(label, "", False, row_labels(name, rows))]
    for key, texts in written_columns(name, rows, keys, "\N{EN DASH}").items():
        measure = MEASURES[name][key]
        cells = [tag("span", text, css=text) if key == "verdict" else text for text in texts]
        columns.append(Column(measure.label, measure.help, is_number(measure.unit), cells))
    return html_table(columns)
