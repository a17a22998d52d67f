"""Which trace files are the ranks of one profile, and their one event table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TypeVar

import numpy as np

from tb_opgraph.frameworks.pytorch.calls import PytorchProfile
from tb_opgraph.model.profile import Indices, Step
from tb_opgraph.readers.json.text import json_head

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


def merge_ranks(ranks: Sequence[PytorchProfile]) -> PytorchProfile:
    """Steps are matched by their names. A step begins as on the first rank that has it.

    Machines' clocks differ, so each rank is shifted to begin its first step with the others.
    """
    steps: dict[str, Step] = {}
    shifts: list[float] = []
    for rank in ranks:
        starts = ((steps.get(step.name), step.start_us or 0.0) for step in rank.steps)
        gaps = ((known.start_us or 0.0) - start for known, start in starts if known)
        shifts.append(shift := next(gaps, shifts[0] if shifts else -_beginning(rank)))
        for step in rank.steps:
            known = steps.get(step.name) or replace(step, start_us=(step.start_us or 0.0) + shift)
            steps[step.name] = replace(known, wall_us=max(known.wall_us or 0, step.wall_us or 0))
    ordered = sorted(steps.values(), key=lambda step: step.start_us or 0.0)
    numbers = {step.name: number for number, step in enumerate(ordered)}

    def offsets(sizes: Sequence[int]) -> list[int]:
        return [0, *accumulate(sizes)][:-1]

    def joined(columns: Sequence[Indices], sizes: Sequence[int]) -> Indices:
        parts = zip(columns, offsets(sizes), strict=True)
        return np.concatenate([_moved(column, offset) for column, offset in parts])

    calls = [sum(len(course.calls) for course in rank.courses) for rank in ranks]
    shifted = list(zip(ranks, shifts, strict=True))
    launchers = [np.full_like(r.label, -1) if r.launcher is None else r.launcher for r in ranks]
    has_kernels = any(rank.launcher is not None for rank in ranks)
    return replace(
        ranks[0],
        labels=[label for rank in ranks for label in rank.labels],
        lanes=[lane for rank in ranks for lane in rank.lanes],
        steps=ordered,
        label=joined([rank.label for rank in ranks], [len(rank.labels) for rank in ranks]),
        lane=joined([rank.lane for rank in ranks], [len(rank.lanes) for rank in ranks]),
        step=np.concatenate(
            [np.array([numbers[s.name] for s in r.steps], np.int32)[r.step] for r in ranks]
        ),
        start_us=np.concatenate([rank.start_us + shift for rank, shift in shifted]),
        duration_us=np.concatenate([rank.duration_us for rank in ranks]),
        self_us=np.concatenate([rank.self_us for rank in ranks]),
        launcher=joined(launchers, [len(rank.label) for rank in ranks]) if has_kernels else None,
        activities=[
            replace(each, start_us=each.start_us + shift)
            for rank, shift in shifted
            for each in rank.activities
        ],
        courses=[course for rank in ranks for course in rank.courses],
        call_of_label=joined([rank.call_of_label for rank in ranks], calls),
        memory_events=[
            replace(each, time_us=each.time_us + shift, call=_moved(each.call, offset))
            for (rank, shift), offset in zip(shifted, offsets(calls), strict=True)
            for each in rank.memory_events
        ],
    )


def _beginning(rank: PytorchProfile) -> float:
    return min(float(rank.start_us.min()), rank.steps[0].start_us or 0.0)


def _moved(rows: Indices, offset: int) -> Indices:
    return np.where(rows >= 0, rows + offset, -1).astype(np.int32)
