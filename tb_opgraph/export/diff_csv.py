"""A comparison as CSV: all of its tables, told apart by the first column."""

from collections.abc import Iterator
from typing import Any

from tb_opgraph.comparison.columns import COLUMNS, columns_of, time_record
from tb_opgraph.export.csv_export import table_chunks
from tb_opgraph.model.comparison import TABLES, Comparison


def diff_csv_chunks(comparison: Comparison) -> Iterator[bytes]:
    header = ["table", *COLUMNS]
    return table_chunks(header, ([*map(record.get, header)] for record in _records(comparison)))


def _records(comparison: Comparison) -> Iterator[dict[str, Any]]:
    runs = {"a": comparison.a.run, "b": comparison.b.run}
    yield {"table": "wall_time", **runs, **time_record(comparison.wall_time)}
    yield {"table": "op_time", **runs, **time_record(comparison.op_time)}
    for name in TABLES:
        columns = columns_of(name)
        for row in comparison.table(name):
            yield {"table": name, **{column.key: column.value(row) for column in columns}}
