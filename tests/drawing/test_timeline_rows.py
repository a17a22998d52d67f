import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tb_opgraph.drawing.timeline_rows import stack_rows


def rows_of(spans):
    start, end = np.array(spans, np.int64).T
    return stack_rows(start, end).tolist()


def test_nested_events_go_below_the_one_around_them():
    assert rows_of([(0, 10), (1, 4), (2, 3), (4, 9), (10, 12)]) == [0, 1, 2, 1, 0]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 9)), min_size=1))
def test_no_two_events_of_a_row_overlap(events):
    spans = sorted(
        ((start, start + length) for start, length in events), key=lambda s: (s[0], -s[1])
    )
    ends = {}
    for (start, end), row in zip(spans, rows_of(spans), strict=True):
        assert start >= ends.get(row, 0)
        assert all(ends[above] > start for above in range(row))
        ends[row] = end
