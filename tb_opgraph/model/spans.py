"""Stretches of time: which lies in which, and what is left of one without those inside it."""

from dataclasses import dataclass

import numpy as np

from tb_opgraph.model.arrays import Integers, Times, runs_of, uncovered

# Deeper events count as children of the one at this depth.
_MAX_DEPTH = 100


@dataclass(frozen=True, slots=True)
class Spans:
    """Sorted by start, and none lies inside another."""

    start: Times
    end: Times
    # What each one is: an index into a table that its maker knows.
    item: Integers

    @staticmethod
    def outermost(start: Times, end: Times, item: Integers) -> "Spans":
        order = np.lexsort((-end, start))
        order = order[_is_outermost(end[order])]
        return Spans(start[order], end[order], item[order])

    def __len__(self) -> int:
        return len(self.start)

    def take(self, rows: Integers) -> "Spans":
        return Spans(self.start[rows], self.end[rows], self.item[rows])

    def index_at(self, moments: Times) -> Integers:
        """The span that holds each moment, or -1."""
        index = np.searchsorted(self.start, moments, side="right") - 1
        if len(self):
            index[moments > self.end[index]] = -1
        return index

    def item_at(self, moments: Times) -> Integers:
        return np.append(self.item, -1)[self.index_at(moments)]


def _is_outermost(end: Times) -> np.typing.NDArray[np.bool_]:
    """For spans sorted by start, the longer first."""
    return end > np.concatenate(([-np.inf], np.maximum.accumulate(end)))[:-1]


def self_times(line: Integers, start: Times, duration: Times) -> Times:
    """Each event's duration less the events nested in it on its line. Rows are grouped by line."""
    own = duration.copy()
    for _, rows in runs_of(line):
        begin, end = start[rows], start[rows] + duration[rows]
        if (begin[1:] >= end[:-1]).all():
            continue
        level = np.lexsort((-end, begin))
        parents = level[:0]
        for depth in range(_MAX_DEPTH + 1):
            is_top = _is_outermost(end[level]) | (depth == _MAX_DEPTH)
            top, level = level[is_top], level[~is_top]
            if len(parents):
                parent = parents[np.searchsorted(begin[parents], begin[top], side="right") - 1]
                np.subtract.at(own[rows], parent, uncovered(begin[top], end[top]))
            if not len(level):
                break
            parents = top
    return np.maximum(own, 0.0, out=own)


def time_covered(start: Times, end: Times, by_start: Times, by_end: Times) -> Times:
    """For each span, how long at least one of the other spans ran during it."""
    order = np.argsort(by_start)
    fresh = uncovered(by_start[order], by_end[order])
    reached = np.maximum.accumulate(by_end[order])
    total = np.cumsum(fresh)
    moments = np.column_stack((reached - fresh, reached)).ravel()
    amounts = np.column_stack((total - fresh, total)).ravel()
    covered: Times = np.interp(end, moments, amounts) - np.interp(start, moments, amounts)
    return covered


def merged(start: Times, end: Times) -> tuple[Times, Times]:
    """The same stretches of time as spans that are in order, and neither touch nor are empty."""
    order = np.flatnonzero(end > start)
    order = order[np.argsort(start[order], kind="stable")]
    start, reached = start[order], np.maximum.accumulate(end[order])
    is_apart = start[1:] > reached[:-1]
    return np.append(start[:1], start[1:][is_apart]), np.append(
        reached[:-1][is_apart], reached[-1:]
    )
