"""Which items of two similar sequences correspond beyond doubt."""

from collections.abc import Hashable, Sequence

# The table takes one bit for each pair of items.
_MAX_PAIRS = 1 << 30
# Below this share of the shorter sequence, the two are not versions of one another.
_MIN_COMMON_SHARE = 0.8


def certain_pairs(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The index pairs that every longest common subsequence has, in order.

    All such subsequences lie between two extreme ones, so these are the pairs that both have.
    """
    if a == b:
        return [(index, index) for index in range(len(a))]
    if len(a) * len(b) > _MAX_PAIRS:
        return []
    one = _earliest_in_second(a, b)
    if len(one) < _MIN_COMMON_SHARE * min(len(a), len(b)):
        return []
    other = {(i, j) for j, i in _earliest_in_second(b, a)}
    return [pair for pair in one if pair in other]


def _earliest_in_second(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The longest common subsequence that takes the earliest items of `b` and the latest of `a`."""
    places: dict[Hashable, int] = {}
    for index, item in enumerate(b):
        places[item] = places.get(item, 0) | 1 << index
    # Bit j of row i is set if b[j] adds nothing to the longest subsequence with a[:i]. This is
    # the usual table, a whole row at a time.
    everything = (1 << len(b)) - 1
    rows = [everything]
    for item in a:
        matches = rows[-1] & places.get(item, 0)
        rows.append(((rows[-1] + matches) | (rows[-1] - matches)) & everything)
    pairs = []
    i, j = len(a), len(b)
    while i and j:
        if rows[i] >> (j - 1) & 1:
            j -= 1
        elif a[i - 1] == b[j - 1]:
            i, j = i - 1, j - 1
            pairs.append((i, j))
        else:
            i -= 1
    return pairs[::-1]
