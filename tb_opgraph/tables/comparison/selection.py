"""The rows of a comparison that a reader asks for."""

from collections.abc import Sequence
from itertools import compress
from typing import TypeVar

from tb_opgraph.model.comparison import Comparison, GroupRow, OpRow, Row, Table
from tb_opgraph.tables.comparison.columns import MEASURES
from tb_opgraph.tables.search import Search

AnyRow = TypeVar("AnyRow", bound=Row)


def select(comparison: Comparison, table: Table, changes_only: bool, search: Search) -> list[Row]:
    rows = comparison.table(table)
    return searched([row for row in rows if row.has_changed or not changes_only], search)


def searched(rows: list[AnyRow], search: Search) -> list[AnyRow]:
    """By either name, and an op also by its type and layer."""

    def text(row: Row, name: str | None) -> str:
        if isinstance(row, OpRow) and not search.is_regex:
            return f"{name or ''} {row.type} {row.layer or ''}"
        return name or ""

    texts = [text(row, name) for row in rows for name in (row.a, row.b)] if search.terms else []
    found = search.matching(texts)
    return rows if found is None else list(compress(rows, found[::2] | found[1::2]))


def sorted_by(rows: list[AnyRow], table: Table, key: str, descending: bool) -> list[AnyRow]:
    """Rows without a value come last, in either direction."""
    values = MEASURES[table][key].values(rows)
    known = [place for place, value in enumerate(values) if value is not None]
    known.sort(key=values.__getitem__, reverse=descending)
    unknown = (place for place, value in enumerate(values) if value is None)
    return [rows[place] for place in (*known, *unknown)]


def layers_and_blocks(comparison: Comparison) -> list[GroupRow]:
    """One row for each name: a block's stands for the layer of that name too."""
    blocks = {(row.a, row.b) for row in comparison.blocks}
    return [*comparison.blocks, *(row for row in comparison.layers if (row.a, row.b) not in blocks)]


def marks_of(comparison: Comparison) -> object:
    """What to colour in the graphs: [name in A, name in B, status, verdict, percent]."""

    def changed(rows: Sequence[Row]) -> list[object]:
        return [
            (row.a, row.b, row.status, row.time.verdict, row.time.percent)
            for row in rows
            if row.has_changed
        ]

    return {
        "ops": changed(comparison.ops),
        "layers": changed(layers_and_blocks(comparison)),
        "phases": changed(comparison.phases),
    }
