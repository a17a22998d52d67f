"""The events in a trace's JSON, a few MiB at a time: traces of gigabytes are common."""

import re
from collections.abc import Iterator
from typing import BinaryIO

import msgspec
from msgspec import Raw, field

from tb_opgraph.model.errors import LimitError, LogError
from tb_opgraph.model.limits import MIB, TRACE_EVENTS, TRACE_SIZE
from tb_opgraph.readers.json_text import json_pieces

_RECORD_LESS = (
    "Or record less: a few steps, as with schedule=torch.profiler.schedule(wait=1, warmup=1, "
    "active=3, repeat=1), and without with_stack=True."
)
_EVENTS_START = re.compile(rb'"traceEvents"\s*:\s*\[|\A\s*(\[)')
# A quote in a string is escaped, so this is in none.
_BETWEEN_EVENTS = re.compile(
    rb'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|args|ts|dur|pid|tid|id|bp)"\s*:)',
)
_MAX_EVENT_BYTES = 64 * MIB
_USUAL_EVENT_BYTES = 1 << 16
# Values that the profiler wrote without quotes, or not at all.
_BARE_VALUE = re.compile(rb'":\s*(?:(?:N/A|-?(?i:inf(?:inity)?|nan)|null)\s*)?(?=[,}])')
_LAST_COMMA = re.compile(rb",\s*(?=[}\]])")
_CONTROL_TO_SPACE = bytes(max(byte, ord(" ")) for byte in range(256))


class Args(msgspec.Struct, gc=False):
    """Numbers are floats, so that none can overflow a column."""

    sequence: float = field(default=-1, name="Sequence number")
    forward_thread: float = field(default=0, name="Fwd thread id")
    shapes: Raw = field(default=Raw(), name="Input Dims")
    types: Raw = field(default=Raw(), name="Input type")
    values: Raw = field(default=Raw(), name="Concrete Inputs")
    # An op's own number; for a kernel, that of the op that launched it.
    external: float = field(default=-1, name="External id")
    external_2021: float = field(default=-1, name="external id")
    # A kernel shares it with the runtime's call that launched it.
    correlation: float = -1
    device: float = -1
    copied: float = field(default=-1, name="bytes")
    allocated: float = field(default=0, name="Bytes")
    address: float = field(default=-1, name="Addr")
    total_allocated: float = field(default=-1, name="Total Allocated")
    memory_type: float = field(default=0, name="Device Type")
    memory_device: float = field(default=-1, name="Device Id")


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0
    dur: float = 0
    args: Args = field(default_factory=Args)


class _Events(msgspec.Struct):
    events: list[Event]


_DECODER = msgspec.json.Decoder(_Events, strict=False)


class TraceJson:
    def __init__(self, path: str, stream: BinaryIO) -> None:
        self._path, self._stream = path, stream
        # The text before and after the events.
        self.header = b""
        self.damaged_events = 0

    def batches(self) -> Iterator[list[Event]]:
        try:
            TRACE_SIZE.check(self._stream.seek(0, 2), self._path)
            self._stream.seek(0)
            count = 0
            for batch in self._batches():
                TRACE_EVENTS.check(count := count + len(batch) + self.damaged_events, self._path)
                yield batch
        except LimitError as error:
            raise LimitError(f"{error} {_RECORD_LESS}") from None

    def _batches(self) -> Iterator[list[Event]]:
        text, size, start = b"", 0, None
        for piece in json_pieces(self._path, self._stream):
            TRACE_SIZE.check(size := size + len(piece), self._path)
            text += piece
            if start is None and (start := _EVENTS_START.search(text)):
                self.header, text = text[: start.start()], text[start.end() :]
            if start and (cut := _last_cut(text)):
                yield self._whole_events(text[: cut.start() + 1])
                text = text[cut.end() :]
            if len(text) > _MAX_EVENT_BYTES:
                raise LogError(f"{self._path}: the trace is damaged: an event does not end")
        if start is None:
            raise LogError(f"{self._path}: not a trace, or cut short: it has no list of events")
        # Kernels come last, so what is left of a trace that was cut would give wrong figures.
        if (last := _leniently(text, b"}" if start[1] else b"")) is None:
            raise LogError(f"{self._path}: the JSON is cut short, or not yet written in full")
        self.header += text
        yield last

    def _whole_events(self, text: bytes) -> list[Event]:
        if (events := _leniently(text, b"]}")) is not None:
            return events
        singles = [_leniently(each, b"}]}") for each in _BETWEEN_EVENTS.split(text[:-1])]
        self.damaged_events += singles.count(None)
        return [event for each in singles for event in each or ()]


def _last_cut(text: bytes) -> re.Match[bytes] | None:
    for start in (max(len(text) - _USUAL_EVENT_BYTES, 0), 0):
        if cuts := list(_BETWEEN_EVENTS.finditer(text, start)):
            return cuts[-1]
    return None


def _leniently(events: bytes, closing: bytes) -> list[Event] | None:
    text = b"".join((b'{"events":[', events, closing))
    decoded = _decoded(text)
    return _decoded(_repaired(text)) if decoded is None else decoded


def _decoded(text: bytes) -> list[Event] | None:
    try:
        return _DECODER.decode(text).events
    except (msgspec.MsgspecError, RecursionError, UnicodeError):
        return None


def _repaired(text: bytes) -> bytes:
    """The profiler prints its JSON by hand: Windows paths as they are, and `inf` for a rate."""
    text = text.replace(b"\\\\", b"/").replace(b'\\"', b"'").replace(b"\\", b"/")
    return _LAST_COMMA.sub(b"", _BARE_VALUE.sub(b'":0', text.translate(_CONTROL_TO_SPACE)))
