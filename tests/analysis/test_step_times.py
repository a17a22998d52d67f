"""Ops that ran once in a long profile take no memory for the other steps."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tb_opgraph
from tb_opgraph.analysis.replay.tasks import typical_steps
from tb_opgraph.analysis.some_steps import one_step
from tb_opgraph.analysis.step_time import StepTime, recurring
from tb_opgraph.export.json_export import json_chunks
from tb_opgraph.model.step_parts import Cause
from tb_opgraph.model.step_times import (
    RareTimes,
    added,
    in_each_step,
    in_runs,
    in_steps,
    packed,
    step_count,
)
from tb_opgraph.model.trace import Step
from tb_opgraph.terminal.summary import summary_text
from tests.support.event_files import read_export
from tests.support.profiles import event, xspace

STEPS = 300
ROWS = st.dictionaries(st.integers(0, STEPS - 1), st.integers(1, 99), max_size=60)


@given(st.lists(ROWS, min_size=1, max_size=6))
def test_packed_times_add_up_as_arrays_do(rows):
    arrays = [np.array([float(row.get(step, 0)) for step in range(STEPS)]) for row in rows]
    total, expected = added(list(map(packed, arrays))), sum(arrays)
    assert in_each_step(total).tolist() == expected.tolist()
    assert step_count(total) == len(expected)
    assert in_each_step(in_steps(total, slice(2, 40))).tolist() == expected[2:40].tolist()


@given(ROWS, st.integers(1, STEPS))
def test_runs_of_steps_keep_the_mean_and_an_even_pace(row, count):
    times = np.array([float(row.get(step, 0)) for step in range(STEPS)])
    assert in_runs(packed(times), count).mean() == pytest.approx(times.mean())
    assert in_runs(np.full(STEPS, 7.0), count) == pytest.approx(np.full(count, 7.0))


def write_long_profile(folder, count):
    """`count` steps of one op, and in each of them another op, in a layer of its own."""
    events = []
    for step in range(count):
        events.append(event("train", 10 * step, 10, step_num=step))
        events.append(event("net/dense/MatMul:MatMul", 10 * step + 1, 5))
        events.append(event(f"once{step}/Fill:Fill", 10 * step + 7, 2))
    (folder / "host.xplane.pb").write_bytes(xspace({"/host:CPU": {"main": events}}))


def test_an_op_that_ran_once_has_its_time_in_that_step_also_in_an_export(tmp_path):
    write_long_profile(tmp_path, STEPS)
    snapshot = tb_opgraph.load(tmp_path)
    for each in (snapshot, read_export("export.json", b"".join(json_chunks(snapshot)))):
        timing = each.ops_by_name["once7/Fill"].timing
        assert isinstance(timing.by_step, RareTimes)
        assert timing.step_self_us.tolist() == [2 * (step == 7) for step in range(STEPS)]
        assert each.ops_by_name["net/dense/MatMul"].timing.step_self_us.tolist() == [5] * STEPS
        assert [one_step(each, n).ops_by_name["once7/Fill"].timing.self_us for n in (7, 8)] == [
            2,
            0,
        ]


@pytest.mark.parametrize("show", [summary_text, lambda snapshot: one_step(snapshot, 5)])
def test_memory_does_not_grow_with_ops_times_steps(tmp_path, show):
    count = 2500
    write_long_profile(tmp_path, count)
    tb_opgraph.load(tmp_path)  # with its imports
    tracemalloc.start()
    try:
        assert show(tb_opgraph.load(tmp_path))
        assert tracemalloc.get_traced_memory()[1] < 8 * count * count / 4
    finally:
        tracemalloc.stop()


def test_one_slow_profiled_step_is_not_taken_off_the_compute():
    by_cause = {
        Cause("compute"): np.full(10, 600.0),
        Cause("communication"): np.array([17_000.0, *[2000.0] * 9]),
    }
    time = StepTime(by_cause, range(10), on_accelerator=False, unprofiled_us=2500.0)
    parts = time.by_part()
    assert (parts["compute"], parts["communication"]) == pytest.approx((500, 2000))


def test_what_the_ops_cannot_have_lost_to_the_profiler_is_pythons_and_no_wait():
    times = {"compute": 300.0, "host": 2700.0, "input_wait": 10_000.0}
    by_cause = {Cause(part): np.full(10, us) for part, us in times.items()}
    parts = StepTime(by_cause, range(10), on_accelerator=False, unprofiled_us=11_500.0).by_part()
    assert [parts[part] for part in times] == pytest.approx([30, 1470, 10_000])


@pytest.mark.parametrize("slow_steps", [1, 8])
def test_a_wait_that_the_clock_saw_survives_a_busy_machine_in_the_profiled_steps(slow_steps):
    compute = np.where(np.arange(10) < slow_steps, 500_000.0, 15_000.0)
    by_cause = {Cause("compute"): compute, Cause("input_wait"): np.full(10, 82_000.0)}
    clock = {"unprofiled_us": 95_000.0, "unprofiled_fetches_us": [82_000.0] * 10}
    parts = StepTime(
        by_cause, range(10), on_accelerator=False, dispatch_share=0.0, **clock
    ).by_part()
    assert (parts["compute"], parts["input_wait"]) == pytest.approx((13_000, 82_000))


def test_a_run_that_waited_less_than_its_profiled_steps_keeps_most_of_its_compute():
    by_cause = {Cause("compute"): np.full(10, 10_000.0), Cause("input_wait"): np.full(10, 64_000.0)}
    options = {"on_accelerator": False, "unprofiled_us": 60_000.0, "dispatch_share": 0.1}
    parts = StepTime(by_cause, range(10), **options).by_part()
    assert (parts["compute"], parts["input_wait"]) == pytest.approx((7470, 52_530), rel=0.01)


@pytest.mark.parametrize("period", [1, 8, 32])
def test_the_steps_that_are_replayed_hold_their_share_of_a_loaders_bursts(period):
    walls = [1000.0 + 1000 * period * (number % period == 0) for number in range(256)]
    trace = SimpleNamespace(step=np.repeat(np.arange(256), 1000))
    steps = [Step(f"{n}", 0.0, us) for n, us in enumerate(walls)]
    chosen = typical_steps(trace, steps, range(256))
    assert len(chosen) < 64 or period > 8
    assert recurring(np.array(walls)[chosen]) == pytest.approx(2000, rel=0.05)
