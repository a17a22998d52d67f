"""Columns with a row for each op, so that a rule about 50,000 ops is one array operation."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain
from typing import Any, Generic, TypeVar

import numpy as np

from tb_opgraph.model.arrays import Integers, Mask, numbered

Value = TypeVar("Value", bound=Hashable)
Result = TypeVar("Result", bound=Hashable)


def rows_where(mask: Mask) -> list[int]:
    rows: list[int] = np.flatnonzero(mask).tolist()
    return rows


def mask_of(rows: Iterable[int] | Integers, size: int) -> Mask:
    mask = np.zeros(size, np.bool_)
    mask[rows if isinstance(rows, np.ndarray) else np.fromiter(rows, np.intp)] = True
    return mask


def taken(items: Sequence[Any], rows: Integers | Mask) -> list[Any]:
    chosen: list[Any] = np.fromiter(items, object, len(items))[rows].tolist()
    return chosen


class Categories(Generic[Value]):
    """A column with few distinct values. A question is asked once of each, not of each row."""

    def __init__(self, values: Sequence[Value], codes: Integers) -> None:
        self.values, self.codes = values, codes.astype(np.intp, copy=False)

    @staticmethod
    def of(column: Iterable[Result]) -> "Categories[Result]":
        return Categories(*numbered(column))

    @staticmethod
    def joined(parts: "Sequence[Categories[Result]]") -> "Categories[Result]":
        values, codes = numbered(chain.from_iterable(part.values for part in parts))
        starts = accumulate((len(part.values) for part in parts), initial=0)
        shifted = [part.codes + start for part, start in zip(parts, starts, strict=False)]
        return Categories(values, codes[np.concatenate(shifted)])

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> Value:
        value: Value = self.values[self.codes[row]]
        return value

    def __setitem__(self, rows: int | slice | list[int] | Integers | Mask, value: Value) -> None:
        self.codes[rows] = self.values.index(value)

    def __iter__(self) -> Iterator[Value]:
        return iter(taken(self.values, self.codes))

    def where(self, test: Callable[[Value], object]) -> Mask:
        return np.fromiter(map(bool, map(test, self.values)), np.bool_)[self.codes]

    def among(self, *wanted: Value) -> Mask:
        return self.where(wanted.__contains__)

    def mapped(self, change: Callable[[Value], Result]) -> "Categories[Result]":
        values, codes = numbered(map(change, self.values))
        return Categories(values, codes[self.codes])

    def at(self, rows: Integers | Mask | slice) -> "Categories[Value]":
        return Categories(self.values, self.codes[rows])

    def distinct(self) -> list[Value]:
        """The values that some row has."""
        return [self.values[code] for code in rows_where(np.bincount(self.codes) > 0)]


class Adjacency:
    """A list of numbers for each row, such as an op's inputs. `items[k]` belongs to `rows[k]`."""

    def __init__(self, size: int, rows: Integers, items: Integers) -> None:
        """`rows` are sorted."""
        self.size, self.rows, self.items = size, rows, items
        self.counts = np.bincount(rows, minlength=size)
        self.starts = np.append(0, np.cumsum(self.counts))
        # Python indexes these several times as fast as an array.
        self._starts, self._items = self.starts.data, items.data

    @staticmethod
    def of_pairs(size: int, rows: Integers, items: Integers) -> "Adjacency":
        order = np.argsort(rows, kind="stable")
        return Adjacency(size, rows[order], items[order])

    @staticmethod
    def of_lists(size: int, lists: Mapping[int, Collection[int]]) -> "Adjacency":
        rows = np.repeat(np.fromiter(lists, np.intp), np.fromiter(map(len, lists.values()), int))
        items = np.fromiter(chain.from_iterable(lists.values()), np.intp)
        return Adjacency.of_pairs(size, rows, items)

    @staticmethod
    def union(*parts: "Adjacency") -> "Adjacency":
        rows, items = np.hstack([(part.rows, part.items) for part in parts])
        return Adjacency.of_pairs(parts[0].size, rows, items)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, row: int) -> list[int]:
        return self._items[self._starts[row] : self._starts[row + 1]].tolist()

    def __iter__(self) -> Iterator[list[int]]:
        return map(self.__getitem__, range(self.size))

    def between(self, start: int, stop: int) -> list[int]:
        """The items of those rows."""
        return self._items[self._starts[start] : self._starts[stop]].tolist()

    def only(self, entries: Mask) -> "Adjacency":
        return Adjacency(self.size, self.rows[entries], self.items[entries])

    def inverse(self) -> "Adjacency":
        """From each op's inputs, each op's users."""
        return Adjacency.of_pairs(self.size, self.items, self.rows)

    def first(self) -> Integers:
        """Of each row; -1 if it has none."""
        return np.where(self.counts > 0, np.append(self.items, -1)[self.starts[:-1]], -1)

    def has_any(self, wanted: Mask) -> Mask:
        """The rows with such an item."""
        return mask_of(self.rows[wanted[self.items]], self.size)

    def items_of(self, rows: Mask) -> Mask:
        """The items that such a row has."""
        return mask_of(self.items[rows[self.rows]], self.size)

    def reached_from(self, start: Mask) -> Mask:
        """Those rows, their items, the items of those, and so on."""
        reached = bytearray(start.tobytes())
        pending = rows_where(start & (self.counts > 0))
        for row in pending:
            for item in self._items[self._starts[row] : self._starts[row + 1]]:
                if not reached[item]:
                    reached[item] = True
                    pending.append(item)
        return np.frombuffer(reached, np.bool_)


def spread(marked: Mask, sources: Integers, targets: Integers) -> Mask:
    """Passes the marks along each edge once, in the order given.

    That reaches all descendants if the edges are in topological order. A search in NumPy would
    take a round for each level, and a deep network has thousands.
    """
    is_open = ~marked[targets]
    reached = bytearray(marked.tobytes())
    for source, target in zip(sources[is_open].data, targets[is_open].data, strict=True):
        if reached[source]:
            reached[target] = True
    return np.frombuffer(reached, np.bool_)
