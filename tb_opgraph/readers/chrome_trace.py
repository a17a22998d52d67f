"""Chrome trace JSON: TensorFlow 2's `trace.json.gz`, and TensorFlow 1's timelines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tb_opgraph.model.arrays import Numbering
from tb_opgraph.model.errors import LogError, UnsupportedError
from tb_opgraph.readers.json_text import json_head, parse_json
from tb_opgraph.readers.merged_timeline import split_merged
from tb_opgraph.readers.profiler import trace
from tb_opgraph.readers.profiler.trace import EventType, Need, Plane, PlaneBuilder, Trace
from tb_opgraph.readers.step_stats import NodeRun, split_op

_TRACE_START = re.compile(rb'"traceEvents"\s*:\s*\[|\A\[\s*\{.*?"ph"\s*:\s*"', re.DOTALL)
_TIMELINE_SUFFIX = " Compute"
# Beyond this a number is damage, and sums of it would overflow.
_MAX_US = 1e18


class _Slice(NamedTuple):
    """An event with a duration."""

    name: str
    start_us: float
    duration_us: float
    args: dict[str, Any]


@dataclass(slots=True)
class _Thread:
    process: str
    name: str
    slices: list[_Slice]


@dataclass(frozen=True, slots=True)
class Tf1Timeline:
    steps: Sequence[Sequence[NodeRun]]


def looks_like_trace(head: bytes) -> bool:
    start = json_head(head)
    return start[:1] in (b"{", b"[") and bool(_TRACE_START.search(start))


def read_chrome_trace(path: str, data: bytes, host_name: str) -> Trace | Tf1Timeline:
    document = parse_json(path, data)
    events = document.get("traceEvents") if isinstance(document, dict) else document
    if not isinstance(events, list):
        raise LogError(f"{path}: not a trace: it has no list of trace events")
    events = [event for event in events if isinstance(event, dict)]
    threads = _threads(path, events)
    if any(thread.process.endswith(_TIMELINE_SUFFIX) for thread in threads):
        return Tf1Timeline(split_merged(list(_node_runs(threads))))
    if threads and not any(trace.device_of_plane(thread.process) for thread in threads):
        raise UnsupportedError(
            f"{path} is a Chrome trace that neither TensorFlow, JAX nor PyTorch wrote, and is not "
            "read. Open it in Perfetto."
        )
    return _trace(threads, host_name)


def _threads(path: str, events: list[dict[str, Any]]) -> list[_Thread]:
    processes: dict[str, str] = {}
    names: dict[tuple[str, str], str] = {}
    slices: dict[tuple[str, str], list[_Slice]] = {}
    begun: dict[tuple[str, str], list[_Slice]] = {}
    for event in events:
        phase, name, args = event.get("ph"), event.get("name"), event.get("args")
        if phase not in ("M", "X", "B", "E"):
            continue
        args = args if isinstance(args, dict) else {}
        pid = str(event.get("pid"))
        tid = str(event.get("tid", 0))
        if phase == "M":
            if name == "process_name":
                processes[pid] = str(args.get("name"))
            elif name == "thread_name":
                names[pid, tid] = str(args.get("name"))
            continue
        start, duration = _time(path, event.get("ts")), _time(path, event.get("dur", 0))
        found = _Slice(str(name), start, max(duration, 0.0), args)
        if phase == "B":
            begun.setdefault((pid, tid), []).append(found)
            continue
        if phase == "E":
            if not begun.get((pid, tid)):
                continue
            found = begun[pid, tid].pop()
            found = found._replace(duration_us=max(start - found.start_us, 0.0))
        slices.setdefault((pid, tid), []).append(found)
    return [
        _Thread(processes.get(pid, ""), names.get((pid, tid), tid), found)
        for (pid, tid), found in slices.items()
    ]


def _time(path: str, value: Any) -> float:
    try:
        if abs(number := float(value)) < _MAX_US:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise LogError(f"{path}: the trace is damaged: an event has {str(value)[:40]!r} for a time")


def _node_runs(threads: Sequence[_Thread]) -> Iterator[NodeRun]:
    """In a timeline an event is named after the op's type, and the op is among its arguments."""
    for thread in threads:
        if thread.process.endswith(_TIMELINE_SUFFIX):
            source = thread.process.removesuffix(_TIMELINE_SUFFIX)
            for name, start, duration, args in thread.slices:
                op = split_op(str(args.get("name", name)))[0]
                op_type = str(args.get("op", name)).partition("#")[0]
                op_type = "" if op_type == "unknown" else op_type
                yield NodeRun(source, thread.name, op, op_type, start, duration)


def _trace(threads: Sequence[_Thread], host_name: str) -> Trace:
    by_device: dict[str, list[_Thread]] = {trace.HOST_DEVICE: []}
    for thread in threads:
        device = trace.device_of_plane(thread.process)
        if device and trace.is_measured_line(device, thread.name):
            by_device.setdefault(device, []).append(thread)
    origin = min((each.start_us for thread in threads for each in thread.slices), default=0.0)
    planes = [_plane(device, lines, origin) for device, lines in by_device.items()]
    return Trace(host_name, planes[0], planes[1:])


def _full_name(event: _Slice) -> str:
    """Since TensorFlow 2.3 an op is shown by its type, with "name:Type" as its long name."""
    return str(event.args.get("long_name", event.name))


def _plane(device: str, threads: Sequence[_Thread], origin: float) -> Plane:
    builder = PlaneBuilder(device)
    names = list({_full_name(event) for thread in threads for event in thread.slices})
    bare_names = [trace.split_encoded_stats(name)[0] for name in names]
    needs = dict(zip(names, trace.needs_of(device, bare_names), strict=True))
    types: Numbering[tuple[str, tuple[tuple[str, str], ...]]] = Numbering()
    for thread in threads:
        kept = [event for event in thread.slices if needs[_full_name(event)] != Need.NOTHING]
        builder.add_line(thread.name)
        for stat in trace.LINKING_STATS:
            links = [(row, _link(e.args[stat])) for row, e in enumerate(kept) if stat in e.args]
            builder.add_links(stat, *np.array(links, np.int64).reshape(-1, 2).T)
        builder.add_events(
            np.array([types((_full_name(e), _describing_stats(e))) for e in kept], np.int32),
            np.rint(np.array([event.start_us - origin for event in kept]) * trace.PS_PER_US),
            np.rint(np.array([event.duration_us for event in kept]) * trace.PS_PER_US),
        )
    for encoded, stats in types.items():
        name, encoded_stats = trace.split_encoded_stats(encoded)
        builder.add_types([EventType(name, encoded_stats | dict(stats))])
    return builder.build()


def _describing_stats(event: _Slice) -> tuple[tuple[str, str], ...]:
    return tuple((k, str(v)) for k, v in event.args.items() if k in trace.DESCRIBING_STATS)


def _link(value: Any) -> int:
    """As a signed 64-bit number; -1, which links nothing, if it is no number."""
    try:
        return (int(value) + (1 << 63)) % (1 << 64) - (1 << 63)
    except (TypeError, ValueError, OverflowError):
        return -1
