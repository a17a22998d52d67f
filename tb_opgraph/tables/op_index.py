"""A snapshot's ops as arrays, built as they are needed, so that a request loops over no op."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tb_opgraph.model.columns import Categories
from tb_opgraph.model.kinds import PLUMBING_KINDS
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.tables.derived import per_snapshot
from tb_opgraph.tables.op_measures import OP_MEASURES, OpRows, op_rows
from tb_opgraph.tables.sums import Floats, Groups, Mask, Positions, or_none


class OpIndex:
    def __init__(self, rows: OpRows) -> None:
        self.rows = rows
        self.ops = rows.ops
        self._categories: dict[str, Categories[str | None]] = {}
        self._numbers: dict[str, Floats] = {}

    @cached_property
    def is_minor(self) -> Mask:
        return np.fromiter(map(self.rows.is_minor, self.ops), bool, len(self.ops))

    @cached_property
    def only_moves(self) -> Mask:
        kinds = PLUMBING_KINDS | {"copy"}
        return np.array([op.kind in kinds for op in self.ops], dtype=bool)

    def categories(self, column: str) -> Categories[str | None]:
        if column not in self._categories:
            self._categories[column] = Categories.of(self._values(column))
        return self._categories[column]

    def numbers(self, column: str) -> Floats:
        """Each op's value or, for text, its rank. NaN where it has none."""
        if column not in self._numbers:
            values = self._ranks(column) if OP_MEASURES[column].is_text else self._values(column)
            self._numbers[column] = np.array(values, dtype=np.float64)
        return self._numbers[column]

    def sort(self, positions: Positions, column: str, descending: bool) -> Positions:
        """Ops without a value come last in either direction; ties stay in graph order."""
        keys = self.numbers(column)[positions]
        return positions[np.argsort(-keys if descending else keys, kind="stable")]

    def groups(self, column: str, positions: Positions) -> Groups:
        """Those ops, with a group for each of the column's categories."""
        categories = self.categories(column)
        codes = categories.codes[positions]
        return Groups(self.ops, positions, codes, len(categories.values), self.numbers)

    def _values(self, column: str) -> Sequence[Any]:
        return OP_MEASURES[column].values(self.rows)

    def _ranks(self, column: str) -> Floats:
        if column == "name":
            # Names are unique, so there are no categories to find.
            return text_ranks(self._values(column))
        categories = self.categories(column)
        return text_ranks(categories.values)[categories.codes]


def summed(groups: Groups, key: str) -> list[float | None]:
    """Each group's figure, in the way that the measure declares."""
    sums = OP_MEASURES[key].sums
    return [None] * groups.size if sums is None else or_none(sums(groups, key))


def text_ranks(texts: Sequence[str | None]) -> Floats:
    folded = [(text or "").lower() for text in texts]
    ranks = np.empty(len(texts))
    ranks[sorted(range(len(texts)), key=folded.__getitem__)] = np.arange(len(texts))
    ranks[[text is None for text in texts]] = np.nan
    return ranks


@per_snapshot
def op_index(snapshot: Snapshot) -> OpIndex:
    return OpIndex(op_rows(snapshot))
