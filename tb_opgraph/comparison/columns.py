"""A comparison's columns, declared once for the page, the terminal, the files and Python."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Generic, Literal, TypeVar

from tb_opgraph.comparison.wording import describe
from tb_opgraph.model.comparison import Comparison, Row, Table, TimeChange

Subject = TypeVar("Subject")
AnyRow = TypeVar("AnyRow", bound=Row)
Unit = Literal["text", "count", "us", "delta_us", "percent"]


@dataclass(frozen=True, slots=True)
class DiffColumn(Generic[Subject]):
    key: str
    label: str
    unit: Unit
    help: str
    value: Callable[[Subject], Any]


def _field(key: str, label: str, unit: Unit, help: str) -> DiffColumn[Any]:
    return DiffColumn(key, label, unit, help, attrgetter(key))


def _percent(time: TimeChange) -> float | None:
    return None if (percent := time.percent) is None else round(percent, 2)


TIME_COLUMNS: Sequence[DiffColumn[TimeChange]] = (
    _field("a_us", "A", "us", "Time in A"),
    _field("b_us", "B", "us", "Time in B"),
    _field("delta_us", "Change", "delta_us", "B less A"),
    DiffColumn("delta_percent", "%", "percent", "The change, as a share of A", _percent),
    _field("a_stdev_us", "Spread in A", "us", "The standard deviation between A's steps"),
    _field("b_stdev_us", "Spread in B", "us", "The standard deviation between B's steps"),
    _field("verdict", "Verdict", "text", "Whether the change in time stands out from noise"),
)


def _of_time(column: DiffColumn[TimeChange]) -> DiffColumn[Row]:
    return DiffColumn(
        column.key, column.label, column.unit, column.help, lambda row: column.value(row.time)
    )


_OF_ANY_ROW: Sequence[DiffColumn[Row]] = (
    _field("a", "In A", "text", "Its name in A"),
    _field("b", "In B", "text", "Its name in B"),
    _field("status", "Structure", "text", "Whether it was added, removed or changed"),
    *map(_of_time, TIME_COLUMNS),
    DiffColumn("changes", "What changed", "text", "From A to B", lambda row: describe(row.changes)),
)
_OF_OPS: Sequence[DiffColumn[Any]] = (
    DiffColumn("type", "Type", "text", "As in B, if B has it", lambda row: row.type or None),
    _field("phase", "Phase", "text", "As in B, if B has it"),
    _field("layer", "Layer", "text", "As in B, if B has it"),
)
_OF_GROUPS: Sequence[DiffColumn[Any]] = (
    _field("a_op_count", "Ops in A", "count", "How many ops it holds in A"),
    _field("b_op_count", "Ops in B", "count", "How many ops it holds in B"),
)
COLUMNS = {column.key: column for column in (*_OF_ANY_ROW, *_OF_OPS, *_OF_GROUPS)}


def columns_of(table: Table) -> list[DiffColumn[Any]]:
    return [*_OF_ANY_ROW, *(_OF_OPS if table == "ops" else _OF_GROUPS)]


def time_record(time: TimeChange) -> dict[str, Any]:
    return {column.key: column.value(time) for column in TIME_COLUMNS}


def flat_table(comparison: Comparison, table: Table) -> dict[str, list[Any]]:
    rows = comparison.table(table)
    return {column.key: [*map(column.value, rows)] for column in columns_of(table)}


def sorted_by(rows: Iterable[AnyRow], key: str, descending: bool) -> list[AnyRow]:
    """Rows without a value come last, in either direction."""
    valued = [(COLUMNS[key].value(row), row) for row in rows]
    known = [pair for pair in valued if pair[0] is not None]
    known.sort(key=lambda pair: pair[0], reverse=descending)
    return [row for _, row in known] + [row for value, row in valued if value is None]
