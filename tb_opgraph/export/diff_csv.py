"""A comparison as CSV: all of its tables, told apart by the first column."""

from collections.abc import Iterator
from typing import Any

from tb_opgraph.export.csv_export import table_chunks
from tb_opgraph.model.comparison import Comparison
from tb_opgraph.tables.comparison.columns import MEASURES, TABLE_NAMES, tabulated, time_record
from tb_opgraph.tables.measures import records


def diff_csv_chunks(comparison: Comparison) -> Iterator[bytes]:
    header = ["table", *dict.fromkeys(key for measures in MEASURES.values() for key in measures)]
    return table_chunks(header, ([*map(record.get, header)] for record in _records(comparison)))


def _records(comparison: Comparison) -> Iterator[dict[str, Any]]:
    sides = {"a": comparison.a.label, "b": comparison.b.label}
    for name in ("wall_time", "op_time", "unprofiled_time", "step_time"):
        yield {"table": name, **sides, **time_record(getattr(comparison, name))}
    for table in TABLE_NAMES[1:]:
        for record in records(*tabulated(comparison, table)):
            yield {"table": table, **record}
