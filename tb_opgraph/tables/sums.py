"""How a group of ops gets its figure from theirs. NaN is what the log does not say."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Positions = NDArray[np.intp]


@dataclass(frozen=True, slots=True)
class Groups:
    """Op `members[i]` is in group `codes[i]`. An op can be in several, as it is in layers."""

    members: Positions
    codes: Positions
    size: int
    # Every op's value of the measure with this key.
    numbers: Callable[[str], Floats]

    def only(self, ops: Mask) -> "Groups":
        kept = ops[self.members]
        return Groups(self.members[kept], self.codes[kept], self.size, self.numbers)

    def counts(self) -> Positions:
        return np.bincount(self.codes, minlength=self.size)


Sum = Callable[[Groups, str], Floats]


def added(groups: Groups, key: str) -> Floats:
    """Of the ops that have a value; unknown if none has."""
    values = groups.numbers(key)
    known = groups.only(~np.isnan(values))
    return np.where(
        known.counts() > 0, np.bincount(known.codes, values[known.members], known.size), np.nan
    )


def largest(groups: Groups, key: str) -> Floats:
    found = np.full(groups.size, np.nan)
    np.fmax.at(found, groups.codes, groups.numbers(key)[groups.members])
    return found


def or_none(values: Floats) -> list[float | None]:
    return [None if value != value else value for value in values.tolist()]
