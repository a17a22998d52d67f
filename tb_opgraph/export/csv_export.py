"""A snapshot's ops as CSV."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from tb_opgraph.export.json_export import rounded
from tb_opgraph.model.snapshot import Op, Snapshot, Timing
from tb_opgraph.model.wording import safe
from tb_opgraph.tables.measures import flat_columns
from tb_opgraph.tables.op_measures import OP_MEASURES, op_rows

Cell = str | int | float | None

_ROWS_PER_CHUNK = 1000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def _timed(value: Callable[[Timing], float | None]) -> Callable[[Op], Cell]:
    return lambda op: None if op.timing is None else value(op.timing)


# The first columns keep their places, for programs that count them.
_FIRST = (
    "name", "type", "phase", "layer", "forward_op", "variable", "parent", "origin", "evidence",
    "requested_device", "device", "fate", "ran_as", "fused_into", "count", "total_us", "self_us",
    "launch_us", "mean_step_us", "outputs", "flops", "output_bytes", "source",
)  # fmt: skip
# Fields of the export that no table shows. Its times and counts are sums over all steps.
_OF_THE_EXPORT: dict[str, Callable[[Op], Cell]] = {
    "evidence": lambda op: op.evidence,
    "ran_as": lambda op: op.ran_as,
    "fused_into": lambda op: op.fused_into,
    "count": _timed(lambda timing: timing.count),
    "total_us": _timed(lambda timing: timing.total_us),
    "self_us": _timed(lambda timing: timing.self_us),
    "launch_us": _timed(lambda timing: timing.launch_us),
    "mean_step_us": _timed(lambda timing: float(timing.step_self_us.mean())),
}


def csv_chunks(snapshot: Snapshot, ops: Sequence[Op] | None = None) -> Iterator[bytes]:
    chosen, all_rows = snapshot.ops if ops is None else ops, op_rows(snapshot)
    header = list(dict.fromkeys([*_FIRST, *flat_columns(OP_MEASURES, all_rows.only([]))]))

    def rows() -> Iterator[Sequence[Cell]]:
        for start in range(0, len(chosen), _ROWS_PER_CHUNK):
            part = chosen[start : start + _ROWS_PER_CHUNK]
            columns = flat_columns(OP_MEASURES, all_rows.only(part))
            columns |= {name: list(map(cell, part)) for name, cell in _OF_THE_EXPORT.items()}
            yield from zip(*(map(_rounded, columns[name]) for name in header), strict=True)

    return table_chunks(header, rows())


def _rounded(cell: Cell) -> Cell:
    return rounded(cell) if isinstance(cell, float) else cell


def table_chunks(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Iterator[bytes]:
    """An unknown value is an empty cell."""
    rows = iter(rows)
    batch: list[Sequence[Cell]] = [header]
    while batch:
        text = io.StringIO()
        csv.writer(text).writerows([_as_text(cell) for cell in row] for row in batch)
        yield text.getvalue().encode()
        batch = list(islice(rows, _ROWS_PER_CHUNK))


def _as_text(cell: Cell) -> Cell:
    """A spreadsheet would run a cell that starts like a formula, and a terminal an escape byte."""
    if not isinstance(cell, str):
        return cell
    cell = safe(cell, keep="\t\r\n")
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell
