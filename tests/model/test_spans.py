import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_opgraph.model.spans import parents, self_times, time_covered

SPANS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 12)), min_size=1, max_size=12)
TREES = st.recursive(
    st.tuples(st.integers(0, 3), st.just([])),
    lambda trees: st.tuples(st.integers(1, 3), st.lists(trees, max_size=3)),
)


def lay_out(tree, start, rows):
    own, children = tree
    end = start
    for child in children:
        end = lay_out(child, end, rows)
    rows.append((start, end + own - start, own))
    return end + own


@given(st.lists(TREES, min_size=1, max_size=4), st.randoms())
def test_self_time_is_what_is_left_without_children(trees, random):
    rows = []
    lay_out((1, trees), 0, rows)
    random.shuffle(rows)
    start, duration, own = np.array(rows, float).T
    assert (
        self_times(parents(np.zeros(len(rows), int), start, duration), duration).tolist()
        == own.tolist()
    )


def test_events_on_other_threads_are_not_nested():
    parent = parents(np.array([0, 1]), np.array([0.0, 2.0]), np.array([10.0, 3.0]))
    assert parent.tolist() == [-1, -1]


@given(SPANS, SPANS)
def test_time_covered(spans, others):
    ticks = {tick for start, size in others for tick in range(start, start + size)}
    (start, size), (by_start, by_size) = np.array(spans, float).T, np.array(others, float).T
    expected = [len(ticks & set(range(a, a + n))) for a, n in spans]
    assert time_covered(start, start + size, by_start, by_start + by_size) == pytest.approx(
        expected
    )
