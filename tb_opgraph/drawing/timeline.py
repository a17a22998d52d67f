"""The events and the waits of one step, in lanes and rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tb_opgraph.analysis.step_parts import StepWork, Stretches, find_stretches
from tb_opgraph.drawing.timeline_rows import stack_rows
from tb_opgraph.model.device_names import is_accelerator, short_device
from tb_opgraph.model.errors import NotFoundError
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.step_parts import Cause
from tb_opgraph.tables.derived import per_snapshot
from tb_opgraph.tables.speed import PARTS

_WAITS = {
    "tracing": "Tracing {}",
    "compiling": "Compiling {}",
    "callback": "Callback {}",
    "running": "Work that the profiler did not time",
    "eager": "Calling ops from Python",
    "queued": "Between two kernels",
    "python": "Python called by an op",
    "runtime": "In {}",
    "blocked": "The host waits for the device",
    "op": "Inside one long op on the host",
    "staging": "Preparing a copy to the device",
    "loading": "Loading a kernel",
}


@per_snapshot
def _stretches_of(snapshot: Snapshot) -> tuple[Stretches, str | None]:
    """Also the accelerator whose time they are."""
    assert snapshot.timeline is not None
    work = StepWork(snapshot, snapshot.timeline)
    return find_stretches(work, snapshot.steps), work.accelerator


def step_timeline(snapshot: Snapshot, step: int | None) -> object:
    """Columns by lane and row, in whole nanoseconds from the start of the step."""
    if (events := snapshot.timeline) is None or not snapshot.steps:
        raise NotFoundError("This snapshot has no timeline.")
    step = _typical_step(snapshot) if step is None else step
    if step >= snapshot.profiled_steps:
        raise NotFoundError(
            f"There is no step {step}: the snapshot has {snapshot.profiled_steps} profiled steps."
        )
    chosen = np.flatnonzero(events.trace.step == step)
    start_us = events.trace.start_us[chosen]
    begins_us, wall_us = snapshot.steps[step].start_us or 0.0, snapshot.steps[step].wall_us or 0.0
    origin_us = float(start_us.min(initial=begins_us))
    start = np.rint((start_us - origin_us) * 1000).astype(np.int64)
    end = np.rint((start_us - origin_us + events.trace.duration_us[chosen]) * 1000).astype(np.int64)
    op_numbers, op = np.unique(events.op[chosen], return_inverse=True)
    ops = [snapshot.ops[number] for number in op_numbers.tolist()]
    lane, is_launch = events.trace.lane[chosen], events.is_launch[chosen]

    # The input pipeline works on into the next step.
    of_step = np.array([each.phase != "input" for each in ops], np.bool_)[op]

    lanes = []
    rows = np.empty(len(chosen), np.int64)
    order = np.lexsort((-end, start, lane))
    for members in _runs(order, lane):
        rows[members] = stack_rows(start[members], end[members])
        by_row = members[np.argsort(rows[members], kind="stable")]
        known = events.trace.lanes[lane[members[0]]]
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
        "span_ns": int(end[of_step].max(initial=round((begins_us + wall_us - origin_us) * 1000))),
        "waits": _waits(snapshot, step, origin_us),
        "lanes": lanes,
        "ops": {
            "name": [op.name for op in ops],
            "type": [op.ran_as or op.type for op in ops],
            "phase": [op.phase for op in ops],
            "layer": [op.layer for op in ops],
        },
    }


def _typical_step(snapshot: Snapshot) -> int:
    """The one of median length, because the first and the last are often cut or warming up."""
    steps = snapshot.steps
    return sorted(range(len(steps)), key=lambda step: steps[step].wall_us or 0)[len(steps) // 2]


def _waits(snapshot: Snapshot, step: int, origin_us: float) -> object:
    stretches, idler = _stretches_of(snapshot)
    waits = np.array([cause.part != "compute" for cause in stretches.causes])
    rows = np.flatnonzero((stretches.step == step) & waits[stretches.cause])
    start_us = stretches.start_us[rows] - origin_us
    start, end = (
        np.rint(us * 1000).astype(np.int64)
        for us in (start_us, start_us + stretches.duration_us[rows])
    )
    used, cause = np.unique(stretches.cause[rows], return_inverse=True)
    return {
        "title": f"Why {short_device(idler)} idles" if idler else "Why nothing computes",
        "causes": [_described(stretches.causes[number]) for number in used.tolist()],
        "row": {
            "start_ns": start,
            "duration_ns": end - start,
            "op": cause,
            "is_launch": np.zeros(len(rows), np.uint8),
        },
    }


def _described(cause: Cause) -> object:
    part_label = PARTS[cause.part][0]
    label = _WAITS.get(cause.activity or "", part_label).format(cause.name).strip()
    return {"part": cause.part, "part_label": part_label, "label": label}


def _runs(order: NDArray[np.intp], key: NDArray[Any]) -> list[NDArray[np.intp]]:
    """Cuts `order` wherever the key changes."""
    return np.split(order, np.flatnonzero(np.diff(key[order])) + 1) if len(order) else []
