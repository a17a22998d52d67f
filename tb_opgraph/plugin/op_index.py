"""A snapshot's ops as arrays, built as they are needed, so that a request loops over no op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.plugin.columns import COLUMNS, Context, context_of
from tb_opgraph.plugin.derived import per_snapshot

Mask = NDArray[np.bool_]
Positions = NDArray[np.intp]


@dataclass(frozen=True, slots=True)
class Categories:
    """A text column: its distinct values, and which of them each op has."""

    values: Sequence[str | None]
    codes: Positions

    def where(self, wanted: Callable[[str | None], bool]) -> Mask:
        return np.array([wanted(value) for value in self.values], dtype=bool)[self.codes]


class OpIndex:
    def __init__(self, ops: Sequence[Op], context: Context) -> None:
        self.ops = ops
        self.context = context
        self._categories: dict[str, Categories] = {}
        self._numbers: dict[str, NDArray[np.float64]] = {}

    @cached_property
    def is_plumbing(self) -> Mask:
        return np.array([op.is_plumbing for op in self.ops], dtype=bool)

    def categories(self, column: str) -> Categories:
        if column not in self._categories:
            values = self._values(column)
            code_of = {value: code for code, value in enumerate(dict.fromkeys(values))}
            codes = np.fromiter(map(code_of.__getitem__, values), np.intp, len(values))
            self._categories[column] = Categories(list(code_of), codes)
        return self._categories[column]

    def numbers(self, column: str) -> NDArray[np.float64]:
        """Each op's value or, for text, its rank. NaN where it has none."""
        if column not in self._numbers:
            values = self._ranks(column) if COLUMNS[column].is_text else self._values(column)
            self._numbers[column] = np.array(values, dtype=np.float64)
        return self._numbers[column]

    def sort(self, positions: Positions, column: str, descending: bool) -> Positions:
        """Ops without a value come last in either direction; ties stay in graph order."""
        keys = self.numbers(column)[positions]
        return positions[np.argsort(-keys if descending else keys, kind="stable")]

    def _values(self, column: str) -> Sequence[Any]:
        return COLUMNS[column].values(self.ops, self.context)

    def _ranks(self, column: str) -> NDArray[np.float64]:
        if column == "name":
            # Names are unique, so there are no categories to find.
            return _text_ranks(self._values(column))
        categories = self.categories(column)
        return _text_ranks(categories.values)[categories.codes]


def _text_ranks(texts: Sequence[str | None]) -> NDArray[np.float64]:
    folded = [(text or "").lower() for text in texts]
    ranks = np.empty(len(texts))
    ranks[sorted(range(len(texts)), key=folded.__getitem__)] = np.arange(len(texts))
    ranks[[text is None for text in texts]] = np.nan
    return ranks


@per_snapshot
def op_index(snapshot: Snapshot) -> OpIndex:
    return OpIndex(snapshot.ops, context_of(snapshot))
