"""A snapshot's ops as CSV."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from tb_opgraph.export.json_export import rounded
from tb_opgraph.model.snapshot import Op, Snapshot

Cell = str | int | float | None

_ROWS_PER_CHUNK = 1000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def _shapes(op: Op) -> str:
    return " ".join(
        f"{output.dtype or '?'}"
        + (
            ""
            if output.shape is None
            else str(list(output.shape)).replace("None", "?").replace(" ", "")
        )
        for output in op.outputs or ()
    )


_COLUMNS: dict[str, Callable[[Op], Cell]] = {
    "name": lambda op: op.name,
    "type": lambda op: op.type,
    "phase": lambda op: op.phase,
    "layer": lambda op: op.layer,
    "forward_op": lambda op: op.forward_op,
    "variable": lambda op: op.variable,
    "parent": lambda op: op.parent,
    "origin": lambda op: op.origin,
    "evidence": lambda op: op.evidence,
    "requested_device": lambda op: op.requested_device,
    "device": lambda op: op.device,
    "fate": lambda op: op.fate,
    "ran_as": lambda op: op.ran_as,
    "fused_into": lambda op: op.fused_into,
    "count": lambda op: op.timing.count if op.timing else None,
    "total_us": lambda op: rounded(op.timing.total_us) if op.timing else None,
    "self_us": lambda op: rounded(op.timing.self_us) if op.timing else None,
    "launch_us": lambda op: rounded(op.timing.launch_us) if op.timing else None,
    "mean_step_us": lambda op: rounded(float(op.timing.step_self_us.mean())) if op.timing else None,
    "outputs": _shapes,
    "flops": lambda op: op.flops,
    "output_bytes": lambda op: op.output_bytes,
    "source": lambda op: f"{op.source.file}:{op.source.line}" if op.source else None,
}


def csv_chunks(snapshot: Snapshot, ops: Sequence[Op] | None = None) -> Iterator[bytes]:
    chosen = snapshot.ops if ops is None else ops
    return table_chunks(list(_COLUMNS), ([cell(op) for cell in _COLUMNS.values()] for op in chosen))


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
    """A spreadsheet would run a cell that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    cell = cell.replace("\0", "\\0")
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell
