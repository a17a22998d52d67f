"""A comparison as CSV: all of its tables, told apart by the first column."""

from collections.abc import Iterator
from typing import Any

from tb_opgraph.comparison.wording import describe
from tb_opgraph.export.csv_export import table_chunks
from tb_opgraph.export.diff_json import row_record, time_record
from tb_opgraph.model.comparison import TABLES, Comparison

_COLUMNS = (
    "table", "a", "b", "status", "a_us", "b_us", "delta_us", "delta_percent", "a_stdev_us",
    "b_stdev_us", "verdict", "changes", "type", "phase", "layer", "a_op_count", "b_op_count",
)  # fmt: skip


def diff_csv_chunks(comparison: Comparison) -> Iterator[bytes]:
    rows = ([record.get(column) for column in _COLUMNS] for record in _records(comparison))
    return table_chunks(_COLUMNS, rows)


def _records(comparison: Comparison) -> Iterator[dict[str, Any]]:
    runs = {"a": comparison.a.run, "b": comparison.b.run}
    yield {"table": "wall_time", **runs, **time_record(comparison.wall_time)}
    yield {"table": "op_time", **runs, **time_record(comparison.op_time)}
    for name in TABLES:
        for row in comparison.table(name):
            record = row_record(row)
            yield {"table": name, **record, **record["time"], "changes": describe(row.changes)}
