"""The peak as a function of the batch: the highest of one straight line for each moment."""

from collections.abc import Sequence

import numpy as np

from tb_opgraph.model.memory import Bytes, Growth

# A small batch peaks in the update, where one more example costs nothing. That would not hold for
# long, so the cost of an example is taken from here to this many times the batch.
_REACH = 4


def growth_of(total: Bytes, growing: Bytes, batch: int) -> list[Growth]:
    """The moments that are the peak at some batch size: the upper hull of the lines."""
    fixed = np.maximum(total - growing, 0)
    order = np.lexsort((-growing, -fixed))
    is_steeper = np.diff(np.maximum.accumulate(growing[order]), prepend=-1) > 0
    hull: list[tuple[int, int]] = []
    for point in zip(*(each[order[is_steeper]].tolist() for each in (fixed, growing)), strict=True):
        while len(hull) > 1 and _is_hidden(hull[-2], hull[-1], point):
            hull.pop()
        hull.append(point)
    return [Growth(fixed_bytes, grown / batch) for fixed_bytes, grown in hull]


def _is_hidden(low: tuple[int, int], line: tuple[int, int], steep: tuple[int, int]) -> bool:
    """Whether `steep` overtakes `low` no later than `line` does."""
    return (low[0] - steep[0]) * (line[1] - low[1]) <= (low[0] - line[0]) * (steep[1] - low[1])


def bytes_per_example(growth: Sequence[Growth], batch: int) -> int:
    def peak(examples: int) -> float:
        return max(line.fixed_bytes + examples * line.bytes_per_example for line in growth)

    return round((peak(_REACH * batch) - peak(batch)) / ((_REACH - 1) * batch))
