"""The one event table of several ranks."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from tb_opgraph.model.trace import Indices, Step
from tb_opgraph.readers.pytorch.calls import PytorchTrace


def merge_ranks(ranks: Sequence[PytorchTrace]) -> PytorchTrace:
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

    calls = [sum(len(sequence.calls) for sequence in rank.sequences) for rank in ranks]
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
        sequences=[sequence for rank in ranks for sequence in rank.sequences],
        call_of_label=joined([rank.call_of_label for rank in ranks], calls),
        memory_events=[
            replace(each, time_us=each.time_us + shift, call=_moved(each.call, offset))
            for (rank, shift), offset in zip(shifted, offsets(calls), strict=True)
            for each in rank.memory_events
        ],
    )


def _beginning(rank: PytorchTrace) -> float:
    return min(float(rank.start_us.min()), rank.steps[0].start_us or 0.0)


def _moved(rows: Indices, offset: int) -> Indices:
    return np.where(rows >= 0, rows + offset, -1).astype(np.int32)
