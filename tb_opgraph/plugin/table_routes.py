"""The Ops view: one page of the sorted, filtered and perhaps grouped table."""

from typing import Any

import numpy as np

from tb_opgraph.model.phase import PHASES
from tb_opgraph.model.snapshot import Op
from tb_opgraph.plugin.columns import COLUMNS, op_rows, ratio
from tb_opgraph.plugin.op_filter import OpFilter, read_filter
from tb_opgraph.plugin.op_index import Mask, OpIndex, Positions, op_index
from tb_opgraph.plugin.query import BadParameterError, Query

PAGE_ROWS = 100
MAX_PAGE_ROWS = 1000
# A row needs these whichever columns are shown.
ALWAYS_SENT = ("name", "phase", "fate", "fused_with")


def ops(query: Query) -> object:
    snapshot = query.snapshot()
    chosen = read_filter(snapshot, query)
    index = chosen.index
    keys = _column_keys(query)
    rows, groups = chosen.positions(), None
    if column := query.choice("group", ("type", "layer")):
        rows, groups = _grouped(chosen, rows, column, set(query.texts("open")))

    limit = query.integer("limit", MAX_PAGE_ROWS)
    offset = query.integer("offset") or 0
    page = rows[offset : offset + (PAGE_ROWS if limit is None else limit)].tolist()
    cells = iter(op_rows([index.ops[row] for row in page if row >= 0], index.context, keys))
    shown = chosen.matching & ~chosen.hidden
    phases = index.categories("phase")
    return {
        "row_count": len(rows),
        "offset": offset,
        "rows": [
            {"group": groups[~row]} if groups and row < 0 else {"op": next(cells)} for row in page
        ],
        "located": _locate(index, rows, snapshot.ops_by_name.get(query.optional("locate") or "")),
        "all": _total(index, shown),
        "phases": {phase: _total(index, shown & phases.where(phase.__eq__)) for phase in PHASES},
        "hidden": _total(index, chosen.matching & chosen.in_phase & chosen.hidden),
        "largest_group": max((group["self"] or 0 for group in groups or ()), default=0),
        "largest": {
            key: _largest(index, key, shown & chosen.in_phase)
            for key in keys
            if COLUMNS[key].unit == "time"
        },
    }


def op_choices(query: Query) -> object:
    """What the table's menus offer."""
    types = op_index(query.whole_snapshot()).categories("type")
    return {
        "types": sorted(filter(None, types.values), key=str.lower),
        "columns": [
            {
                "key": key,
                "label": column.label,
                "unit": column.unit,
                "help": column.help,
                "sortable": column.sortable,
            }
            for key, column in COLUMNS.items()
        ],
    }


def _column_keys(query: Query) -> list[str]:
    keys = query.texts("columns")
    if unknown := [key for key in keys if key not in COLUMNS]:
        raise BadParameterError(f"There is no column {unknown[0]!r}.")
    return list(dict.fromkeys([*ALWAYS_SENT, *keys]))


def _known(index: OpIndex, column: str, ops: Mask | Positions) -> Any:
    values = index.numbers(column)[ops]
    return values[~np.isnan(values)]


def _total(index: OpIndex, ops: Mask) -> dict[str, float | None]:
    times = _known(index, "self", ops)
    return {"op_count": int(ops.sum()), "self": float(times.sum()) if len(times) else None}


def _largest(index: OpIndex, column: str, ops: Mask) -> float:
    return float(_known(index, column, ops).max(initial=0))


def _locate(index: OpIndex, rows: Positions, op: Op | None) -> int | None:
    if op is None:
        return None
    places = np.flatnonzero(rows == index.ops.index(op))
    return int(places[0]) if len(places) else None


def _grouped(
    chosen: OpFilter, positions: Positions, column: str, opened: set[str]
) -> tuple[Positions, list[dict[str, Any]]]:
    """The rows, in which `~n` stands for the heading of group n, and the headings."""
    index = chosen.index
    categories = index.categories(column)
    codes = categories.codes[positions]
    times = index.numbers("self")[positions]
    size = len(categories.values)
    counts = np.bincount(codes, minlength=size).tolist()
    timed = np.bincount(codes[~np.isnan(times)], minlength=size).tolist()
    sums = np.bincount(codes, np.nan_to_num(times), size).tolist()
    step_us = index.context.all_self_us / index.context.steps

    groups: list[dict[str, Any]] = [
        {
            "name": value or "",
            "op_count": counts[code],
            "self": sums[code] if timed[code] else None,
            "share": ratio(sums[code], step_us) if timed[code] else None,
            "open": (value or "") in opened,
        }
        for code, value in enumerate(categories.values)
    ]
    order = [code for code in range(size) if counts[code]]
    if chosen.sort in ("name", column):
        order.sort(key=lambda code: groups[code]["name"].lower(), reverse=chosen.descending)
    elif chosen.sort is not None:
        sign = 1 if chosen.sort in ("self", "share") and not chosen.descending else -1
        order.sort(key=lambda code: (not timed[code], sign * sums[code]))

    rows: list[int] = []
    for code in order:
        rows.append(~code)
        if groups[code]["open"]:
            rows += positions[codes == code].tolist()
    return np.array(rows, dtype=np.intp), groups
