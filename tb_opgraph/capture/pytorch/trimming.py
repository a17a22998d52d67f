"""Cuts a trace down to the timed steps, and to what holds none of the user's data."""

import gzip
import re
import socket
from bisect import bisect
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType, field

from tb_opgraph.capture.protocol import Ending
from tb_opgraph.capture.pytorch.recorded import landmarks
from tb_opgraph.model.capture import STEP_SPAN
from tb_opgraph.readers.json.text import repaired
from tb_opgraph.readers.pytorch.roles import Role, role_of

# Of an op's arguments all others are dropped. `Concrete Inputs` are the values of its numbers.
_OP_ARGS = frozenset(
    {
        "Sequence number", "Fwd thread id", "External id", "Input Dims", "Input type",
        "Bytes", "Addr", "Total Allocated", "Total Reserved", "Device Type", "Device Id",
        "Collective name", "In msg nelems", "Out msg nelems", "In split size", "Out split size",
        "dtype", "Group size", "Process Group Name", "Process Group Ranks", "Rank", "Src Rank",
        "Dst Rank", "Global rank start", "Global rank stride", "Seq", "Comms Id",
        "Is asynchronized op",
    }
)  # fmt: skip
_CONVOLUTION_ARGS = _OP_ARGS | {"Concrete Inputs"}
# The one argument of a kernel or of a runtime's call that holds the user's text.
_GROUP_DESCRIPTION = "Process Group Description"
_HOST_CATEGORIES = ("cpu_op", "user_annotation")
_DEVICE_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset", "mtia_ccp_events")
_RUNTIME_CATEGORIES = ("_runtime", "_driver")
# What a synchronization waited for, and CUPTI's own work, such as loading a kernel's module.
_WAIT_CATEGORIES = ("cuda_sync", "overhead")
# PyTorch prints the name of a `record_function` as it is, with any quotes and line breaks.
_SPAN_NAME = re.compile(rb'(user_annotation",\s*"name": ")(.*?)(",\s*"pid")', re.DOTALL)
_NOT_PLAIN = re.compile(rb"[^\w #.:()/-]")
_TICK_US = 0.001
_SET_ASIDE = (Role.CALLBACK, Role.COMPILE)
_FETCHING = (Role.FETCH, Role.LOADER)


class _Entry(msgspec.Struct, omit_defaults=True, gc=False):
    ph: str
    cat: str = ""
    name: str = ""
    pid: int | str | UnsetType = UNSET
    tid: int | str | UnsetType = UNSET
    ts: float = -1
    dur: float = -1
    args: dict[str, Any] = {}


class _KinetoTrace(msgspec.Struct, omit_defaults=True):
    version: int = field(name="schemaVersion")
    devices: Any = field(default=UNSET, name="deviceProperties")
    distributed: Any = field(default=UNSET, name="distributedInfo")
    host: str = field(default="", name="host_name")
    base_time: Any = field(default=UNSET, name="baseTimeNanoseconds")
    events: list[_Entry] = field(default_factory=list, name="traceEvents")


class _Stretches:
    """Stretches of time, of which only the outermost count."""

    def __init__(self, spans: Iterable[_Entry]) -> None:
        self.spans: list[_Entry] = []
        for span in sorted(spans, key=lambda each: each.ts):
            if not self.spans or span.ts >= self.spans[-1].ts + self.spans[-1].dur:
                self.spans.append(span)
        self._starts = [span.ts for span in self.spans]

    def around(self, event: _Entry) -> int | None:
        index = bisect(self._starts, event.ts) - 1
        return (
            index
            if index >= 0 and event.ts <= self._starts[index] + self.spans[index].dur
            else None
        )


class TrimmedTrace:
    suffix = ".pt.trace.json.gz"

    def __init__(
        self,
        text: bytes,
        endings: Sequence[Ending],
        distributed: dict[str, Any] | None,
        was_buffer_full: bool = False,
    ) -> None:
        trace = _decoded(_SPAN_NAME.sub(_plain_name, text))
        host = [(event, _role(event)) for event in trace.events if event.cat in _HOST_CATEGORIES]
        steps = _Stretches(event for event, _ in host if event.name.startswith(STEP_SPAN))
        aside = _Stretches(event for event, role in host if role in _SET_ASIDE)
        fetches = _Stretches(event for event, role in host if role in _FETCHING)
        by_step: list[list[tuple[_Entry, Role]]] = [[] for _ in steps.spans]
        for event, role in host:
            is_ours = role < Role.STEP or event.name.startswith(STEP_SPAN)
            is_aside = role not in _SET_ASIDE and aside.around(event) is not None
            if is_ours and not is_aside and (step := steps.around(event)) is not None:
                # `watch` ends a step inside the span of its update.
                end = steps.spans[step].ts + steps.spans[step].dur
                if role == Role.UPDATE and event.ts + event.dur > end:
                    event.dur = round(end - event.ts - _TICK_US, 3)
                by_step[step].append((event, role))
        marks = [
            landmarks((event.name, role) for event, role in own if fetches.around(event) is None)
            for own in by_step
        ]
        whole = [each for each, how in zip(marks, endings, strict=True) if how in ("whole", "last")]
        kept = [i for i, how in enumerate(endings) if how != "cancelled" and marks[i] in whole]
        self.is_cut_short = was_buffer_full
        if was_buffer_full:
            calls = (each.ts for each in trace.events if each.cat.endswith(_RUNTIME_CATEGORIES))
            last = max(calls, default=0)
            kept = [i for i in kept if steps.spans[i].ts + steps.spans[i].dur <= last]
        self.landmarks = [marks[index] for index in kept]
        self.step_count = len(kept)
        self.do_steps_vary = any(each != self.landmarks[0] for each in self.landmarks)

        windows = _Stretches(steps.spans[index] for index in kept)
        events = [event for index in kept for event, _ in by_step[index]]
        events += _memory(trace.events, windows)
        for event in events:
            names = _CONVOLUTION_ARGS if "convolution" in event.name else _OP_ARGS
            event.args = {name: value for name, value in event.args.items() if name in names}
        device_work = _device_work(trace.events, windows, aside)
        for event in device_work:
            event.args.pop(_GROUP_DESCRIPTION, None)
        self.has_kernels = any(event.cat in _DEVICE_CATEGORIES for event in device_work)
        trace.events, trace.distributed = events + device_work, distributed or UNSET
        trace.host = trace.host or socket.gethostname()
        self._data = gzip.compress(msgspec.json.encode(trace), compresslevel=3)

    def serialize(self) -> bytes:
        return self._data


def _decoded(text: bytes) -> _KinetoTrace:
    """Kineto writes invalid JSON for some of a GPU's events."""
    try:
        return msgspec.json.decode(text, type=_KinetoTrace)
    except msgspec.DecodeError:
        return msgspec.json.decode(repaired(text), type=_KinetoTrace)


def _plain_name(span: re.Match[bytes]) -> bytes:
    return span[1] + _NOT_PLAIN.sub(b"_", span[2]) + span[3]


def _role(event: _Entry) -> Role:
    is_annotation, is_numbered = event.cat == "user_annotation", "Sequence number" in event.args
    role = role_of(event.name, is_annotation=is_annotation, is_numbered=is_numbered)
    return Role.NODE if role == Role.OP and event.args.get("Fwd thread id") else role


def _device_work(events: Sequence[_Entry], steps: _Stretches, aside: _Stretches) -> list[_Entry]:
    """A kernel stays with its launch, wherever it ran."""
    launches = [each for each in events if each.cat.endswith(_RUNTIME_CATEGORIES)]
    kept = [e for e in launches if steps.around(e) is not None and aside.around(e) is None]
    wanted, known = ({each.args.get("correlation") for each in some} for some in (kept, launches))
    return kept + [
        each
        for each in events
        if each.cat in _DEVICE_CATEGORIES + _WAIT_CATEGORIES
        and (
            each.args.get("correlation", -1) in wanted
            or (each.args.get("correlation", -1) not in known and steps.around(each) is not None)
        )
    ]


def _memory(events: Sequence[_Entry], steps: _Stretches) -> list[_Entry]:
    """A block that was allocated between the steps is left out, and so is its release."""
    kept = []
    left_out: set[tuple[Any, Any]] = set()
    for event in sorted((each for each in events if each.name == "[memory]"), key=lambda e: e.ts):
        block = event.args.get("Device Id"), event.args.get("Addr")
        if block in left_out:
            left_out.remove(block)
        elif event.args.get("Bytes", 0) > 0 and steps.around(event) is None:
            left_out.add(block)
        else:
            kept.append(event)
    return kept
