"""What the first bytes of a Kineto trace say, and which files are the ranks of one profile."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO, TypeVar

from tb_opgraph.readers.json.text import json_head, json_pieces

File = TypeVar("File")

_IS_PYTORCH = re.compile(
    rb'"schemaVersion"\s*:.*"(?:deviceProperties|traceEvents)"\s*:|"pid"\s*:\s*"CPU functions"'
    rb'|"cat"\s*:\s*"(?:cpu_op|Operator|python_function|user_annotation|cuda_runtime|kernel)"',
    re.DOTALL,
)
_DISTRIBUTED = re.compile(rb'"distributedInfo"\s*:')
_RANK, _WORLD_SIZE = (re.compile(rb'"%s"\s*:\s*(\d{1,9})\b' % k) for k in (b"rank", b"world_size"))
_FIRST_TIME = re.compile(rb'"ts"\s*:\s*([1-9]\d{0,17})\b')
_BASE_TIME = re.compile(rb'"baseTimeNanoseconds"\s*:\s*(\d{1,19})\b')
# Ops come first in a file, and these pieces hold tens of thousands.
_PREVIEWED_PIECES = 8
_HEAD_SIZE = 1 << 16
# Ranks start their profilers within a step of each other, and their clocks mostly agree.
_SAME_MOMENT_US = 600e6
_EPOCH_US = 1e15


@dataclass(frozen=True, slots=True)
class TraceHead:
    rank: int | None
    world_size: int | None
    # Of an early event, on the trace's own clock.
    time_us: float | None
    # Seconds since the epoch.
    wall_time: float | None


def read_head(head: bytes) -> TraceHead | None:
    """From the first bytes of a file. None unless it is a trace of PyTorch's profiler."""
    text = json_head(head)[:_HEAD_SIZE]
    if text[:1] not in (b"{", b"[") or not _IS_PYTORCH.search(text):
        return None
    time_us = _first(_FIRST_TIME, text)
    since_epoch = (time_us or 0) + (_first(_BASE_TIME, text) or 0) / 1000
    wall_time = since_epoch / 1e6 if time_us and _EPOCH_US < since_epoch < 4 * _EPOCH_US else None
    return TraceHead(rank_of(text), _first(_WORLD_SIZE, text), time_us, wall_time)


def rank_of(header: bytes) -> int | None:
    found = _DISTRIBUTED.search(header)
    return _first(_RANK, header[found.end() :]) if found else None


def _first(pattern: re.Pattern[bytes], text: bytes) -> int | None:
    return int(found[1]) if (found := pattern.search(text)) else None


def group_ranks(traces: Sequence[tuple[File, TraceHead]]) -> list[list[File]]:
    """Files of one moment that have different ranks are one profile, with the lowest rank first."""
    groups: list[tuple[TraceHead, dict[int | None, File]]] = []
    for file, head in sorted(traces, key=lambda trace: trace[1].time_us or 0):
        fitting = (
            files
            for first, files in reversed(groups)
            if None not in (head.rank, first.rank)
            and head.world_size == first.world_size
            and (head.time_us or 0) - (first.time_us or 0) < _SAME_MOMENT_US
        )
        latest = next(fitting, None)
        if latest is None or head.rank in latest:
            groups.append((head, {head.rank: file}))
        else:
            latest[head.rank] = file
    return [[files[rank] for rank in sorted(files, key=lambda r: r or 0)] for _, files in groups]


def has_backward_pass(path: str, stream: BinaryIO) -> bool:
    """A guess for listings, from the start of the file."""
    return any(b"Backward" in each for each in islice(json_pieces(path, stream), _PREVIEWED_PIECES))
