"""The events of one XLine as columns: by NumPy or, if anything is unusual, by protobuf."""

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from msgspec import Struct

from tb_opgraph.model.arrays import Integers, Numbering, is_among, numbered
from tb_opgraph.readers.profiler.recording import Need
from tb_opgraph.readers.wire import Chunk, Numbers, UnusualEncodingError, field_at
from tb_opgraph.readers.xplane.schema import XLine

# Small enough for every temporary array to stay in the processor's cache.
CHUNK_BYTES = 1 << 20
_MAX_PRUNING_ROUNDS = 16
_EVENT_TAG = _STAT_TAG = 0x22
_ID_TAG, _OFFSET_TAG, _DURATION_TAG = 0x08, 0x10, 0x18
_DOUBLE_TAG, _UINT_TAG, _INT_TAG, _TEXT_TAG, _BYTES_TAG, _REF_TAG = 17, 24, 32, 42, 50, 56


class Form(IntEnum):
    """What a stat's value is: the number itself, the id of a stat name, or a place in `texts`."""

    NUMBER = 0
    REFERENCE = 1
    TEXT = 2


class Wanted(Struct, frozen=True, dict=True):
    """What to decode."""

    # The `Need` of each event metadata id.
    need: Callable[[Numbers], Integers]
    stat_ids: Sequence[int]


class Batch(Struct, frozen=True, dict=True):
    metadata_id: Numbers
    offset_ps: Numbers
    duration_ps: Numbers
    # One column per stat, with four rows: its event, its id, its `Form` and its value.
    stats: Numbers
    texts: Sequence[bytes]


def decode_line(data: memoryview, selection: Wanted) -> tuple[Any, list[Batch]]:
    """The XLine, for its name and its start, and its events."""
    try:
        return line_header(data), list(decode_quickly(data, selection))
    except UnusualEncodingError:
        line = XLine.FromString(bytes(data))
        return line, [decode_with_protobuf(line, selection)]


def line_header(data: memoryview) -> Any:
    """The XLine's name and start, which precede its events."""
    try:
        header = XLine.FromString(bytes(data[: _first_event(data)]))
    except UnusualEncodingError:
        return XLine.FromString(bytes(data))
    return header


def decode_quickly(data: memoryview, selection: Wanted) -> Iterator[Batch]:
    """Raises UnusualEncodingError unless the line is laid out as the profiler writes it."""
    position = _first_event(data)
    while position < len(data) and data[position] == _EVENT_TAG:
        chunk = Chunk(data[position : position + CHUNK_BYTES])
        ids, after_id, end = _events_in(chunk)
        position += int(end[-1])
        yield _decode_events(chunk, ids, after_id, end, selection)
    rest = XLine.FromString(bytes(data[position:]))
    if rest.events or rest.name or rest.timestamp_ns:
        raise UnusualEncodingError


def decode_with_protobuf(line: Any, selection: Wanted) -> Batch:
    events = line.events
    needs = selection.need(np.array([event.metadata_id for event in events], np.int64))
    stat_ids = set(selection.stat_ids)
    rows: list[tuple[int, int, int]] = []
    stats, texts = [], Numbering[bytes]()
    for event, need in zip(events, needs.tolist(), strict=True):
        # An event with `num_occurrences` is a sum, with no place in time.
        if need == Need.NOTHING or event.HasField("num_occurrences"):
            continue
        for stat in event.stats if need == Need.STATS else ():
            if stat.metadata_id in stat_ids and (value := stat_value(stat, texts)):
                stats.append((len(rows), stat.metadata_id, *value))
        rows.append((event.metadata_id, event.offset_ps, event.duration_ps))
    ids, offsets, durations = np.array(rows, np.int64).reshape(-1, 3).T
    return Batch(ids, offsets, durations, np.array(stats, np.int64).reshape(-1, 4).T, texts.items())


def stat_value(stat: Any, texts: Numbering[bytes]) -> tuple[Form, int] | None:
    match stat.WhichOneof("choice"):
        case "int64_value" | "uint64_value" as field:
            return Form.NUMBER, getattr(stat, field)
        case "ref_value":
            return Form.REFERENCE, stat.ref_value
        case "str_value":
            return Form.TEXT, texts(stat.str_value)
    return None


def _first_event(data: memoryview) -> int:
    position = 0
    while position < len(data) and data[position] != _EVENT_TAG:
        position = field_at(data, position)[2]
    return position


def _events_in(chunk: Chunk) -> tuple[Numbers, Numbers, Numbers]:
    """Of each whole event: its id, the position after that, and its end.

    The first event is at the chunk's very start, and each one's size leads to the next, which is a
    sequential walk. Instead, every byte that looks like the start of an event is a candidate, and
    those to which no other one leads are dropped until the rest form one unbroken chain.
    """
    data = chunk.bytes
    # The second field tells an event from a stat. Before it is an id of one to three bytes.
    is_second = data == _OFFSET_TAG
    is_start = is_second[2:-2] | is_second[3:-1]
    is_start |= is_second[4:]
    is_start &= data[:-4] == _ID_TAG
    start = np.flatnonzero(is_start)
    ids, after_id = chunk.varints(start + 1)
    # In front of it are its tag, and a size of one or two bytes.
    last, before = data[start - 1], data[start - 2]
    tag, end, long = start - 2, start + last, np.flatnonzero(before >= 0x80)
    tag[long] -= 1
    end[long] = start[long] + (last[long].astype(np.intp) << 7) + (before[long] & 0x7F)
    keep = (data[tag] == _EVENT_TAG) & (last < 0x80) & is_second[after_id] & (end <= chunk.size)
    for _ in range(_MAX_PRUNING_ROUNDS):
        tag, ids, after_id, end = tag[keep], ids[keep], after_id[keep], end[keep]
        if not len(tag) or tag[0]:
            break
        if (tag[1:] == end[:-1]).all():
            return ids, after_id, end
        is_reached = np.zeros(chunk.size + 1, np.bool_)
        is_reached[0] = is_reached[end] = True
        keep = is_reached[tag]
    raise UnusualEncodingError


def _decode_events(
    chunk: Chunk, ids: Numbers, position: Numbers, end: Numbers, selection: Wanted
) -> Batch:
    _require(position < end)
    needs = selection.need(ids)
    kept = np.flatnonzero(needs)
    ids, position, end, needs = ids[kept], position[kept], end[kept], needs[kept]
    offsets, position = chunk.varints(position + 1)
    durations, position = chunk.optional_varints(_DURATION_TAG, position, end)
    _require(position <= end)
    rows = np.flatnonzero(position < end)
    stats = _decode_stats(chunk, rows, position[rows], end[rows], needs, selection)
    return Batch(ids, offsets, durations, *stats)


def _decode_stats(
    chunk: Chunk,
    rows: Numbers,
    position: Numbers,
    end: Numbers,
    needs: Integers,
    selection: Wanted,
) -> tuple[Numbers, list[bytes]]:
    """Steps through the stats of all events side by side. Nothing but stats may follow a stat."""
    found = [np.empty((3, 0), np.int64)]
    while len(rows):
        _require(chunk.bytes[position] == _STAT_TAG)
        size, start = chunk.varints(position + 1)
        _require((size >= 0) & (size <= end - start))
        position = start + size
        found.append(np.stack((rows, start, position))[:, needs[rows] == Need.STATS.value])
        more = position < end
        rows, position, end = rows[more], position[more], end[more]
    rows, start, end = np.concatenate(found, axis=1)
    ids, start = chunk.optional_varints(_ID_TAG, start, end)
    _require(start <= end)
    tags = chunk.bytes[start]
    kept = is_among(ids, selection.stat_ids) & (start < end)
    kept &= (tags != _DOUBLE_TAG) & (tags != _BYTES_TAG)
    rows, ids, tags, start, end = rows[kept], ids[kept], tags[kept], start[kept], end[kept]
    _require(is_among(tags, (_UINT_TAG, _INT_TAG, _TEXT_TAG, _REF_TAG)))
    values, start = chunk.varints(start + 1)
    is_text = tags == _TEXT_TAG
    _require((start <= end) & (end - start == values * is_text))
    bounds = zip(start[is_text].tolist(), end[is_text].tolist(), strict=True)
    texts, values[is_text] = numbered(chunk.raw[first:last] for first, last in bounds)
    forms = is_text * Form.TEXT.value + (tags == _REF_TAG) * Form.REFERENCE.value
    return np.stack((rows, ids, forms, values)), texts


def _require(holds: Any) -> None:
    if not holds.all():
        raise UnusualEncodingError
