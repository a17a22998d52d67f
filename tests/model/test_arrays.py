import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tb_opgraph.model.arrays import count_up_to, distinct_rows

MOMENTS = st.integers(0, 50).map(float) | st.just(-np.inf)


@given(st.lists(MOMENTS), st.lists(st.tuples(MOMENTS, st.integers(1, 300))))
def test_counting_by_blocks_gives_what_a_search_for_each_moment_does(edges, runs):
    ordered = np.sort(edges)
    moments = np.array([moment for moment, length in runs for _ in range(length)])
    assert np.array_equal(count_up_to(ordered, moments), np.searchsorted(ordered, moments, "right"))


@given(st.lists(st.tuples(*[st.sampled_from([-1, 0, 1, 7, 2_000_000_000])] * 3)))
def test_distinct_rows_are_numbered_in_sorted_order(rows):
    samples, group = distinct_rows(*np.array(rows, np.int32).reshape(-1, 3).T)
    expected = sorted(set(rows))
    assert [rows[sample] for sample in samples] == expected
    assert [expected[number] for number in group] == rows
