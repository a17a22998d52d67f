from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_opgraph.model.snapshot_labels import name_labels, with_steps

YEAR = datetime.now().year
MORNING = datetime(YEAR, 1, 2, 7, 24, 49).timestamp()


@pytest.mark.parametrize(
    ("name", "logged_at", "label"),
    [
        (f"graph (2) + {YEAR}_01_02_07_24_49", None, "2 Jan, 07:24"),
        ("train_step + 2020_10_31_17_54_47", MORNING, "train_step, 31 Oct 2020, 17:54"),
        ("graph + workers_001", MORNING, "2 Jan, 07:24"),
        ("host_123.1700000000000000000.pt.trace.json", MORNING, "2 Jan, 07:24"),
        ("baseline.json", MORNING, "baseline.json, 2 Jan, 07:24"),
        ("graph.pbtxt", None, "graph.pbtxt"),
        ("2020_13_45_00_00_00", None, "2020_13_45_00_00_00"),
        ("graph", 1e18, "graph"),
    ],
)
def test_a_label_has_the_time_and_what_the_user_named(name, logged_at, label):
    assert name_labels([(name, logged_at)]) == [label]


def test_snapshots_of_one_minute_get_their_seconds():
    named = [("graph", MORNING), ("graph (2)", MORNING + 5), ("graph (3)", MORNING + 60)]
    assert name_labels(named) == ["2 Jan, 07:24:49", "2 Jan, 07:24:54", "2 Jan, 07:25"]


@given(
    st.dictionaries(
        st.sampled_from(["graph", "graph (2)", "a", "a + step stats"]), st.integers(0, 2)
    )
)
def test_no_two_labels_are_the_same(seconds):
    labels = name_labels([(name, MORNING + later) for name, later in seconds.items()])
    assert len(set(labels)) == len(seconds)


@pytest.mark.parametrize(
    ("steps", "suffix"),
    [
        ([f"step {n}" for n in range(3, 13)], ", steps 3 to 12"),
        (["step 7"], ", step 7"),
        (["step 1", "step 2", "step 9"], ", 3 steps"),
        (["warm", "cold"], ", 2 steps"),
        (["whole profile"], ""),
        ([], ""),
    ],
)
def test_a_label_ends_with_the_steps(steps, suffix):
    assert with_steps("x", steps) == f"x{suffix}"
