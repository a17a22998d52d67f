"""The allocators' events in an XSpace, as the lifetime of each block."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from google.protobuf.message import DecodeError
from msgspec import Struct
from numpy.typing import NDArray

from tb_opgraph.model.arrays import Integers, Mask, Numbering, Times, distinct_rows, is_among
from tb_opgraph.model.memory import Lifetimes, Moments, Shape, Tensor, size_in_bytes
from tb_opgraph.readers.node_details import dtype_name
from tb_opgraph.readers.profiler.recording import PS_PER_US, Need
from tb_opgraph.readers.wire import Numbers
from tb_opgraph.readers.xplane import lines
from tb_opgraph.readers.xplane.lines import Batch, Form, Wanted
from tb_opgraph.readers.xplane.schema import text

# The names of the two events, with whether it allocates.
ALLOCATOR_EVENTS = {"MemoryAllocation": True, "MemoryDeallocation": False}
_NUMBERS = (
    "addr", "requested_bytes", "allocation_bytes", "bytes_allocated", "bytes_available",
    "bytes_reserved", "data_type", "index_on_host",
)  # fmt: skip
_TEXTS = ("allocator_name", "tf_op", "shape")
# A TPU's allocator has a number instead of a name.
_ALLOCATOR = ("allocator_name", "index_on_host")
_GPU_ALLOCATOR = re.compile(r"(?:XLA_)?GPU_(\d+)_bfc")
# Pinned buffers for copies to a GPU: a sliver of the host's memory.
_STAGING_ALLOCATOR = re.compile(r"host|collectives", re.IGNORECASE)
_ONEDNN_ALLOCATOR = "mklcpu"
_ONEDNN_CAVEAT = (
    "These are the events of oneDNN's allocator, which leaves out every block under 256 KiB: "
    "the real peak is higher."
)
_SHAPE = re.compile(r"\[(\d{1,18}(?:,\d{1,18})*)?\]")
# No device has 16 TiB. A larger size is damage, and its sums would overflow.
_MOST_BYTES = 1 << 44
# Far below any profiler's resolution, and far above a float's at an hour into a profile.
_NUDGE_US = 1e-5


class AllocatorLog(Struct, frozen=True):
    """A host's lines, still as bytes: most viewers never ask for memory."""

    lines: Sequence[memoryview]
    # As ALLOCATOR_EVENTS, by metadata id.
    event_ids: Mapping[int, bool]
    stat_names: Mapping[int, str]
    origin_ns: int


class Blocks(Struct, frozen=True):
    """For each block, the event that allocated it, or that freed it if it is older than the log."""

    event: Integers
    start: Moments
    end: Moments


def pair_events(address: Integers, is_allocation: Mask, time_us: Times) -> Blocks:
    """Of one allocator's events, in their order. A block ends at the next event of its address."""
    rows = np.arange(len(address))
    # Events within one tick of the clock keep their order.
    time_us = time_us + (rows - np.searchsorted(time_us, time_us)) * _NUDGE_US
    order = np.argsort(address, kind="stable")
    same = address[order[1:]] == address[order[:-1]]
    end = np.full(len(address), np.inf)
    end[order[:-1][same]] = time_us[order[1:][same]]
    is_first = np.ones(len(address), np.bool_)
    is_first[order[1:][same]] = False
    event = rows[is_allocation | is_first]
    is_new = is_allocation[event]
    return Blocks(
        event,
        np.where(is_new, time_us[event], -np.inf),
        np.where(is_new, end[event], time_us[event]),
    )


def read_allocations(log: AllocatorLog, prefix: str, origin_ps: float) -> list[Lifetimes]:
    """`prefix` stands in front of each device's name, and times count from `origin_ps`."""
    events, found = _AllocatorEvents(log), []
    keys = (np.unique(events[stat], return_inverse=True)[1] for stat in _ALLOCATOR)
    samples, allocator = distinct_rows(*keys)
    for number, sample in enumerate(samples.tolist()):
        name = events.text("allocator_name", sample)
        if device := _device_of(name, int(events["index_on_host"][sample])):
            rows = np.flatnonzero(allocator == number)
            found.append(_lifetimes(events, rows, prefix + device, name, origin_ps))
    return found


def _device_of(allocator: str, index_on_host: int) -> str | None:
    if gpu := _GPU_ALLOCATOR.fullmatch(allocator):
        return f"GPU:{gpu[1]}"
    if not allocator:
        return f"TPU:{index_on_host}"
    return "CPU:0" if "cpu" in allocator and not _STAGING_ALLOCATOR.search(allocator) else None


class _AllocatorEvents:
    """One column per stat, in the order of time. A text is a number; a missing stat is 0."""

    def __init__(self, log: AllocatorLog) -> None:
        wanted = {key: name for key, name in log.stat_names.items() if name in _NUMBERS + _TEXTS}
        batches = list(_batches(log, list(wanted)))
        time_ps = np.concatenate([np.empty(0), *(each.offset_ps + at for each, at in batches)])
        order = np.argsort(time_ps, kind="stable")
        self.time_ps = time_ps[order]
        self._columns = {name: np.zeros(len(order), np.int64) for name in _NUMBERS + _TEXTS}
        self.is_allocation = np.zeros(len(order), np.bool_)
        # A text is either the name of a stat, or written out.
        inline: Numbering[bytes] = Numbering()
        place = {key: number for number, key in enumerate(log.stat_names, 1)}
        allocating = [key for key, allocates in log.event_ids.items() if allocates]
        sorted_rows, first = np.argsort(order), 0
        for batch, _ in batches:
            own = sorted_rows[first : (first := first + len(batch.metadata_id))]
            self.is_allocation[own] = is_among(batch.metadata_id, allocating)
            rows, ids, forms, values = batch.stats
            is_named = forms == Form.REFERENCE
            named, which = np.unique(values[is_named], return_inverse=True)
            values[is_named] = np.array([place.get(key, 0) for key in named.tolist()], int)[which]
            numbers = 1 + len(place) + np.array([*map(inline, batch.texts)], int)
            values[forms == Form.TEXT] = numbers[values[forms == Form.TEXT]]
            for key, name in wanted.items():
                chosen = (ids == key) & ((forms == Form.NUMBER) == (name in _NUMBERS))
                self._columns[name][own[rows[chosen]]] = values[chosen]
        self._texts = ["", *log.stat_names.values(), *map(text, inline.items())]
        for name in _NUMBERS:
            if "bytes" in name:
                self._columns[name] = self._columns[name].clip(0, _MOST_BYTES)

    def __getitem__(self, stat: str) -> NDArray[np.int64]:
        return self._columns[stat]

    def text(self, stat: str, row: int) -> str:
        found: str = self._texts[self._columns[stat][row]]
        return "" if found == "(null)" else found


def _batches(log: AllocatorLog, stat_ids: Sequence[int]) -> Iterator[tuple[Batch, float]]:
    """Each with the start of its line."""

    def need(ids: Numbers) -> Integers:
        return np.where(is_among(ids, list(log.event_ids)), Need.STATS, Need.NOTHING)

    for data in log.lines:
        try:
            line, batches = lines.decode_line(data, Wanted(need, stat_ids))
        except DecodeError:
            continue  # only in stats that the timing did not need
        yield from ((batch, (line.timestamp_ns - log.origin_ns) * 1e3) for batch in batches)


def _lifetimes(
    events: _AllocatorEvents, rows: Integers, device: str, allocator: str, origin_ps: float
) -> Lifetimes:
    is_allocation, level = events.is_allocation[rows], events["bytes_allocated"][rows]
    chunk = events["allocation_bytes"][rows]
    # A TPU does not say how much it freed.
    chunk = np.maximum(np.where(chunk > 0, chunk, -np.diff(level, prepend=level[0])), 0)
    time_us = (events.time_ps[rows] - origin_ps) / PS_PER_US
    blocks = pair_events(events["addr"][rows], is_allocation, time_us)
    made, chunk_of_block = rows[blocks.event], chunk[blocks.event]
    requested = events["requested_bytes"][made]
    size = np.where((requested > 0) & (requested <= chunk_of_block), requested, chunk_of_block)
    # The op of a deallocation is the one that let go.
    is_new = is_allocation[blocks.event]
    described = [events[stat][made] * is_new for stat in ("tf_op", "shape", "data_type")]
    samples, tensor = distinct_rows(
        *(np.unique(column, return_inverse=True)[1] for column in (*described, size))
    )
    first = int(rows[0])
    stats = ("bytes_allocated", "bytes_available", "bytes_reserved")
    limit = sum(int(events[stat][first]) for stat in stats)
    is_partial = allocator == _ONEDNN_ALLOCATOR
    return Lifetimes(
        device,
        "allocator",
        [
            _tensor(events, int(made[block]), int(size[block])) if is_new[block] else Tensor()
            for block in samples.tolist()
        ],
        tensor,
        size,
        blocks.start,
        blocks.end,
        padding_bytes=chunk_of_block - size,
        initial_bytes=max(int(level[0] - chunk[0] if is_allocation[0] else level[0] + chunk[0]), 0),
        # The limit of a CPU's allocator is a setting, and not the machine's memory.
        capacity_bytes=limit if limit > 0 and "CPU" not in device.rpartition("/")[2] else None,
        partial=is_partial,
        caveats=(_ONEDNN_CAVEAT,) if is_partial else (),
    )


def _tensor(events: _AllocatorEvents, row: int, size: int) -> Tensor:
    """A kernel's own buffer carries the shape of whichever tensor the op made before it."""
    dtype, shape = dtype_name(int(events["data_type"][row])), _shape(events.text("shape", row))
    fits = size_in_bytes(dtype, shape) == size
    return Tensor(events.text("tf_op", row) or None, *((dtype, shape) if fits else ()))


def _shape(spelled: str) -> Shape | None:
    match = _SHAPE.fullmatch(spelled)
    return tuple(int(size) for size in (match[1] or "").split(",") if size) if match else None
