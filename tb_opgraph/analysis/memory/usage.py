"""How many bytes are in use at each moment."""

from collections.abc import Sequence

import numpy as np

from tb_opgraph.model.arrays import Integers, Mask, distinct
from tb_opgraph.model.memory import Bytes, Lifetimes
from tb_opgraph.model.trace import Step


class Usage:
    """The moments in a window at which a block comes or goes. The first is the window's start.

    A block is in use from its start up to, and not including, its end.
    """

    def __init__(self, lifetimes: Lifetimes, begin: float = -np.inf, end: float = np.inf) -> None:
        self._lifetimes = lifetimes
        changes = np.concatenate((lifetimes.start, lifetimes.end))
        self.moments = distinct(np.append(changes[(changes > begin) & (changes < end)], begin))
        # For each block: the first moment at which it is in use, and the first at which it is not.
        self.first: Integers = np.searchsorted(self.moments, lifetimes.start)
        self.last: Integers = np.searchsorted(self.moments, lifetimes.end).clip(min=self.first)
        self.made_here: Mask = (lifetimes.start > begin) & (lifetimes.start < end)
        padding = lifetimes.padding_bytes
        self.padding = np.zeros_like(lifetimes.size_bytes) if padding is None else padding

    def of(self, sizes: Bytes) -> Bytes:
        """The sum of `sizes` over the blocks in use, at each moment."""
        change = np.zeros(len(self.moments) + 1, np.int64)
        np.add.at(change, self.first, sizes)
        np.subtract.at(change, self.last, sizes)
        return np.cumsum(change[:-1])

    def in_use(self, moment: int) -> Mask:
        return (self.first <= moment) & (moment < self.last)

    @property
    def unlisted_bytes(self) -> int:
        """What was there before the log, and has no row. Negative if the rows claim more."""
        blocks = self._lifetimes
        if blocks.initial_bytes is None:
            return 0
        listed = (blocks.size_bytes + self.padding)[np.isneginf(blocks.start)]
        return blocks.initial_bytes - int(listed.sum())

    def total(self) -> Bytes:
        return self.of(self._lifetimes.size_bytes + self.padding) + self.unlisted_bytes


def fullest_step(lifetimes: Lifetimes, steps: Sequence[Step]) -> tuple[Step | None, Usage]:
    """A step reaches to the start of the next, so that nothing between two steps is lost."""
    whole = Usage(lifetimes)
    timed = sorted((step.start_us, n) for n, step in enumerate(steps) if step.start_us is not None)
    if lifetimes.basis != "allocator" or not timed:
        return None, whole
    starts = np.array([start for start, _ in timed])
    # Of equal peaks the last: a profile's first step is the likeliest to be cut off.
    peak = whole.moments[::-1][np.argmax(whole.total()[::-1])]
    index = max(int(np.searchsorted(starts, peak, side="right")) - 1, 0)
    begin = np.nextafter(starts[index], -np.inf) if index else -np.inf
    end = starts[index + 1] if index + 1 < len(starts) else np.inf
    return steps[timed[index][1]], Usage(lifetimes, begin, end)
