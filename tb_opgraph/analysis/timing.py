"""Sums a profile's events into the timing of ops, the busy time of devices, and transfers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tb_opgraph.analysis.event_sums import Source, find_sources, sum_timings, sum_transfers
from tb_opgraph.model.columns import Integers, Mask, Numbering, uncovered
from tb_opgraph.model.device_names import host_of, is_accelerator, may_be_same_device, short_device
from tb_opgraph.model.profile import Indices, Profile
from tb_opgraph.model.snapshot import Device, Op, Timeline, Transfer


@dataclass(slots=True)
class Measured:
    """`replicas` must be appended to the ops: the timeline counts them in.

    A transfer here is a measured copy, and `op` holds its time. It is the same as a transfer known
    from the graph if `op` is that one's _Send or _Recv node: keep one, with the graph's tensor and
    these figures. All others stand side by side.
    """

    timeline: Timeline
    devices: list[Device]
    transfers: list[Transfer]
    # An op has one device. If it ran on more, each of the others has a copy, "<name>@<device>".
    replicas: list[Op]


def apply_timing(profile: Profile, ops: Sequence[Op], op_of_label: Indices) -> Measured:
    """Set `timing`, `device` and `peak_memory_bytes` of each op that a label belongs to."""
    sources, source = _placed_sources(profile, ops, op_of_label)
    replicas = _split_by_device(sources, ops)
    ops = [*ops, *replicas]
    timeline = Timeline.of(
        profile,
        op=np.array([each.op for each in sources], np.int32)[source],
        is_launch=np.array([each.is_launch for each in sources], np.bool_)[source],
    )
    for index, timing in sum_timings(profile, sources, source).items():
        ops[index].timing = timing
    _set_peak_memory(profile, ops, sources)
    devices = _devices(profile, sources, source, timeline.is_launch)
    return Measured(timeline, devices, _transfers(sources, ops), replicas)


def _placed_sources(
    profile: Profile, ops: Sequence[Op], op_of_label: Indices
) -> tuple[list[Source], Indices]:
    """A source for each label on each device, and each event's source."""
    lane_devices: Numbering[str] = Numbering()
    device = np.array([lane_devices(lane.device) for lane in profile.lanes], np.int32)[profile.lane]
    placed = list(dict.fromkeys(op.device for op in ops if op.device))
    names = [_fullest_name(name, placed) for name in lane_devices.items()]
    sources, samples, source = find_sources(profile, device)
    owners = op_of_label[profile.label[samples]].tolist()
    for each, op, measured in zip(sources, owners, device[samples].tolist(), strict=True):
        each.op, each.device = op, names[measured]
        # A host thread serves every device of its machine, so the graph's placement says more.
        if each.label.kind == "op" and not profile.places_host_ops and (known := ops[op].device):
            host = host_of(each.device)
            each.device = f"{host}/{known.rpartition('/')[2]}" if host else known
            each.is_launch = is_accelerator(known)
    return sources, source


def _fullest_name(measured: str, placed: Sequence[str]) -> str:
    """The graph's name for a device, so that one device does not appear under two names."""
    if host_of(measured):
        return measured
    same = [name for name in placed if may_be_same_device(name, measured)]
    if len(same) == 1:
        return max(same[0], measured, key=len)
    tasks = {name.rpartition("/")[0] for name in placed}
    return tasks.pop() + measured if len(tasks) == 1 and measured.count("/") == 1 else measured


def _split_by_device(sources: Sequence[Source], ops: Sequence[Op]) -> list[Op]:
    """Give each op its device, and move its events on other devices to replicas."""
    if len({source.device for source in sources}) == 1:
        for source in sources:
            ops[source.op].device = source.device
        return []
    rows: dict[tuple[int, str], int] = {}
    first_row: dict[int, int] = {}
    replicas: list[Op] = []
    taken: set[str] = set()
    for source in sorted(sources, key=lambda each: (each.is_launch, each.device)):
        op, key = ops[source.op], (source.op, source.device)
        if source.op not in first_row:
            rows[key] = first_row[source.op] = source.op
            op.device = source.device
        elif key not in rows and not source.is_launch:
            taken = taken or {each.name for each in ops}
            name = f"{op.name}@{short_device(source.device).replace('/', ' ')}"
            while name in taken:
                name += "'"
            taken.add(name)
            rows[key] = len(ops) + len(replicas)
            replicas.append(replace(op, name=name, device=source.device))
        source.op = rows.get(key, source.op)
    return replicas


def _set_peak_memory(profile: Profile, ops: Sequence[Op], sources: Sequence[Source]) -> None:
    for source in sources if profile.peak_memory_bytes else ():
        peak, op = profile.peak_memory_bytes.get(source.label_index), ops[source.op]
        if peak is not None:
            op.peak_memory_bytes = max(peak, op.peak_memory_bytes or 0)


def _devices(
    profile: Profile, sources: Sequence[Source], source: Indices, is_launch: Mask
) -> list[Device]:
    names = sorted({each.device for each in sources})
    numbers = {name: number for number, name in enumerate(names)}
    device: Integers = np.array([numbers[each.device] for each in sources], np.int32)[source]
    devices = []
    for number, name in enumerate(names):
        rows = np.flatnonzero((device == number) & ~is_launch)
        if not len(rows):
            devices.append(Device(name))
            continue
        rows = rows[np.argsort(profile.start_us[rows], kind="stable")]
        start = profile.start_us[rows]
        busy = uncovered(start, start + profile.duration_us[rows])
        per_step = np.bincount(profile.step[rows], busy, len(profile.steps))
        devices.append(Device(name, tuple(per_step.tolist())))
    return devices


def _transfers(sources: Sequence[Source], ops: Sequence[Op]) -> list[Transfer]:
    devices = list(dict.fromkeys(each.device for each in sources))

    def full_name(end: str | None) -> str | None:
        return end and _fullest_name(end, devices)

    return [
        replace(each, source=full_name(each.source), destination=full_name(each.destination))
        for each in sum_transfers(sources, ops)
    ]
