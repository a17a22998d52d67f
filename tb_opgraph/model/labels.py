"""A profile's labels in columns. Without their names, tens of thousands are a few dozen."""

from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any, overload

from tb_opgraph.model.arrays import Integers, Mask, distinct_rows, numbered
from tb_opgraph.model.columns import Categories
from tb_opgraph.model.trace import Indices, Label

_WITHOUT_NAME = itemgetter(slice(1, None))


class Labels(Sequence[Label]):
    def __init__(self, names: Categories[str], unnamed: Categories[Label]) -> None:
        self.names, self.unnamed = names, unnamed

    @staticmethod
    def of(labels: Sequence[Label]) -> "Labels":
        if isinstance(labels, Labels):
            return labels
        unnamed = Categories.of(map(_WITHOUT_NAME, labels)).mapped(lambda rest: Label("", *rest))
        return Labels(Categories.of(label.name for label in labels), unnamed)

    def __len__(self) -> int:
        return len(self.names)

    @overload
    def __getitem__(self, row: int) -> Label: ...
    @overload
    def __getitem__(self, row: slice) -> Sequence[Label]: ...
    def __getitem__(self, row: Any) -> Label | Sequence[Label]:
        if isinstance(row, slice):
            return self.at(row)
        return _named(self.names[row], self.unnamed[row])

    def __iter__(self) -> Iterator[Label]:
        return map(_named, self.names, self.unnamed)

    def at(self, rows: Integers | Mask | slice) -> "Labels":
        return Labels(self.names.at(rows), self.unnamed.at(rows))

    def distinct(self) -> tuple["Labels", Indices]:
        """Each label once, in the order in which they first come, and each row's number."""
        numbers = numbered(distinct_rows(self.names.codes, self.unnamed.codes)[1].tolist())[1]
        return self.at(distinct_rows(numbers)[0]), numbers

    def where(self, test: Callable[[Label], object]) -> Mask:
        """`test` sees no name."""
        return self.unnamed.where(test)


def _named(name: str, unnamed: Label) -> Label:
    return tuple.__new__(Label, (name, *unnamed[1:]))
