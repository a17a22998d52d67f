"""All that ran around one step, in lanes and rows: see frontend/src/views/timeline/events.ts."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from tb_opgraph.analysis.steps import host_bounds
from tb_opgraph.drawing.timeline_events import NO_DEVICE, DrawnItem, LaneEvents, Window, events_of
from tb_opgraph.drawing.timeline_rows import stack_rows
from tb_opgraph.model.arrays import Integers, Numbering, Times, runs_of
from tb_opgraph.model.device_names import is_accelerator, short_device
from tb_opgraph.model.errors import NotFoundError
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.trace import WHOLE_PROFILE, Lane
from tb_opgraph.tables.speed import step_in_a_sentence, step_title

_LaneRows = tuple[Lane, list[dict[str, Any]]]


class _Shown(NamedTuple):
    """A rank, read alone."""

    snapshot: Snapshot
    # "" unless it is one of a job.
    title: str
    # What puts its times on the job's clock.
    offset_us: float
    critical_rows: Integers


def step_timeline(
    snapshot: Snapshot,
    step: int | None,
    ranks: Sequence[Snapshot] = (),
    *,
    with_critical_path: bool = False,
) -> object:
    """Times are whole nanoseconds from the start of the step. `ranks` are those of a job to show.

    It reaches from the first launch of the step's work to the end of the last, which on an
    accelerator can be several steps long.
    """
    if snapshot.timeline is None or not snapshot.steps:
        raise NotFoundError("This snapshot has no timeline.")
    shown = [_shown(snapshot, rank, with_critical_path) for rank in ranks or [snapshot]]
    replayed = _replayed_steps(snapshot, shown[0])
    step = _typical_step(snapshot, replayed) if step is None else step
    if step >= snapshot.profiled_steps:
        raise NotFoundError(
            f"There is no step {step}: the snapshot has {snapshot.profiled_steps} profiled steps."
        )
    name = snapshot.steps[step].name
    origin_us, wall_us = snapshot.steps[step].start_us or 0.0, snapshot.steps[step].wall_us or 0.0
    own_steps = [_step_at(each, origin_us + wall_us / 2) if ranks else step for each in shown]
    reaches = [(origin_us, origin_us + wall_us), *map(_reach, shown, own_steps)]
    first_us, last_us = min(us for us, _ in reaches), max(us for _, us in reaches)
    items: Numbering[DrawnItem] = Numbering()
    groups: list[object] = []
    event_count = 0
    for each, own in zip(shown, own_steps, strict=True):
        window = first_us - each.offset_us, last_us - each.offset_us
        waits, spans, *work = events_of(each.snapshot, window, each.critical_rows)
        begins_us = origin_us - each.offset_us
        event_count += sum(_count_within(part, begins_us, begins_us + wall_us) for part in work)
        lanes = list(_lanes([waits, spans, *work], items, begins_us, with_critical_path))
        groups += _groups(
            each, lanes, items.items(), _other_steps(each.snapshot, work[0].step, own)
        )
    return {
        "step": step,
        "title": "The whole profile" if name == WHOLE_PROFILE else step_title(name),
        "wall_ns": round(wall_us * 1000),
        "first_ns": round((first_us - origin_us) * 1000),
        "last_ns": round((last_us - origin_us) * 1000),
        "event_count": event_count,
        "ranks": [rank.rank for rank in ranks],
        "replayed_steps": replayed[:1] + replayed[-1:] if with_critical_path else None,
        "items": items.items(),
        "groups": groups,
    }


def _shown(job: Snapshot, rank: Snapshot, with_critical_path: bool) -> _Shown:
    rows = rank.deferred_path().events if with_critical_path else np.empty(0, np.int32)
    if rank is job or job.by_rank is None:
        return _Shown(rank, "", 0.0, rows)
    place = [each.rank for each in job.ranks].index(rank.rank or 0)
    title = f"Rank {rank.rank}" + (f" on {host}" if (host := job.ranks[place].host) else "")
    return _Shown(rank, title, job.by_rank.clock_offset_us[place], rows)


def _replayed_steps(snapshot: Snapshot, shown: _Shown) -> list[int]:
    """Of a long profile only the last steps are replayed, and only they have a critical path."""
    assert shown.snapshot.timeline is not None
    own = shown.snapshot.timeline.trace.step[shown.critical_rows]
    if not len(own):
        return []
    first, last = (shown.snapshot.steps[index] for index in (own.min(), own.max()))
    begins_us = (first.start_us or 0.0) + shown.offset_us
    ends_us = (last.start_us or 0.0) + (last.wall_us or 0.0) + shown.offset_us
    middles = ((step.start_us or 0.0) + (step.wall_us or 0.0) / 2 for step in snapshot.steps)
    return [index for index, us in enumerate(middles) if begins_us <= us <= ends_us]


def _typical_step(snapshot: Snapshot, replayed: Sequence[int]) -> int:
    """The steady one of median length. A host that runs ahead is done before the last steps are."""
    assert snapshot.timeline is not None
    steps, chosen = snapshot.steps, snapshot.steady_steps
    host_ends_us = host_bounds(snapshot.timeline.trace)[1][-1]
    with_host = [n for n, step in enumerate(steps) if (step.start_us or 0.0) < host_ends_us]
    for preferred in (replayed, with_host):
        chosen = sorted(set(chosen).intersection(preferred)) or chosen
    return sorted(chosen, key=lambda step: steps[step].wall_us or 0)[len(chosen) // 2]


def _step_at(shown: _Shown, moment_us: float) -> int:
    """A rank's own step at that time of the job, or -1."""
    for index, step in enumerate(shown.snapshot.steps):
        since_us = moment_us - shown.offset_us - (step.start_us or 0.0)
        if step.name != WHOLE_PROFILE and 0 <= since_us <= (step.wall_us or 0.0):
            return index
    return -1


def _reach(shown: _Shown, step: int) -> Window:
    """Of the step's own events, on the job's clock. The input pipeline works on past its end."""
    timeline = shown.snapshot.timeline
    assert timeline is not None
    rows = np.flatnonzero(timeline.trace.step == step)
    start = timeline.trace.start_us[rows] + shown.offset_us
    is_input = shown.snapshot.phases.among("input")[timeline.op[rows]]
    end = (start + timeline.trace.duration_us[rows])[~is_input]
    return float(start.min(initial=np.inf)), float(end.max(initial=-np.inf))


def _count_within(events: LaneEvents, from_us: float, to_us: float) -> int:
    ends_us = events.start_us + events.duration_us
    return int(np.count_nonzero((events.start_us < to_us) & (ends_us > from_us)))


def _other_steps(rank: Snapshot, steps: Integers, own: int) -> dict[str, str]:
    others = (index for index in np.flatnonzero(np.bincount(steps)).tolist() if index != own)
    return {str(index): step_in_a_sentence(rank.steps[index].name) for index in others}


def _nanoseconds(us: Times) -> Integers:
    return np.rint(us * 1000).astype(np.int64)


def _lanes(
    parts: Sequence[LaneEvents],
    items: Numbering[DrawnItem],
    origin_us: float,
    with_critical_path: bool,
) -> Iterator[_LaneRows]:
    """Each with its rows, in which no event hides another."""
    lanes: Numbering[Lane] = Numbering()
    columns = [
        (
            np.array(list(map(items, part.items)), np.int32)[part.item],
            np.array([lanes(_shortened(each)) for each in part.lanes], np.int32)[part.lane],
            _nanoseconds(part.start_us - origin_us),
            _nanoseconds(part.start_us + part.duration_us - origin_us),
            part.step,
            part.is_critical.view(np.uint8),
        )
        for part in parts
    ]
    item, lane, start, end, step, is_critical = map(np.concatenate, zip(*columns, strict=True))
    sent = {"start_ns": start, "duration_ns": end - start, "item": item, "step": step}
    sent |= {"is_critical": is_critical} if with_critical_path else {}
    order, known = np.lexsort((-end, start, lane)), lanes.items()
    for number, own in runs_of(lane[order]):
        depth = stack_rows(start[order[own]], end[order[own]])
        by_depth = np.argsort(depth, kind="stable")
        rows = (order[own][by_depth[run]] for _, run in runs_of(depth[by_depth]))
        yield known[number], [{key: column[row] for key, column in sent.items()} for row in rows]


def _shortened(lane: Lane) -> Lane:
    """The events of an op can name a device more fully than a leftover does."""
    return Lane(short_device(lane.device), lane.name)


def _groups(
    shown: _Shown,
    lanes: Sequence[_LaneRows],
    items: Sequence[DrawnItem],
    other_steps: dict[str, str],
) -> Iterator[object]:
    """One for a rank of a job, and else one for each device."""

    def place(pair: _LaneRows) -> tuple[Any, ...]:
        """Accelerators come before the host, and streams before the threads that feed them."""
        lane, rows = pair
        if lane.device == NO_DEVICE:
            return (0,)
        launches = items[rows[0]["item"][0]].kind == "launch"
        kind = 1 if is_accelerator(lane.device.rpartition("/")[2]) else 2
        return kind, _naturally(lane.device), launches, _naturally(lane.name)

    ordered = sorted(lanes, key=place)
    for name, members in groupby(ordered, lambda pair: shown.title or pair[0].device):
        yield {
            "name": name,
            "other_steps": other_steps,
            "lanes": [
                {"name": f"{lane.device * bool(shown.title)} {lane.name}".strip(), "rows": rows}
                for lane, rows in members
            ],
        }


def _naturally(text: str) -> list[tuple[int, str]]:
    """A sort key that puts "GPU:10" after "GPU:9"."""
    return [(len(word) * word.isdecimal(), word) for word in re.split(r"(\d+)", text)]
