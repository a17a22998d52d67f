"""Operations on columns of events that readers and analysis share."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from tb_opgraph.model.profile import Indices

Item = TypeVar("Item", bound=Hashable)
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Times = NDArray[np.float64]

# Up to this many possible keys, a lookup table beats sorting.
_DENSE_KEYS = 1 << 22


class Numbering(Generic[Item]):
    """Numbers things in the order in which they are first seen."""

    def __init__(self) -> None:
        self._numbers: dict[Item, int] = {}

    def __call__(self, item: Item) -> int:
        return self._numbers.setdefault(item, len(self._numbers))

    def items(self) -> list[Item]:
        return list(self._numbers)


def distinct_rows(*columns: Integers) -> tuple[Integers, Indices]:
    """One sample row for each distinct combination of values, and each row's combination.

    Values are indices, or -1. Combinations are numbered in sorted order.
    """
    group = np.zeros(len(columns[0]), np.int32)
    count = min(len(group), 1)
    for column in columns if count else ():
        low = int(column.min())
        width = int(column.max()) - low + 1
        if width == 1:
            continue
        keys = group * np.int64(width) + column - low if count > 1 else column - np.int64(low)
        if count * width <= min(_DENSE_KEYS, 1024 + 8 * len(keys)):
            present = np.zeros(count * width, np.bool_)
            present[keys] = True
            group = (np.cumsum(present, dtype=np.int32) - 1)[keys]
        else:
            group = np.unique(keys, return_inverse=True)[1].astype(np.int32)
        count = int(group.max()) + 1
    samples = np.empty(count, np.intp)
    samples[group] = np.arange(len(group))
    return samples, group


def positions_in(ordered: Integers, values: Integers) -> Integers:
    """Where each value first occurs in a sorted array, or -1."""
    if not len(ordered):
        return np.full(len(values), -1)
    index = np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)
    return np.where(ordered[index] == values, index, -1)


def is_among(values: Integers, choices: Sequence[int] | Integers) -> Mask:
    """As `np.isin`, whose first call spends 50 ms on importing masked arrays."""
    return positions_in(np.sort(np.asarray(choices, np.int64)), values) >= 0


def runs_of(column: Integers) -> Iterator[tuple[int, slice]]:
    """Each stretch of equal values, with its value."""
    if len(column):
        edges = [0, *(np.flatnonzero(column[1:] != column[:-1]) + 1).tolist(), len(column)]
        for first, last in pairwise(edges):
            yield int(column[first]), slice(first, last)


def uncovered(start: Times, end: Times) -> Times:
    """For spans sorted by start: how much of each no earlier span covers. Sums to their union."""
    reached = np.concatenate((start[:1], np.maximum.accumulate(end)[:-1]))
    return np.maximum(end - np.maximum(start, reached), 0.0)
