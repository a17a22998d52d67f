"""Figures that stand side by side agree, for every framework."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tb_opgraph
from tb_opgraph.drawing.box_times import box_times_us
from tb_opgraph.drawing.build import build_hierarchy
from tb_opgraph.model.memory import DeviceMemory, Growth
from tb_opgraph.model.phase import PHASES
from tb_opgraph.tables.batch_fit import batches_that_fit
from tb_opgraph.tables.layers import layer_table
from tb_opgraph.tables.memory import memory_view
from tb_opgraph.tables.op_details import op_details
from tb_opgraph.tables.search import Search

TESTS = Path(__file__).parents[1]
LOGS = [f"compatibility/e38b808/{name}/logdir" for name in ("tensorflow", "pytorch", "jax")]
# With activation checkpointing.
LOGS += ["readers/pytorch/traces/capture"]


@pytest.fixture(scope="module", params=LOGS)
def snapshot(request):
    return tb_opgraph.load(TESTS / request.param)


@given(st.sets(st.sampled_from(PHASES), min_size=1))
def test_a_layers_row_adds_up_whichever_phases_are_shown(snapshot, phases):
    table = layer_table(snapshot, Search(), ["name", *phases, "time"])
    parts = [column["key"] for column in table["shown"][1:-1]]
    for values in (row["values"] for row in (table["whole"], *table["layers"])):
        assert sum(values[key] or 0 for key in parts) == pytest.approx(values["time"] or 0)


def test_the_parts_of_memory_add_up_to_its_peak(snapshot):
    memory = memory_view(snapshot, None, None, Search())["memory"]
    peak, *parts = (memory["values"][m["key"]] for m in memory["measures"] if m["unit"] == "bytes")
    assert sum(filter(None, parts)) == peak == snapshot.memory[0].peak_bytes


@given(st.lists(st.builds(Growth, st.integers(0, 999), st.integers(0, 20))), st.integers(1, 2000))
def test_the_bytes_per_example_give_the_largest_batch(moments, size):
    def fits(batch):
        return all(m.fixed_bytes + batch * m.bytes_per_example <= size for m in moments)

    for fit in batches_that_fit(DeviceMemory("cpu", "shapes", 1, growth=moments), [size]):
        assert (fit.batch == 0 or fits(fit.batch)) and not fits(fit.batch + 1)
        room = size - fit.fixed_bytes
        assert fit.batch == (room // fit.bytes_per_example if room > 0 else 0)


@given(st.integers(0, 999), st.integers(0, 20), st.integers(1, 5), st.integers(1000, 10**7))
def test_with_a_square_the_batch_still_fits_and_follows_from_its_row(fixed, linear, square, size):
    fit = DeviceMemory("cpu", "shapes", 1, growth=[Growth(fixed, linear, square)]).fit(size)
    needs = [fixed + n * linear + n * n * square for n in (fit.batch, fit.batch + 1)]
    assert needs[0] <= size < needs[1]
    assert (size - fit.fixed_bytes) / fit.bytes_per_example == pytest.approx(
        fit.batch + 0.5, abs=0.5001
    )


def test_the_panel_of_a_box_has_the_times_on_the_box(snapshot):
    hierarchy = build_hierarchy(snapshot, "forward")
    boxes = [box for box in hierarchy.root.walk() if box.op and box.op.phase == "forward"]
    assert any(box.op.timing for box in boxes)
    for box in boxes:
        times, panel = (
            box_times_us(box, hierarchy, snapshot),
            op_details(snapshot, box.op, snapshot),
        )
        assert (panel["self"] or 0) == pytest.approx(times.get("forward", 0))
        backward = sum(op["self"] or 0 for op in panel["related"]["backward_ops"]["ops"])
        assert backward == pytest.approx(times.get("backward", 0))
