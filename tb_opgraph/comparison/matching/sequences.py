"""Pairs the items of two sequences, keeping their order, in close to linear time."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise
from typing import Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)
Pairs = list[tuple[int, int]]

# A stretch that needs a larger table is cut into pieces first.
_WHOLE_TABLE_CELLS = 4_000
_BAND_CELLS = 200_000
# How far the best path may stray beyond what the difference in length forces on it.
_BAND = 24


class Aligner(Generic[Item]):
    """`score` is positive for two items that may pair. `label` is the part that outlasts edits."""

    def __init__(
        self, score: Callable[[Item, Item], float], label: Callable[[Item], Hashable]
    ) -> None:
        self._score, self._label = score, label

    @staticmethod
    def is_exact_for(one: int, other: int) -> bool:
        """Longer sequences are first cut at equal items."""
        return one * other <= _WHOLE_TABLE_CELLS

    def __call__(self, a: Sequence[Item], b: Sequence[Item]) -> Pairs:
        pairs: Pairs = []
        stretches = [(range(len(a)), range(len(b)), True)]
        while stretches:
            first, second, may_anchor = stretches.pop()
            if not self.is_exact_for(len(first), len(second)):
                first, second = self._without_equal_ends(a, b, first, second, pairs)
            xs, ys = a[first.start : first.stop], b[second.start : second.stop]
            is_large = not self.is_exact_for(len(xs), len(ys))
            if is_large and may_anchor and (anchors := self._anchors(xs, ys)):
                pairs += [(first[i], second[j]) for i, j in anchors]
                ends = [(-1, -1), *anchors, (len(xs), len(ys))]
                for (i, j), (k, m) in pairwise(ends):
                    # Anchoring anew only in much smaller gaps bounds the depth.
                    stretches.append((first[i + 1 : k], second[j + 1 : m], k - i < 0.9 * len(xs)))
            elif len(xs) > 1 < len(ys) and _band_cells(len(xs), len(ys)) > _BAND_CELLS:
                i, j = len(xs) // 2, len(ys) // 2
                stretches += [(first[:i], second[:j], False), (first[i:], second[j:], False)]
            elif xs and ys:
                pairs += [(first[i], second[j]) for i, j in self._best(xs, ys)]
        return sorted(pairs)

    def _without_equal_ends(
        self, a: Sequence[Item], b: Sequence[Item], first: range, second: range, pairs: Pairs
    ) -> tuple[range, range]:
        for end, rest in ((0, slice(1, None)), (-1, slice(-1))):
            while first and second and a[first[end]] == b[second[end]]:
                pairs.append((first[end], second[end]))
                first, second = first[rest], second[rest]
        return first, second

    def _anchors(self, xs: Sequence[Item], ys: Sequence[Item]) -> Pairs:
        """Items that occur once on each side, as in patience diff."""
        found = _unique_pairs(xs, ys) or [
            (i, j)
            for i, j in _unique_pairs([*map(self._label, xs)], [*map(self._label, ys)])
            if self._score(xs[i], ys[j]) > 0
        ]
        return _longest_ordered(found)

    def _best(self, xs: Sequence[Item], ys: Sequence[Item]) -> Pairs:
        """The highest sum of scores near the diagonal. In a draw, the earliest items pair."""
        below, above = _BAND + max(0, len(xs) - len(ys)), _BAND + max(0, len(ys) - len(xs))
        # best[i][j] is for xs[i:] and ys[j:].
        best: list[dict[int, float]] = [{} for _ in range(len(xs) + 1)]
        for i in reversed(range(len(xs))):
            x, row, later, value = xs[i], best[i], best[i + 1], 0.0
            for j in reversed(range(max(0, i - below), min(len(ys), i + above + 1))):
                score = self._score(x, ys[j])
                paired = score + later.get(j + 1, 0.0) if score > 0 else 0.0
                row[j] = value = max(value, later.get(j, 0.0), paired)
        pairs, i, j = [], 0, 0
        while i < len(xs) and (value := best[i].get(j, 0.0)):
            score = self._score(xs[i], ys[j])
            if score > 0 and score + best[i + 1].get(j + 1, 0.0) >= value - 1e-9:
                pairs.append((i, j))
                i, j = i + 1, j + 1
            elif best[i + 1].get(j, 0.0) > best[i].get(j + 1, 0.0):
                i += 1
            else:
                j += 1
        return pairs


def _band_cells(one: int, other: int) -> int:
    return min(one * other, min(one, other) * (abs(one - other) + 2 * _BAND))


def _unique_pairs(xs: Sequence[Hashable], ys: Sequence[Hashable]) -> Pairs:
    in_x, in_y = Counter(xs), Counter(ys)
    places = {y: j for j, y in enumerate(ys)}
    return [(i, places[x]) for i, x in enumerate(xs) if in_x[x] == 1 == in_y[x]]


def _longest_ordered(pairs: Pairs) -> Pairs:
    """Of pairs sorted by their first index, the most whose second index rises too."""
    tails: list[int] = []
    lengths = []
    for _, j in pairs:
        length = bisect_left(tails, j)
        tails[length : length + 1] = [j]
        lengths.append(length)
    kept: Pairs = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(tails) - 1 - len(kept):
            kept.append(pair)
    return kept[::-1]
