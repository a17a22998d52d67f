"""The event table of a profile's hosts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tb_opgraph.model.arrays import distinct_rows
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.trace import Activity, Indices, Label, Step, Trace
from tb_opgraph.readers.profiler.activities import with_eager_calls
from tb_opgraph.readers.profiler.events import Events, NamedSpans, concatenate
from tb_opgraph.readers.profiler.findings import EMPTY_PROFILE, findings_of, no_steps
from tb_opgraph.readers.profiler.framework import framework_of
from tb_opgraph.readers.profiler.gpu import mark_launches, read_gpu
from tb_opgraph.readers.profiler.host import HostWork, read_host
from tb_opgraph.readers.profiler.recording import HOST_DEVICE, PS_PER_US, Recording
from tb_opgraph.readers.profiler.steps import HostSteps, find_steps, step_at
from tb_opgraph.readers.profiler.tpu import read_tpus


def profile_of(recordings: list[Recording]) -> Trace:
    """Empties `recordings`, so that each one's memory is freed as soon as it is read."""
    several = len(recordings) > 1
    framework = framework_of(recordings[0])
    parts: list[Events] = []
    host_steps: list[HostSteps] = []
    findings: list[Finding] = []
    activities: list[Activity] = []
    allocations, programs = [], []
    while recordings:
        recording = recordings.pop(0)
        prefix = f"{recording.host_name if several else ''}/device:"
        host, events = _read_recording(recording, prefix)
        programs += recording.programs.used()
        allocations += [partial(read, prefix) for read in recording.allocations]
        if len(events.label):
            if events.launcher is not None:
                events.launcher[events.launcher >= 0] += sum(len(part.label) for part in parts)
            parts.append(events)
            host_steps.append(find_steps(events, host.calls, host.markers, host.interruptions))
            name = recording.host_name if several else ""
            own = with_eager_calls(host.activities, len(host_steps[-1].start))
            activities += [replace(each, host=name) for each in own]
            findings += findings_of(recording, host, events, host_steps[-1], framework)
        del recording, host
    if not parts:
        findings.append(EMPTY_PROFILE)
    elif all(steps.source == "none" for steps in host_steps):
        findings.append(no_steps(framework))
    events = concatenate(parts or [events])
    origin = min([events.start.min(initial=np.inf), *(steps.start[0] for steps in host_steps)])
    merged_steps, step = _merge_steps(host_steps, parts, origin)
    samples, lane = distinct_rows(events.lane)
    return Trace(
        labels=events.labels,
        lanes=[events.lanes[index] for index in events.lane[samples].tolist()],
        steps=merged_steps,
        label=events.label,
        lane=lane,
        step=step,
        start_us=(events.start - origin) / PS_PER_US,
        duration_us=events.duration / PS_PER_US,
        self_us=events.own / PS_PER_US,
        findings=list(dict.fromkeys(findings)),
        launcher=None if events.launcher is None else events.launcher.astype(np.int32),
        framework=framework,
        programs=programs,
        activities=[replace(a, start_us=a.start_us - origin / PS_PER_US) for a in activities],
        allocations=lambda: [each for read in allocations for each in read(origin)],
    )


def _read_recording(recording: Recording, prefix: str) -> tuple[HostWork, Events]:
    host_device = prefix + HOST_DEVICE
    host = read_host(recording.host, recording.programs, host_device)
    busy = [plane for plane in recording.accelerators if len(plane.type)]
    tpus = read_tpus([plane for plane in busy if plane.device.startswith("TPU")], recording, prefix)
    accelerators = tpus.cores + [
        read_gpu(plane, recording, host.events, prefix + plane.device, host_device)
        for plane in busy
        if plane.device.startswith("GPU")
    ]
    parts = [host.events, *accelerators]
    for part in parts:
        _name_functions(part, host.calls)
    if accelerators:
        mark_launches(host.events, accelerators)
    if tpus.markers:
        # The host can be many steps ahead, so its calls say nothing about these.
        host.markers, host.calls = tpus.markers, NamedSpans(host.calls.spans.take(np.arange(0)), [])
    return host, concatenate(parts)


def _name_functions(events: Events, calls: NamedSpans) -> None:
    def name(label: Label, call: int) -> Label:
        function = calls.names[call] if call >= 0 else ""
        # JAX does not wait for a program, so its module says more than the call that is running.
        keeps_module = label.function and not function.startswith("__")
        if label.in_dataset or keeps_module or not function:
            return label
        return label._replace(function=function)

    events.relabel(name, calls.spans.item_at(events.issued))


def _merge_steps(
    hosts: Sequence[HostSteps], parts: Sequence[Events], origin: float
) -> tuple[list[Step], Indices]:
    """Hosts' steps are the same if their markers have the same number, else by their order."""
    leading = [host for host in hosts if host.source != "none"] or hosts[:1]
    by_number = all(number for host in leading for number in host.numbers)
    indices: dict[tuple[str, int], int] = {}
    steps: list[Step] = []
    merged: dict[HostSteps, Indices] = {}
    for host in leading:
        seen: Counter[str] = Counter()
        numbers = []
        for order, number in enumerate(host.numbers):
            key = (number, seen[number]) if by_number else ("", order)
            seen[number] += 1
            start = float(host.start[order] - origin) / PS_PER_US
            wall = float(host.end[order] - host.start[order]) / PS_PER_US
            index = indices.setdefault(key, len(steps))
            if index == len(steps):
                steps.append(Step(_step_name(host, order, seen[number]), start, wall))
            elif wall > (steps[index].wall_us or 0.0):
                steps[index] = replace(steps[index], wall_us=wall)
            numbers.append(index)
        merged[host] = np.array(numbers, np.int32)
    columns = [np.empty(0, np.int32)]
    for host, events in zip(hosts, parts, strict=True):
        if host in merged:
            columns.append(merged[host][host.of_event])
        else:
            # A parameter server has no steps of its own, and is profiled while the workers are.
            columns.append(merged[leading[0]][step_at(leading[0].issued, events.issued)])
    return steps, np.concatenate(columns)


def _step_name(steps: HostSteps, order: int, occurrence: int) -> str:
    if steps.source == "none":
        return "whole profile"
    if not steps.numbers[order]:
        return f"step {order + 1}"
    # Keras counts from 0 again in each epoch.
    repeat = f" ({occurrence})" if occurrence > 1 else ""
    # The marker that a capture writes has a name of its own, which tells a user nothing.
    return f"{steps.title.removeprefix('opgraph_')} {steps.numbers[order]}{repeat}"
