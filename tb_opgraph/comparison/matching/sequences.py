"""Pairs the items of two sequences, keeping their order."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import takewhile
from typing import TypeVar

import numpy as np

from tb_opgraph.model.arrays import numbered

# What is known of an item, the most telling first. Two items can pair if they share the first.
Look = tuple[Hashable, ...]
Pairs = list[tuple[int, int]]
Item = TypeVar("Item")

# Longer sequences are aligned a window at a time, so that the time grows with their length.
# A score has a digit in this base for each thing of a look, and 64 bits hold seven of them.
_WINDOW = 500


def inverse(pairs: Mapping[Item, Item]) -> dict[Item, Item]:
    return {second: first for first, second in pairs.items()}


def align(a: Sequence[Look], b: Sequence[Look]) -> Pairs:
    """The most pairs; of those, the most that share the second thing; and so on."""
    if len(a) > len(b):
        return [(i, j) for j, i in align(b, a)]
    i = j = len([*takewhile(lambda n: a[n] == b[n], range(len(a)))])
    tail = len([*takewhile(lambda n: a[~n] == b[~n], range(len(a) - i))])
    pairs, end_a, end_b = [(n, n) for n in range(i)], len(a) - tail, len(b) - tail
    while i < end_a and j < end_b:
        # The longer side looks further, by as many items as it can skip at no loss.
        spare = min(max(end_b - j - (end_a - i), 0), _WINDOW)
        xs, ys = a[i : min(end_a, i + _WINDOW)], b[j : min(end_b, j + _WINDOW + spare)]
        found = [(i + x, j + y) for x, y in _best(xs, ys)]
        if (i + len(xs), j + len(ys)) == (end_a, end_b):
            pairs += found
            break
        # Later pairs are found again, with what follows them in view.
        pairs += found[: len(found) // 2 + 1]
        if found:
            i, j = pairs[-1][0] + 1, pairs[-1][1] + 1
        else:
            i, j = (i, j + spare) if spare else (i + len(xs), j + len(ys))
    return pairs + [(end_a + n, end_b + n) for n in range(tail)]


def _best(xs: Sequence[Look], ys: Sequence[Look]) -> Pairs:
    """By the usual table of the highest sums of scores. In a draw, the earliest items pair."""
    columns = (numbered(column)[1] for column in zip(*xs, *ys, strict=True))
    shared = [column[: len(xs), None] == column[len(xs) :] for column in columns]
    score = np.zeros((len(xs), len(ys)), np.int64)
    for is_shared in shared:
        score = score * (min(score.shape) + 1) + (is_shared & shared[0])
    # best[i, j] is for xs[i:] and ys[j:].
    best = np.zeros((len(xs) + 1, len(ys) + 1), np.int64)
    for i in reversed(range(len(xs))):
        row = np.maximum(best[i + 1, :-1], best[i + 1, 1:] + score[i])
        best[i, :-1] = np.maximum.accumulate(row[::-1])[::-1]
    pairs, i, j = [], 0, 0
    while best[i, j]:
        if score[i, j] and best[i, j] == best[i + 1, j + 1] + score[i, j]:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif best[i + 1, j] > best[i, j + 1]:
            i += 1
        else:
            j += 1
    return pairs
