"""The columns do what lists of lists would."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tb_opgraph.model.columns import Adjacency, Categories, mask_of, rows_where, spread

SIZE = 8
ROWS = st.integers(0, SIZE - 1)
LISTS = st.dictionaries(ROWS, st.lists(ROWS, max_size=3))


def reachable(lists, start):
    found = set(start)
    for _ in range(SIZE):
        found |= {item for row in found for item in lists.get(row, ())}
    return sorted(found)


@given(st.lists(st.sampled_from(["a", "B", "b", None])))
def test_categories(column):
    categories = Categories.of(column)
    assert list(categories) == [categories[row] for row in range(len(column))] == column
    assert categories.among("a", None).tolist() == [each in ("a", None) for each in column]
    assert list(categories.mapped(lambda each: each == "b")) == [each == "b" for each in column]
    assert set(categories.at(categories.among("b")).distinct()) == {"b"} & set(column)


@given(LISTS, st.sets(ROWS))
def test_adjacency(lists, chosen):
    edges, mask = Adjacency.of_lists(SIZE, lists), mask_of(chosen, SIZE)
    rows = [lists.get(row, []) for row in range(SIZE)]
    assert list(edges) == rows
    assert list(edges.inverse().inverse()) == list(map(sorted, rows))
    assert edges.first().tolist() == [[*items, -1][0] for items in rows]
    assert edges.has_any(mask).tolist() == [not chosen.isdisjoint(items) for items in rows]
    assert rows_where(edges.items_of(mask)) == sorted({i for row in chosen for i in rows[row]})
    assert rows_where(edges.reached_from(mask)) == reachable(lists, chosen)


@given(LISTS, st.sets(ROWS))
def test_one_sweep_reaches_all_descendants_in_topological_order(lists, chosen):
    later = {row: [item for item in items if item > row] for row, items in lists.items()}
    edges = Adjacency.of_lists(SIZE, later)
    marked = spread(mask_of(chosen, SIZE), edges.rows, edges.items)
    assert np.flatnonzero(marked).tolist() == reachable(later, chosen)
