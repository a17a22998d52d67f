"""Stacks the events of a lane into rows, so that none hides another."""

import heapq

import numpy as np
from numpy.typing import NDArray


def stack_rows(start: NDArray[np.int64], end: NDArray[np.int64]) -> NDArray[np.int64]:
    """The first free row for each event. They must be sorted by start, and the longest first."""
    rows = np.zeros(len(start), np.int64)
    # Most events overlap no other, and stay in row 0 without a turn of the loop.
    overlaps = start[1:] < np.maximum.accumulate(end)[:-1]
    crowded = np.flatnonzero(np.append(overlaps, False) | np.append(False, overlaps))
    if not len(crowded):
        return rows
    running: list[tuple[int, int]] = []
    free: list[int] = []
    chosen = []
    for begins, ends in zip(start[crowded].tolist(), end[crowded].tolist(), strict=True):
        while running and running[0][0] <= begins:
            heapq.heappush(free, heapq.heappop(running)[1])
        row = heapq.heappop(free) if free else len(running)
        heapq.heappush(running, (ends, row))
        chosen.append(row)
    rows[crowded] = chosen
    return rows
