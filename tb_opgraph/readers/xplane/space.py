"""`*.xplane.pb`: the XSpace that the profiler of TensorFlow 2 and JAX writes for each host."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tb_opgraph.model.arrays import (
    Integers,
    Numbering,
    distinct_rows,
    is_among,
    positions_in,
    rows_of,
)
from tb_opgraph.model.columns import taken
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.trace import Indices, Label, ProfilePreview
from tb_opgraph.readers.profiler import recording
from tb_opgraph.readers.profiler.labels import is_cluster
from tb_opgraph.readers.profiler.recording import EventType, Need, Plane, PlaneBuilder, Recording
from tb_opgraph.readers.wire import Numbers, parse_around
from tb_opgraph.readers.xla.names import framework_op
from tb_opgraph.readers.xla.programs import Programs
from tb_opgraph.readers.xplane import lines
from tb_opgraph.readers.xplane.allocations import ALLOCATOR_EVENTS, AllocatorLog, read_allocations
from tb_opgraph.readers.xplane.hardware import hardware_of
from tb_opgraph.readers.xplane.lines import Batch, Form, Wanted
from tb_opgraph.readers.xplane.schema import EventTable, XPlane, XSpace, each_text, text

_PS_PER_NS = 1000.0
# A line's start counts from the epoch in some versions, and from the profile's start in others.
_EPOCH_NS = 10**18


def read_xplane(path: str, data: bytes | memoryview, host_name: str) -> Recording:
    with _reporting_damage(path):
        space, planes = _open(path, data)
        origin_ns = min((start for plane in planes for start in plane.starts_ns()), default=0)
        builders: dict[str, PlaneBuilder] = {
            recording.HOST_DEVICE: PlaneBuilder(recording.HOST_DEVICE)
        }
        allocations = []
        for plane in planes:
            if plane.device:
                builder = builders.setdefault(plane.device, PlaneBuilder(plane.device))
                reader = _EventReader(plane, builder, origin_ns)
                reader.read()
                if reader.allocator_events:
                    log = AllocatorLog(
                        plane.lines, reader.allocator_events, plane.stat_names, origin_ns
                    )
                    allocations.append(partial(read_allocations, log))
    built: list[Plane] = [builder.build() for builder in builders.values()]
    errors = [text(error) for error in space.errors]
    warnings = [text(warning) for warning in space.warnings]
    others = (text(plane.message.name) for plane in planes if plane.lines and not plane.device)
    unread = [name for name in others if "/device:" in name]
    found = Recording(
        host_name, built[0], built[1:], _programs(planes), errors, unread, warnings, allocations
    )
    found.hardware = {
        plane.device: hardware_of(plane.message.stats, plane.stat_names)
        for plane in planes
        if plane.device and plane.device != recording.HOST_DEVICE
    }
    return found


def preview_xplane(path: str, data: bytes | memoryview) -> ProfilePreview:
    with _reporting_damage(path):
        _, planes = _open(path, data)
        starts = [start for plane in planes for start in plane.starts_ns()]
    mentioned: set[str] = set()
    for plane in planes:
        starts += [
            stat.uint64_value or stat.int64_value
            for stat in plane.message.stats
            if plane.stat_names.get(stat.metadata_id) == "profile_start_time"
        ]
        if plane.device:
            mentioned.update(plane.stat_names.values())
            mentioned.update(each_text(plane.message.event_columns.values.names[:]))
    candidates = (name.partition("#")[0] if "#" in name else name for name in mentioned)
    ops = list(filter(None, map(recording.op_in_event, candidates)))
    names = {framework_op(name)[0] if "(" in name else name for name, _ in ops}
    programs = _programs(planes)
    ran = [key for key in programs if key[0] in mentioned or f"{key[0]}({key[1]})" in mentioned]
    # Where only the whole cluster is timed, nothing says which program it ran.
    if programs and not ran:
        # The type of an asynchronous call is a stat of its own.
        types = {op[1] for op in ops} | {n for n in mentioned if n.endswith("PartitionedCall")}
        ran = list(programs) if any(is_cluster(Label("", each)) for each in types) else []
    for key in ran:
        if program := programs.find(*key):
            names |= program.op_names()
    start_ns = min((start for start in starts if start > _EPOCH_NS), default=None)
    return ProfilePreview(frozenset(names), start_ns / 1e9 if start_ns else None)


@contextmanager
def _reporting_damage(path: str) -> Iterator[None]:
    try:
        yield
    except DecodeError:
        raise LogError(f"{path}: the profile is damaged, or not yet written in full") from None


class _OpenPlane:
    """An XPlane with its tables parsed, and its lines still as bytes."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self.message, self.lines = parse_around(XPlane, data, "lines")
        self.device = recording.device_of_plane(text(self.message.name))
        self.stat_names: dict[int, str] = {
            entry.key: text(entry.value.name) for entry in self.message.stat_metadata
        }

    def event_entries(self) -> Any:
        return parse_around(EventTable, self._data, "lines")[0].entries

    def starts_ns(self) -> Iterator[int]:
        if self.device:
            yield from (lines.line_header(line).timestamp_ns for line in self.lines)


def _open(path: str, data: bytes | memoryview) -> tuple[Any, list[_OpenPlane]]:
    space, planes = parse_around(XSpace, memoryview(data), "planes")
    if not data:
        raise LogError(f"{path}: the profile is empty, or not yet written")
    return space, [_OpenPlane(plane) for plane in planes]


def _programs(planes: Iterable[_OpenPlane]) -> Programs:
    programs = Programs()
    for plane in planes:
        if plane.message.name == b"/host:metadata":
            for entry in plane.event_entries():
                for stat in entry.value.stats:
                    if stat.bytes_value:
                        programs.add(text(entry.value.name), stat.bytes_value)
    return programs


class _EventReader:
    """Adds the events of one XPlane to a builder."""

    def __init__(self, plane: _OpenPlane, builder: PlaneBuilder, origin_ns: int) -> None:
        self._plane, self._builder, self._origin_ns = plane, builder, origin_ns
        names = plane.stat_names.items()
        self._describing = [key for key, name in names if name in recording.DESCRIBING_STATS]
        self._linking = {key: name for key, name in names if name in recording.LINKING_STATS}
        keys, types = self._bare_types_by_id()
        # Of two entries with one key, the last counts.
        self._ids, rows = np.unique(np.array(keys[::-1], np.int64), return_index=True)
        self._bare_types: list[EventType] = taken(types[::-1], rows)
        event_names = [event.name for event in self._bare_types]
        self.allocator_events = {
            int(self._ids[row]): ALLOCATOR_EVENTS[name]
            for row, name in enumerate(event_names)
            if name in ALLOCATOR_EVENTS
        }
        self._first_type = builder.add_types(self._bare_types)
        self._detailed_types: dict[tuple[Any, ...], int] = {}
        needs = recording.needs_of(builder.device, event_names)
        self._needs = np.frombuffer(bytes([*needs, Need.NOTHING]), np.int8)

    def read(self) -> None:
        stat_ids = [*self._describing, *self._linking]
        selection = Wanted(lambda ids: self._needs[self._index(ids)], stat_ids)
        for data in self._plane.lines:
            header = lines.line_header(data)
            if not header.name or self._is_measured(header):
                line, batches = lines.decode_line(data, selection)
                if self._is_measured(line):
                    self._add_line(line, batches)

    def _is_measured(self, line: Any) -> bool:
        return recording.is_measured_line(self._builder.device, text(line.name))

    def _add_line(self, line: Any, batches: list[Batch]) -> None:
        self._builder.add_line(text(line.name) or f"thread {line.id}")
        line_start = (line.timestamp_ns - self._origin_ns) * _PS_PER_NS
        while batches:
            batch = batches.pop(0)
            rows, ids, forms, values = batch.stats
            for key, name in self._linking.items():
                chosen = (ids == key) & (forms == Form.NUMBER)
                self._builder.add_links(name, rows[chosen], values[chosen])
            types = self._types(batch)
            self._builder.add_events(types, batch.offset_ps + line_start, batch.duration_ps)

    def _index(self, ids: Numbers) -> Integers:
        """Each metadata id's place in `_ids`, or -1."""
        known = self._ids
        if len(known) and int(known[-1]) - int(known[0]) == len(known) - 1:
            index: Numbers = ids - known[0]
            index[index.view(np.uint64) >= len(known)] = -1
            return index
        return positions_in(known, ids)

    def _bare_types_by_id(self) -> tuple[list[int], list[EventType]]:
        columns = self._plane.message.event_columns
        keys, names = columns.keys[:], columns.values.names[:]
        is_described = any(stat.metadata_id in self._describing for stat in columns.values.stats)
        # The columns do not say whose a stat is, nor which entry lacks its name.
        if is_described or len(keys) != len(names):
            entries = self._plane.event_entries()
            return [e.key for e in entries], [self._bare_type(e.value) for e in entries]
        types = rows_of(EventType, each_text(names), repeat({}))
        return keys, [
            EventType(*recording.split_encoded_stats(each.name)) if "#" in each.name else each
            for each in types
        ]

    def _bare_type(self, metadata: Any) -> EventType:
        name, stats = recording.split_encoded_stats(text(metadata.name))
        for stat in metadata.stats:
            if stat.metadata_id in self._describing:
                known: Numbering[bytes] = Numbering()
                if value := lines.stat_value(stat, known):
                    stat_name = self._plane.stat_names[stat.metadata_id]
                    stats[stat_name] = self._stat_text(*value, known.items())
        return EventType(name, stats)

    def _stat_text(self, form: int, value: int, texts: Sequence[bytes]) -> str:
        if form == Form.REFERENCE:
            return self._plane.stat_names.get(value, "")
        return text(texts[value]) if form == Form.TEXT else str(value)

    def _types(self, batch: Batch) -> Indices:
        """Events that agree in their metadata and their describing stats share a type."""
        bare = self._index(batch.metadata_id)
        types = (bare + self._first_type).astype(np.int32)
        stats = batch.stats[:, is_among(batch.stats[1], self._describing)]
        if not stats.size:
            return types
        rows, ids, forms, values = stats
        described, rows = np.unique(rows, return_inverse=True)
        samples, codes = distinct_rows(ids, forms, np.unique(values, return_inverse=True)[1])
        distinct = [
            (self._plane.stat_names[stat_id], self._stat_text(form, value, batch.texts))
            for stat_id, form, value in stats[1:, samples].T.tolist()
        ]
        present, columns = np.unique(ids, return_inverse=True)
        table = np.full((len(present), len(described)), -1)
        table[columns, rows] = codes
        samples, groups = distinct_rows(bare[described], *table)
        numbers = [
            self._detailed_type((index, *(distinct[code] for code in row if code >= 0)))
            for index, row in zip(
                bare[described[samples]].tolist(), table[:, samples].T.tolist(), strict=True
            )
        ]
        types[described] = np.array(numbers)[groups]
        return types

    def _detailed_type(self, key: tuple[Any, ...]) -> int:
        """The key is the number of a bare type, followed by each stat's name and value."""
        if key not in self._detailed_types:
            name, stats = self._bare_types[key[0]]
            detailed = EventType(name, {**stats, **dict(key[1:])})
            self._detailed_types[key] = self._builder.add_types([detailed])
        return self._detailed_types[key]
