"""A GPU's kernels and copies, and the host ops that only launch them."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from tb_opgraph.model.arrays import (
    Integers,
    Numbering,
    Times,
    distinct_rows,
    is_among,
    numbered,
    runs_of,
)
from tb_opgraph.model.labels import Labels
from tb_opgraph.model.runtime_calls import CallKind
from tb_opgraph.model.spans import Spans
from tb_opgraph.model.trace import Label, Lane, Trace
from tb_opgraph.readers.launches import link_launches
from tb_opgraph.readers.profiler.cuda_graphs import with_instructions
from tb_opgraph.readers.profiler.events import Events
from tb_opgraph.readers.profiler.labels import gpu_label, is_cluster
from tb_opgraph.readers.profiler.recording import PS_PER_US, Plane, Recording
from tb_opgraph.readers.waits import call_kind, link_waits, runtime_calls

_RUNTIME_CALL = re.compile(r"(cu(da)?|hip)[A-Z]\w*")


def read_gpu(
    plane: Plane, recording: Recording, host: Events, device: str, host_device: str
) -> Events:
    own, calls = plane.links["correlation_id"], recording.host.links["correlation_id"]
    correlation = np.zeros(len(plane.type), np.int64)
    correlation[own.rows] = own.values
    call, is_older = link_launches(
        correlation, plane.start, calls.values, recording.host.start[calls.rows]
    )
    api_call = np.append(calls.rows, -1)[call]
    known = np.flatnonzero(api_call >= 0)
    issued = np.where(is_older, -np.inf, plane.start)
    issued[known] = recording.host.start[api_call[known]]
    launcher = np.full(len(plane.type), -1)
    launcher[known] = _running_ops(host, recording.host.line[api_call[known]], issued[known])

    launched_by = np.append(host.label, -1)[launcher]
    types, event_type = with_instructions(plane, correlation, ~is_older, recording.programs)
    samples, group = distinct_rows(event_type, launched_by)
    label_of = cache(lambda row: gpu_label(types[row], recording.programs, device, host_device))
    pairs = zip(event_type[samples].tolist(), launched_by[samples].tolist(), strict=True)
    labels, numbers = numbered(
        label_of(row) if op < 0 else _inherited(label_of(row), host.labels[op]) for row, op in pairs
    )
    return Events(
        labels=Labels.of(labels),
        lanes=[Lane(device, name) for name in plane.lines],
        label=numbers[group],
        lane=plane.line,
        start=plane.start,
        duration=plane.duration,
        own=plane.duration,
        issued=issued,
        launcher=launcher,
        call=api_call,
    )


def _inherited(label: Label, op: Label) -> Label:
    """A kernel need not name its op, and does not say if that was eager or a dataset's."""
    # A copy of an eager op's input is not that op's work: the op may well run on the CPU.
    is_own = label.name == op.name or (label.kind == "kernel" and (op.eager or not label.type))
    if label.function or not is_own:
        return label
    return label._replace(name=op.name, type=op.type, eager=op.eager, in_dataset=op.in_dataset)


def _running_ops(host: Events, thread: Integers, moment: Times) -> Integers:
    """The host op that was running on each thread at each moment, or -1."""
    found = np.full(len(thread), -1)
    for lane, rows in runs_of(host.lane):
        asked = np.flatnonzero(thread == lane)
        if len(asked):
            order = np.argsort(host.start[rows], kind="stable") + rows.start
            # Looking only at the op that started last gives the innermost.
            latest = Spans(host.start[order], host.start[order] + host.duration[order], order)
            found[asked] = latest.item_at(moment[asked])
    return found


def mark_launches(host: Events, accelerators: Sequence[Events]) -> None:
    """The host event of an op that works on an accelerator only measures the launch."""

    def identity(label: Label) -> tuple[object, ...]:
        return label.name, label.type, label.function, label.eager, label.in_dataset

    first_device: dict[tuple[object, ...], int] = {}
    for index, work in enumerate(accelerators):
        for label in work.labels:
            first_device.setdefault(identity(label), index)
            # Some instructions of a program on an accelerator, such as loops, have no kernel.
            first_device.setdefault((label.function,), index)
    by_label = [
        first_device.get(identity(x), first_device.get((x.function,), -1) if x.kernel else -1)
        for x in host.labels
    ]
    target = np.array(by_label, np.int32)[host.label]
    clusters = np.flatnonzero(host.where(is_cluster))
    running = Spans.outermost(
        host.start[clusters], host.start[clusters] + host.duration[clusters], clusters
    )
    for index, work in enumerate(accelerators):
        if work.launcher is not None:
            launchers = work.launcher[work.launcher >= 0]
            target[launchers[target[launchers] >= 0]] = index
        # An instruction's kernel names the op that it works for, never the cluster.
        cluster = running.item_at(work.issued)
        target[cluster[cluster >= 0]] = index

    host.relabel(lambda label, at: label._replace(kind="launch") if at >= 0 else label, target)
    samples, group = distinct_rows(host.lane, target)
    lanes: Numbering[Lane] = Numbering()
    numbers = []
    for lane, index in zip(host.lane[samples].tolist(), target[samples].tolist(), strict=True):
        thread = host.lanes[lane]
        launches = Lane(accelerators[index].lanes[0].device, f"Launches from {thread.name}")
        numbers.append(lanes(launches if index >= 0 else thread))
    host.lanes, host.lane = lanes.items(), np.array(numbers, np.int32)[group]


def link_to_calls(trace: Trace, host: Plane, call: Integers, origin: float) -> None:
    """`call` has, for each event of the trace, the row of its launch in the host's plane."""
    # A launch can be named after its kernel.
    matches = (_RUNTIME_CALL.match(event.name) for event in host.types)
    names, name = numbered(match[0] if match else "a launch" for match in matches)
    kind = np.array(list(map(call_kind, names)), np.int8)[name][host.type]
    is_launch = np.zeros(len(host.type), np.bool_)
    is_launch[call[call >= 0]] = True
    kind[is_launch] = CallKind.LAUNCH
    is_call = np.array([each != "a launch" for each in names])[name][host.type]
    # A thread that launches nothing, such as one that polls for results, holds no step up.
    rows = np.flatnonzero(
        is_launch | (is_call & is_among(host.line, np.unique(host.line[is_launch])))
    )
    start, duration = (host.start[rows] - origin) / PS_PER_US, host.duration[rows] / PS_PER_US
    trace.launch = np.where(call >= 0, np.searchsorted(rows, call), -1).astype(np.int32)
    event = np.full(len(rows), -1)
    if trace.launcher is not None:
        event[trace.launch[call >= 0]] = trace.launcher[call >= 0]
    parts = [(name[host.type[rows]], kind[rows], start, duration, event)]
    # A result is copied out by another thread, while the one that asked for it is still waiting.
    is_kernel = Labels.of(trace.labels).where(lambda label: label.kind == "kernel")[trace.label]
    launches = np.unique(trace.launch[is_kernel & (call >= 0)])
    for title, sort, begin, end in _waits_of_framework(
        trace, start[launches], (start + duration)[launches]
    ):
        same = (np.full(len(begin), value) for value in (len(names), sort, -1))
        parts.append((next(same), next(same), begin, end - begin, next(same)))
        names.append(title)
    trace.calls = runtime_calls(names, *map(np.concatenate, zip(*parts, strict=True)))
    link_waits(trace)


def _waits_of_framework(
    trace: Trace, launch_start: Times, launch_end: Times
) -> Iterator[tuple[str, CallKind, Times, Times]]:
    """TensorFlow and JAX wait for the device without a call of the runtime that shows it."""
    starts, ends = np.append(np.sort(launch_start), np.inf), np.append(-np.inf, np.sort(launch_end))
    for each in trace.activities:
        begin, end = each.start_us, each.start_us + each.duration_us
        last = np.maximum(ends[np.searchsorted(ends, end, "right") - 1], begin)
        if each.kind == "running":
            yield each.name, CallKind.SYNC, last, end
        elif each.kind == "dispatch":
            yield (
                "",
                CallKind.DISPATCH,
                begin,
                np.minimum(starts[np.searchsorted(starts, begin)], end),
            )
            yield "", CallKind.DISPATCH, last[last > begin], end[last > begin]
            yield "", CallKind.PAUSE, end[:-1], np.maximum(begin[1:], end[:-1])
