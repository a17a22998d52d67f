"""Operations on columns of events that readers and analysis share."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import count, pairwise, repeat
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item", bound=Hashable)
Row = TypeVar("Row", bound=tuple[Any, ...])
Indices = NDArray[np.int32]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Times = NDArray[np.float64]

_BLOCK = 128


class Numbering(Generic[Item]):
    """Numbers things in the order in which they are first seen."""

    def __init__(self) -> None:
        self._numbers: dict[Item, int] = {}

    def __call__(self, item: Item) -> int:
        return self._numbers.setdefault(item, len(self._numbers))

    def items(self) -> list[Item]:
        return list(self._numbers)


def numbered(items: Iterable[Item]) -> tuple[list[Item], Indices]:
    """The distinct items in the order in which they first come, and each item's number."""
    numbers: dict[Item, int] = defaultdict(count().__next__)
    column = np.fromiter(map(numbers.__getitem__, items), np.int32)
    return list(numbers), column


def rows_of(kind: type[Row], *columns: Iterable[Any]) -> list[Row]:
    """Named tuples from a column for each field: four times as fast as calling their class."""
    return list(map(tuple.__new__, repeat(kind), zip(*columns, strict=False)))


def distinct_rows(*columns: Integers) -> tuple[Integers, Indices]:
    """One sample row for each distinct combination of values, and each row's combination.

    Values are indices, or -1. Combinations are numbered in sorted order.
    """
    keys, size = np.zeros(len(columns[0]), np.int64), 1
    for column in columns if len(keys) else ():
        low = int(column.min())
        width = int(column.max()) - low + 1
        if size > 1 and size * width > _most_dense_keys(keys):
            samples, group = _ranked(keys, size)
            keys, size = group.astype(np.int64), len(samples)
        if width > 1:
            keys *= width
            keys += column
            keys -= low
            size *= width
    return _ranked(keys, size)


def _most_dense_keys(keys: Integers) -> int:
    """Up to this many possible keys, a lookup table beats sorting."""
    return min(1 << 22, 1024 + 8 * len(keys))


def _ranked(keys: Integers, size: int) -> tuple[Integers, Indices]:
    if size > _most_dense_keys(keys):
        values, keys = np.unique(keys, return_inverse=True)
        size = len(values)
    samples = np.full(size, -1)
    samples[keys] = np.arange(len(keys))
    return samples[samples >= 0], (np.cumsum(samples >= 0, dtype=np.int32) - 1).take(keys)


def positions_in(ordered: Integers, values: Integers) -> Integers:
    """Where each value first occurs in a sorted array, or -1."""
    if not len(ordered):
        return np.full(len(values), -1)
    index = np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)
    return np.where(ordered[index] == values, index, -1)


def count_up_to(ordered: Times, moments: Times) -> Integers:
    """As `np.searchsorted` from the right, for many moments that are nearly in order.

    A thread's neighbouring events mostly have one answer, so a block of them is asked at once.
    """
    starts = np.arange(0, len(moments), _BLOCK)
    first, last = (
        np.searchsorted(ordered, each.reduceat(moments, starts), "right")
        for each in (np.minimum, np.maximum)
    )
    counts, differs = (np.repeat(each, _BLOCK)[: len(moments)] for each in (first, first != last))
    counts[differs] = np.searchsorted(ordered, moments[differs], "right")
    return counts


def is_among(values: Integers, choices: Sequence[int] | Integers) -> Mask:
    """As `np.isin`, whose first call spends 50 ms on importing masked arrays."""
    return positions_in(np.sort(np.asarray(choices, np.int64)), values) >= 0


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Sorted. As `np.unique`, which imports masked arrays too."""
    ordered = np.sort(values)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])


def median(values: NDArray[Any] | Sequence[float]) -> float:
    """As `np.median`, which imports them too."""
    ordered, middle = np.sort(values), len(values) // 2
    return float(ordered[middle] + ordered[~middle]) / 2


def largest(values: Times, count: int) -> Integers:
    """The places of so many, the largest first, and of equal ones the earlier."""
    least = np.sort(values)[-count:].min(initial=np.inf)
    places = np.flatnonzero(values >= least)
    return places[np.argsort(-values[places], kind="stable")[:count]]


def looked_up(table: Mask, places: Integers) -> Mask:
    """Most questions have one answer for all of a profile's events."""
    is_alike = table.all() or not table.any()
    return np.full(len(places), table.any()) if is_alike else table.take(places)


def runs_of(column: Integers) -> Iterator[tuple[int, slice]]:
    """Each stretch of equal values, with its value."""
    if len(column):
        edges = [0, *(np.flatnonzero(column[1:] != column[:-1]) + 1).tolist(), len(column)]
        for first, last in pairwise(edges):
            yield int(column[first]), slice(first, last)


def uncovered(start: Times, end: Times) -> Times:
    """For spans sorted by start: how much of each no earlier span covers. Sums to their union."""
    reached = np.maximum.accumulate(end)
    reached[1:] -= np.maximum(start[1:], reached[:-1])
    reached[:1] -= start[:1]
    return reached.clip(0.0, out=reached)


def sums_by(group: Integers, values: NDArray[Any], size: int = 0) -> Times:
    """For each of at least `size` groups, the sum of its values."""
    return np.bincount(group, values, size).astype(np.float64, copy=False)
