"""A snapshot narrowed to some of its profiled steps."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from tb_opgraph.analysis.event_sums import (
    add_nested_kernels,
    find_sources,
    sum_timings,
    sum_transfers,
)
from tb_opgraph.model.deferred import Deferred
from tb_opgraph.model.device_names import may_be_same_device
from tb_opgraph.model.errors import NotFoundError
from tb_opgraph.model.snapshot import CriticalPath, Snapshot, Timeline, Timing, Transfer
from tb_opgraph.model.step_times import in_each_step, in_steps
from tb_opgraph.tables.derived import per_snapshot
from tb_opgraph.tables.roofline import utilization


def one_step(snapshot: Snapshot, index: int) -> Snapshot:
    """The same snapshot with only that step's figures. An op that did not run in it has 0."""
    if not 0 <= index < snapshot.profiled_steps:
        raise NotFoundError(
            f"There is no step {index}: the snapshot has {snapshot.profiled_steps} profiled steps."
        )
    narrowed = replace(
        _some_steps(snapshot, slice(index, index + 1)),
        steps=[replace(snapshot.steps[index], steady=True, loading_us=0.0)],
        step_us=snapshot.steps[index].wall_us,
        step_us_by_part=None,
        unprofiled_steps_us=(),
        deferred_graph=None,
        deferred_path=Deferred(CriticalPath),
    )
    narrowed.mfu = utilization(narrowed).mfu
    return narrowed


def after_warm_up(snapshot: Snapshot) -> Snapshot:
    """What is shown to people, so that work that is done once does not pass for a step's.

    Without its events, the calls and kernels of the later steps are not known, and it stays whole.
    """
    return _after_warm_up(snapshot) if _has_events(snapshot) and snapshot.warm_up else snapshot


@per_snapshot
def _after_warm_up(snapshot: Snapshot) -> Snapshot:
    return _some_steps(snapshot, slice(snapshot.warm_up, snapshot.profiled_steps))


def _has_events(snapshot: Snapshot) -> bool:
    """The timeline of several ranks is only the first one's."""
    return snapshot.timeline is not None and not snapshot.ranks


def _some_steps(snapshot: Snapshot, steps: slice) -> Snapshot:
    timeline, timings, copies = None, None, []
    if snapshot.timeline is not None and _has_events(snapshot):
        timeline = _narrow(snapshot.timeline, steps)
        profile = timeline.trace
        sources = find_sources(
            profile, timeline.op.__getitem__, timeline.op, timeline.is_launch.view("i1")
        )
        sources.is_launch = timeline.is_launch[sources.sample]
        add_nested_kernels(timings := sum_timings(profile, sources), snapshot.ops)
        copies = sum_transfers(sources, snapshot.ops)

    ops = list(snapshot.ops)
    for row, whole in enumerate(snapshot.ops):
        if whole.timing is not None:
            ops[row] = replace(whole, timing=_timing(whole.timing, steps, timings, row))
    parts = snapshot.parts_by_step
    narrowed = replace(
        snapshot,
        ops=ops,
        steps=snapshot.steps[steps],
        devices=[
            replace(each, step_busy_us=each.step_busy_us and each.step_busy_us[steps])
            for each in snapshot.devices
        ],
        timeline=timeline,
        parts_by_step=parts and {part: us[steps] for part, us in parts.items()},
    )
    copies_by_op: dict[str | None, list[Transfer]] = {}
    for copy in copies:
        copies_by_op.setdefault(copy.op, []).append(copy)
    narrowed.transfers = [
        _transfer(each, copies_by_op.get(each.op, ()), narrowed) for each in snapshot.transfers
    ]
    return narrowed


def _narrow(timeline: Timeline, steps: slice) -> Timeline:
    whole = timeline.trace
    rows = np.flatnonzero((whole.step >= steps.start) & (whole.step < steps.stop))
    profile = replace(
        whole,
        steps=whole.steps[steps],
        label=whole.label[rows],
        lane=whole.lane[rows],
        step=whole.step[rows] - steps.start,
        start_us=whole.start_us[rows],
        duration_us=whole.duration_us[rows],
        self_us=whole.self_us[rows],
        launcher=None,
        issued_us=None,
        calls=None,
        launch=None,
        waits_for=None,
    )
    return Timeline(profile, timeline.op[rows], timeline.is_launch[rows])


def _timing(whole: Timing, steps: slice, measured: dict[int, Timing] | None, row: int) -> Timing:
    if measured is not None and row in measured:
        return measured[row]
    own = in_steps(whole.by_step, steps)
    if measured is None:
        return Timing(None, None, float(in_each_step(own).sum()), own)
    return Timing(0, 0.0, 0.0, own, None if whole.launch_us is None else 0.0)


def _transfer(whole: Transfer, copies: Sequence[Transfer], step: Snapshot) -> Transfer:
    """A measured copy has figures of its own; any other transfer has those of its op."""
    for copy in copies:
        ends = (copy.source, whole.source), (copy.destination, whole.destination)
        if all(may_be_same_device(a or "", b or "") for a, b in ends):
            size = _bytes_in(whole, copy.count) if copy.total_bytes is None else copy.total_bytes
            return replace(whole, count=copy.count, total_bytes=size, total_us=copy.total_us)
    op = step.ops_by_name.get(whole.op or "")
    if op is None or op.timing is None or whole.count is None:
        return replace(whole, count=None, total_bytes=None, total_us=None)
    count, total_us = (0, 0.0) if copies else (op.timing.count, op.timing.total_us)
    return replace(whole, count=count, total_bytes=_bytes_in(whole, count), total_us=total_us)


def _bytes_in(whole: Transfer, count: int | None) -> int | None:
    if whole.total_bytes is None or not whole.count or count is None:
        return None
    return whole.total_bytes * count // whole.count
