"""The events of one step, for the Timeline view."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tb_opgraph.drawing.timeline_rows import stack_rows
from tb_opgraph.model.device_names import is_accelerator, short_device
from tb_opgraph.model.errors import NotFoundError
from tb_opgraph.model.snapshot import Snapshot, Timeline
from tb_opgraph.plugin.query import Query


def timeline(query: Query) -> object:
    """Columns by lane and row, in whole nanoseconds from the start of the step."""
    snapshot, events, step = _step(query)
    chosen = np.flatnonzero(events.step == step)
    start_us = events.start_us[chosen]
    origin_us = min(float(start_us.min()), _start_us(snapshot, step)) if len(chosen) else 0.0
    start = np.rint((start_us - origin_us) * 1000).astype(np.int64)
    end = np.rint((start_us - origin_us + events.duration_us[chosen]) * 1000).astype(np.int64)
    op_numbers, op = np.unique(events.op[chosen], return_inverse=True)
    ops = [snapshot.ops[number] for number in op_numbers.tolist()]
    lane, is_launch = events.lane[chosen], events.is_launch[chosen]

    lanes = []
    rows = np.empty(len(chosen), np.int64)
    order = np.lexsort((-end, start, lane))
    for members in _runs(order, lane):
        rows[members] = stack_rows(start[members], end[members])
        by_row = members[np.argsort(rows[members], kind="stable")]
        known = events.lanes[lane[members[0]]]
        lanes.append(
            {
                "device": short_device(known.device),
                "is_accelerator": is_accelerator(known.device),
                "name": known.name,
                "rows": [
                    {
                        "start_ns": start[row],
                        "duration_ns": end[row] - start[row],
                        "op": op[row],
                        "is_launch": is_launch[row].view(np.uint8),
                    }
                    for row in _runs(by_row, rows)
                ],
            }
        )
    return {
        "step": step,
        "event_count": len(chosen),
        "span_ns": int(end.max()) if len(chosen) else 0,
        "lanes": lanes,
        "ops": {
            "name": [op.name for op in ops],
            "type": [op.ran_as or op.type for op in ops],
            "phase": [op.phase for op in ops],
            "layer": [op.layer for op in ops],
        },
    }


def timeline_search(query: Query) -> object:
    """The names of the timed ops that match the search."""
    return [op.name for op in query.search().ops(query.whole_snapshot()) or () if op.timing]


def _step(query: Query) -> tuple[Snapshot, Timeline, int]:
    step = query.integer("step")
    snapshot = query.whole_snapshot()
    if snapshot.timeline is None or not snapshot.steps:
        raise NotFoundError("This snapshot has no timeline.")
    if step is None:
        return snapshot, snapshot.timeline, _typical_step(snapshot)
    if step >= snapshot.profiled_steps:
        raise NotFoundError(
            f"There is no step {step}: the snapshot has {snapshot.profiled_steps} profiled steps."
        )
    return snapshot, snapshot.timeline, step


def _typical_step(snapshot: Snapshot) -> int:
    """The one of median length, because the first and the last are often cut or warming up."""
    steps = snapshot.steps
    return sorted(range(len(steps)), key=lambda step: steps[step].wall_us or 0)[len(steps) // 2]


def _start_us(snapshot: Snapshot, step: int) -> float:
    start_us = snapshot.steps[step].start_us
    return np.inf if start_us is None else start_us


def _runs(order: NDArray[np.intp], key: NDArray[Any]) -> list[NDArray[np.intp]]:
    """Cuts `order` wherever the key changes."""
    return np.split(order, np.flatnonzero(np.diff(key[order])) + 1) if len(order) else []
