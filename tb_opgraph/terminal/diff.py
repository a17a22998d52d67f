"""`tb-opgraph diff`."""

from collections.abc import Sequence
from typing import Any

from tb_opgraph.model.comparison import Comparison, Row, Side, Table
from tb_opgraph.model.wording import safe
from tb_opgraph.tables.comparison.columns import MEASURES, TableName, row_labels, shown_rows
from tb_opgraph.tables.comparison.wording import describe, how_compared
from tb_opgraph.tables.comparison.written import (
    BY_CAUSE,
    BY_PASS,
    TIMES,
    whole_tables,
    written_columns,
)
from tb_opgraph.terminal.text import UNKNOWN, findings_text, table

_TOP = 10


def diff_text(comparison: Comparison, path_a: str, path_b: str) -> str:
    def whole(title: str, name: TableName, keys: Sequence[str]) -> str:
        return _table(title, name, shown_rows(comparison, name), keys)

    parts = [
        f"A: {_side(path_a, comparison.a)}\nB: {_side(path_b, comparison.b)}",
        f"{safe(comparison.summary)}\n{how_compared(comparison)}",
        findings_text(each for each in comparison.findings if each.severity == "warning"),
        *(whole(*each) for each in whole_tables(comparison)),
        _changes("Layer", comparison, "layers", BY_PASS),
        _changes("Op type", comparison, "op_types"),
        _changes("Op", comparison, "ops"),
        _changes("Kernel", comparison, "kernels"),
        whole("Collective", "collectives", ("status", *TIMES, *BY_CAUSE)),
        whole("Device", "devices", ("status", *TIMES)) if len(comparison.devices) > 1 else "",
        _edits(comparison),
        findings_text(each for each in comparison.findings if each.severity != "warning"),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _side(path: str, side: Side) -> str:
    run = "" if side.run == "." else f", run {side.run}"
    return safe(f"{path}{run}: {side.snapshot_label}")


def _table(title: str, name: TableName, rows: Sequence[Any], keys: Sequence[str]) -> str:
    columns = written_columns(name, rows, keys, UNKNOWN)
    header = [title, *(MEASURES[name][key].label for key in columns)]
    lines = zip(row_labels(name, rows), *columns.values(), strict=True)
    return table(header, lines, 1 + ("status" in keys)) if rows else ""


def _changes(title: str, comparison: Comparison, name: Table, more: Sequence[str] = ()) -> str:
    rows = comparison.table(name)
    is_one_step = min(comparison.a.profiled_steps, comparison.b.profiled_steps) == 1
    top = [row for row in rows if row.has_changed or (is_one_step and row.time.verdict)][:_TOP]
    heading = f"{title} ({len(top)} of {len(rows):,})"
    return _table(heading, name, top, ("status", *TIMES, *more))


def _edits(comparison: Comparison) -> str:
    edited: list[Row] = [row for row in comparison.layers if row.changes]
    edited = edited or [row for row in comparison.ops if row.changes and row.in_model]
    edited[:0] = (row for row in comparison.collectives if row.changes)
    names = (row.b if row.a == row.b else f"{row.b} (was {row.a})" for row in edited)
    lines = [safe(f"{next(names)}: {describe(row.changes)}") for row in edited[:_TOP]]
    if len(edited) > _TOP:
        lines.append(f"and {len(edited) - _TOP:,} more: --json lists them all.")
    return "\n  ".join(["What changed", *lines]) if lines else ""
