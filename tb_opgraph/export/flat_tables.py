"""Tables as dicts of columns, which pandas, Polars and Arrow take as they are."""

from collections.abc import Callable
from typing import Any

from tb_opgraph.model.comparison import Comparison
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.tables import listed_measures as listed
from tb_opgraph.tables.comparison.columns import TABLE_NAMES, tabulated
from tb_opgraph.tables.history import HISTORY_MEASURES
from tb_opgraph.tables.kernels import KERNEL_MEASURES, KernelRows
from tb_opgraph.tables.layer_measures import (
    LAYER_MEASURES,
    device_rows,
    layer_rows,
    phase_rows,
    type_rows,
)
from tb_opgraph.tables.measures import flat_columns
from tb_opgraph.tables.memory import MEMORY_MEASURES
from tb_opgraph.tables.op_measures import OP_MEASURES, op_rows
from tb_opgraph.tables.ranks import COLLECTIVE_MEASURES, RANK_MEASURES

Columns = dict[str, list[Any]]

TABLES: dict[str, Callable[[Snapshot], Columns]] = {
    "ops": lambda s: flat_columns(OP_MEASURES, op_rows(s)),
    "layers": lambda s: flat_columns(
        LAYER_MEASURES, layer_rows(s).only(lambda group: group.name and not group.is_own)
    ),
    "phases": lambda s: flat_columns(listed.PHASE_MEASURES, phase_rows(s)),
    "op_types": lambda s: flat_columns(listed.TYPE_MEASURES, type_rows(s)),
    "devices": lambda s: flat_columns(listed.DEVICE_MEASURES, device_rows(s)),
    "kernels": lambda s: flat_columns(KERNEL_MEASURES, KernelRows(s, s.kernels)),
    "transfers": lambda s: flat_columns(listed.TRANSFER_MEASURES, s),
    "variables": lambda s: flat_columns(listed.VARIABLE_MEASURES, s),
    "findings": lambda s: flat_columns(listed.FINDING_MEASURES, s),
    "memory": lambda s: flat_columns(MEMORY_MEASURES, s.memory),
    "ranks": lambda s: flat_columns(RANK_MEASURES, s.ranks),
    "collectives": lambda s: flat_columns(COLLECTIVE_MEASURES, s.collectives),
    "history": lambda s: flat_columns(HISTORY_MEASURES, s.history),
    "steps": lambda s: flat_columns(listed.STEP_MEASURES, s),
}


def table(subject: Snapshot | Comparison, name: str = "ops") -> Columns:
    """One table of a snapshot or a comparison, as in `pandas.DataFrame(table(snapshot, "ops"))`.

    Times are microseconds per step, and what the log does not say is None. Both kinds have "ops",
    "layers", "phases", "op_types" and "devices"; an unknown name raises an error that lists all.
    """
    if isinstance(subject, Snapshot):
        known = list(TABLES)
        columns = TABLES[name](subject) if name in TABLES else None
    elif isinstance(subject, Comparison):
        known = list(TABLE_NAMES)
        columns = flat_columns(*tabulated(subject, name)) if name in TABLE_NAMES else None
    else:
        raise TypeError(
            f"table() takes what load() or compare() returns, not a {type(subject).__name__}."
        )
    if columns is None:
        raise ValueError(f"There is no table {name!r}. Choose from: {', '.join(known)}.")
    return {field: _of_one_type(values) for field, values in columns.items()}


def _of_one_type(values: list[Any]) -> list[Any]:
    """Polars and Arrow refuse a float among ints, and an int past 64 bits."""
    if any(isinstance(v, float) or (isinstance(v, int) and v >= 1 << 63) for v in values):
        return [None if value is None else float(min(value, 10**308)) for value in values]
    return values
