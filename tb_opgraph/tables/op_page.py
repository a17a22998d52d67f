"""One page of the sorted, filtered and perhaps grouped table of ops."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from tb_opgraph.model.phase import PHASES
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.tables.measures import applicable, headings, records
from tb_opgraph.tables.op_filter import OpFilter, Selection, select
from tb_opgraph.tables.op_index import OpIndex, op_index, summed
from tb_opgraph.tables.op_measures import OP_MEASURES
from tb_opgraph.tables.sums import Floats, Mask, Positions

# A row needs these whichever columns are shown.
ALWAYS_SENT = ("name", "phase", "self", "fate", "untimed", "fused_with")


def op_choices(snapshot: Snapshot) -> object:
    """What the table's menus offer."""
    types = op_index(snapshot).categories("type").values
    columns = headings(applicable(OP_MEASURES, snapshot))
    return {"types": sorted(filter(None, types), key=str.lower), "columns": columns}


def op_page(
    snapshot: Snapshot,
    wanted: OpFilter,
    keys: Sequence[str],
    page: slice,
    opened: Container[str] = (),
    locate: Op | None = None,
) -> object:
    chosen = select(snapshot, wanted)
    index, keys = chosen.index, list(dict.fromkeys([*ALWAYS_SENT, *keys]))
    rows = chosen.positions()
    groups: list[dict[str, Any]] = []
    if wanted.group:
        rows, groups = _grouped(index, rows, wanted.group, keys, opened)
    in_page = rows[page].tolist()
    ops = index.rows.only([index.ops[row] for row in in_page if row >= 0])
    cells = iter(records(OP_MEASURES, ops, keys))
    shown = chosen.matching & ~chosen.hidden
    phases = index.categories("phase")
    times = [key for key in keys if OP_MEASURES[key].unit == "time"]
    return {
        "row_count": len(rows),
        "offset": page.start,
        "rows": [{"group": groups[~row]} if row < 0 else {"op": next(cells)} for row in in_page],
        "located": _locate(index, rows, locate),
        "whereabouts": locate and _whereabouts(chosen, locate, opened),
        "all": _total(index, shown),
        "phases": {phase: _total(index, shown & phases.where(phase.__eq__)) for phase in PHASES},
        "hidden": _total(index, chosen.matching & chosen.in_phase & chosen.hidden),
        "largest_group": max((group["self"] or 0 for group in groups), default=0),
        "largest": {k: _known(index, k, shown & chosen.in_phase).max(initial=0) for k in times},
    }


def _known(index: OpIndex, key: str, ops: Mask) -> Floats:
    values = index.numbers(key)[ops]
    return values[~np.isnan(values)]


def _total(index: OpIndex, ops: Mask) -> dict[str, float | None]:
    times = _known(index, "self", ops)
    return {"op_count": int(ops.sum()), "self": float(times.sum()) if len(times) else None}


def _locate(index: OpIndex, rows: Positions, op: Op | None) -> int | None:
    if op is None:
        return None
    places = np.flatnonzero(rows == index.ops.index(op))
    return int(places[0]) if len(places) else None


def _whereabouts(chosen: Selection, op: Op, opened: Container[str]) -> object:
    """What keeps an op out of sight."""
    position, column = chosen.index.ops.index(op), chosen.wanted.group
    group = None if column is None else getattr(op, column) or ""
    return {
        "filtered_out": not (chosen.matching[position] and chosen.in_phase[position]),
        "is_hidden_plumbing": bool(chosen.hidden[position]),
        "closed_group": None if group is None or group in opened else group,
    }


def _grouped(
    index: OpIndex, positions: Positions, column: str, keys: Sequence[str], opened: Container[str]
) -> tuple[Positions, list[dict[str, Any]]]:
    """The rows, in which `~n` stands for the heading of group n, and the headings."""
    groups = index.groups(column, positions)
    names = [value or "" for value in index.categories(column).values]
    counts = groups.counts().tolist()
    figures = {key: summed(groups, key) for key in (*keys, "share") if OP_MEASURES[key].sums}
    rows: list[int] = []
    for code in dict.fromkeys(groups.codes.tolist()):
        rows.append(~code)
        if names[code] in opened:
            rows += positions[groups.codes == code].tolist()
    return np.array(rows, dtype=np.intp), [
        {
            "name": name,
            "op_count": counts[code],
            "open": name in opened,
            **{key: values[code] for key, values in figures.items()},
        }
        for code, name in enumerate(names)
    ]
