"""Stretches of time: which lies in which, and what is left of one without those inside it."""

import numpy as np
from msgspec import Struct

from tb_opgraph.model.arrays import Integers, Mask, Times, count_up_to, runs_of, sums_by, uncovered


class Spans(Struct, frozen=True):
    """Sorted by start, and none lies inside another."""

    start: Times
    end: Times
    # What each one is: an index into a table that its maker knows.
    item: Integers

    @staticmethod
    def outermost(start: Times, end: Times, item: Integers) -> "Spans":
        order = outer_first(start, end)
        order = order[_is_outermost(end[order])]
        return Spans(start[order], end[order], item[order])

    def __len__(self) -> int:
        return len(self.start)

    def take(self, rows: Integers) -> "Spans":
        return Spans(self.start[rows], self.end[rows], self.item[rows])

    def index_at(self, moments: Times) -> Integers:
        """The span that holds each moment, or -1."""
        index = count_up_to(self.start, moments) - 1
        if len(self):
            index[moments > self.end[index]] = -1
        return index

    def item_at(self, moments: Times) -> Integers:
        return np.append(self.item, -1)[self.index_at(moments)]


def outer_first(start: Times, length: Times) -> Integers:
    """The order by start, and then the longer first. An end does as well as a length."""
    # Complex numbers sort by both parts at once, which is quick where events are nearly in order.
    keys = np.stack((start, -length), axis=1, dtype=np.float64).view(np.complex128)
    return np.argsort(keys.ravel(), kind="stable")


def _is_outermost(end: Times) -> Mask:
    """For spans sorted by start, the longer first."""
    return end > np.concatenate(([-np.inf], np.maximum.accumulate(end)))[:-1]


def enclosing(line: Integers, moment: Times, end: Times) -> Integers:
    """For rows sorted by line and start, the longer first: the row around each, or -1.

    A row lies in the last earlier one that is still running at its `moment`.
    """
    found = np.where(np.diff(line, prepend=-1) == 0, np.arange(len(line)) - 1, -1)
    end, asking = np.append(end, np.inf), np.arange(len(line))
    # What had ended before a row began has ended for the later rows too, and is skipped at once.
    while len(asking := asking[end[found[asking]] < moment[asking]]):
        found[asking] = found[found[asking]]
    return found


def parents(line: Integers, start: Times, duration: Times) -> Integers:
    """The event around each one on its thread or stream, or -1. Rows are grouped by line."""
    parent = np.full(len(line), -1, np.int32)
    for _, rows in runs_of(line):
        begin, end = start[rows], start[rows] + duration[rows]
        if (begin[1:] < end[:-1]).any():
            order = outer_first(begin, end)
            around = enclosing(
                line[rows], np.maximum(end, np.nextafter(begin, np.inf))[order], end[order]
            )
            parent[rows][order] = np.append(order + rows.start, -1)[around]
    return parent


def nearest(parent: Integers, is_wanted: Mask) -> Integers:
    """For each row, the row itself or the closest one around it that is wanted; else -1.

    The result has one more entry, so that it gives -1 for -1.
    """
    found = np.append(np.where(is_wanted, np.arange(len(parent)), parent), -1)
    while not np.array_equal(further := found[found], found):
        found = further
    return found


def self_times(parent: Integers, duration: Times) -> Times:
    """Each event's duration less those of the events directly inside it."""
    inner = np.flatnonzero(parent >= 0)
    return np.maximum(duration - sums_by(parent[inner], duration[inner], len(parent)), 0.0)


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
    if not (lasts := end > start).all():
        start, end = start[lasts], end[lasts]
    # Nothing runs where as many spans have ended as have begun, whichever those are.
    # A stable sort merges the threads, each of which is in order already.
    start, end = np.sort(start, kind="stable"), np.sort(end, kind="stable")
    gaps = np.flatnonzero(start[1:] > end[:-1])
    return np.append(start[:1], start[1:][gaps]), np.append(end[gaps], end[-1:])
