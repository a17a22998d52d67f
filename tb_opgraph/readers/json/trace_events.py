"""The events in a Chrome trace's JSON, a few MiB at a time: traces of gigabytes are common."""

import re
from collections.abc import Iterator
from typing import BinaryIO, Generic, TypeVar

import msgspec

from tb_opgraph.model.errors import LogError
from tb_opgraph.model.limits import MIB, TRACE_EVENTS, TRACE_SIZE
from tb_opgraph.readers.json.text import json_pieces, repaired

Event = TypeVar("Event")

_EVENTS_START = re.compile(rb'"traceEvents"\s*:\s*\[|\A\s*(\[)')
# A quote in a string is escaped, so this is in none. Unbounded space would be searched many times.
_BETWEEN_EVENTS = re.compile(
    rb'\}\s{0,99},\s{0,99}(?=\{\s{0,99}"(?:ph|name|cat|args|ts|dur|pid|tid|id|bp)"\s*:)',
)
_MAX_EVENT_BYTES = 64 * MIB
_MAX_DAMAGED_EVENTS = 100_000
# Most events are shorter than the first of these, and nearly all than the second.
_EVENT_BYTES = 1 << 12, 1 << 16


class _Events(msgspec.Struct, Generic[Event]):
    events: list[Event]


class TraceEvents(Generic[Event]):
    """Decodes each event into a struct that has only the fields that its reader needs."""

    def __init__(self, path: str, stream: BinaryIO, struct: type[Event]) -> None:
        self._path, self._stream = path, stream
        self._decoder = msgspec.json.Decoder(_Events[struct], strict=False)  # type: ignore[valid-type]
        # The text before and after the events.
        self.header = b""
        self.damaged_events = 0

    def batches(self) -> Iterator[list[Event]]:
        TRACE_SIZE.check(size := self._stream.seek(0, 2), self._path)
        self._stream.seek(0)
        count, is_counted = 0, False
        for batch in self._batches():
            TRACE_EVENTS.check(count := count + len(batch), self._path)
            if not is_counted and count * size > TRACE_EVENTS.value * self._stream.tell():
                self._count_ahead()
                is_counted = True
            yield batch

    def _count_ahead(self) -> None:
        """For a file that looks too long: counting its events is far quicker than reading them."""
        position, count, size = self._stream.tell(), 0, 0
        self._stream.seek(0)
        for piece in json_pieces(self._path, self._stream):
            TRACE_EVENTS.check(count := count + piece.count(b'"ph":'), self._path)
            TRACE_SIZE.check(size := size + len(piece), self._path)
        self._stream.seek(position)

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
        if (last := self._leniently(text, b"}" if start[1] else b"")) is None:
            raise LogError(f"{self._path}: the JSON is cut short, or not yet written in full")
        self.header += text
        yield last

    def _whole_events(self, text: bytes) -> list[Event]:
        if (events := self._leniently(text, b"]}")) is not None:
            return events
        events = []
        for each in _BETWEEN_EVENTS.split(text[:-1]):
            if (single := self._leniently(each, b"}]}")) is not None:
                events += single
            elif self.damaged_events < _MAX_DAMAGED_EVENTS:
                self.damaged_events += 1
            else:
                raise LogError(
                    f"{self._path}: the trace is damaged: too many events are unreadable"
                )
        return events

    def _leniently(self, events: bytes, closing: bytes) -> list[Event] | None:
        text = b"".join((b'{"events":[', events, closing))
        decoded = self._decoded(text)
        return self._decoded(repaired(text)) if decoded is None else decoded

    def _decoded(self, text: bytes) -> list[Event] | None:
        try:
            return self._decoder.decode(text).events
        except (msgspec.MsgspecError, RecursionError, UnicodeError):
            return None


def _last_cut(text: bytes) -> re.Match[bytes] | None:
    for length in (*_EVENT_BYTES, len(text)):
        if cuts := list(_BETWEEN_EVENTS.finditer(text, max(len(text) - length, 0))):
            return cuts[-1]
    return None
