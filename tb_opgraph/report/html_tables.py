"""Measures as an HTML table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tb_opgraph.model.phase import PHASES
from tb_opgraph.report.markup import Child, Html, tag
from tb_opgraph.tables.digest import Digest
from tb_opgraph.tables.formats import format_value, is_number

# In the element itself, because a notebook brings its own styles, which align all to the right.
_LEFT = "text-align:left"


@dataclass(frozen=True, slots=True)
class Column:
    label: str
    help: str
    is_number: bool
    cells: Sequence[Child]


def columns_of(digest: Digest) -> list[Column]:
    columns = []
    for key, values in digest.values.items():
        measure = digest.measures[key]
        texts = [format_value(measure.unit, value) for value in values]
        cells = _with_bars(texts, values, key) if key in PHASES else texts
        columns.append(Column(measure.label, measure.help, is_number(measure.unit), cells))
    return columns


def html_table(columns: Sequence[Column]) -> Html | None:
    if not columns or not columns[0].cells:
        return None
    styles = ["" if column.is_number else _LEFT for column in columns]
    heads = (
        tag("th", column.label, title=column.help, scope="col", style=style)
        for column, style in zip(columns, styles, strict=True)
    )
    rows = (
        tag("tr", *(tag("td", cell, style=style) for cell, style in zip(row, styles, strict=True)))
        for row in zip(*(column.cells for column in columns), strict=True)
    )
    table = tag("table", tag("thead", tag("tr", *heads)), tag("tbody", *rows), css="plain")
    return tag("div", table, css="rows", tabindex="0")


def _with_bars(texts: Sequence[str], times: Sequence[Any], phase: str) -> Sequence[Child]:
    most = max(time or 0 for time in times) or 1

    def bar(time: float) -> Html:
        style = f"width:{time / most:.0%};background:var(--phase-{phase})"
        return tag("span", css="bar", style=style)

    return [
        tag("span", text, bar(time)) if time else text
        for text, time in zip(texts, times, strict=True)
    ]
