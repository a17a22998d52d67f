import itertools

from hypothesis import given
from hypothesis import strategies as st

from tb_opgraph.analysis.alignment import certain_pairs

sequences = st.text("abc", max_size=7)


def longest_alignments(a, b):
    for length in range(min(len(a), len(b)), -1, -1):
        found = [
            set(zip(left, right, strict=True))
            for left in itertools.combinations(range(len(a)), length)
            for right in itertools.combinations(range(len(b)), length)
            if all(a[i] == b[j] for i, j in zip(left, right, strict=True))
        ]
        if found:
            return found
    raise AssertionError("the empty alignment always exists")


@given(sequences, sequences)
def test_pairs_are_those_that_every_longest_alignment_has(a, b):
    alignments = longest_alignments(a, b)
    is_similar = len(alignments[0]) >= 0.8 * min(len(a), len(b))
    assert certain_pairs(a, b) == (sorted(set.intersection(*alignments)) if is_similar else [])


def test_an_item_that_may_be_either_of_two_is_left_out():
    assert certain_pairs("abbc", "abc") == [(0, 0), (3, 2)]


def test_unrelated_sequences_have_no_pairs():
    assert certain_pairs("axyz", "apqr") == []


def test_long_sequences_are_aligned():
    long = [number % 97 for number in range(8000)]
    assert len(certain_pairs(long, [*long[:4000], "extra", *long[4000:]])) == 8000
