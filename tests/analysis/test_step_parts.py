"""The parts of a step, on fixed samples."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_opgraph.analysis.some_steps import one_step
from tests.support.profiles import eager, event
from tests.support.timed_steps import GRADIENT, MS, kernel, parts, run_of_steps, step_call


def test_a_step_lasts_until_the_next_begins():
    snapshot = run_of_steps(50, lambda at: [*step_call(at, 10), event(GRADIENT, at + MS, 8 * MS)])
    assert [step.wall_us for step in snapshot.steps] == [50 * MS] * 4
    assert parts(snapshot) == {"compute": 8, "framework": 2, "host": 40}


@pytest.mark.parametrize(
    "pause",
    [
        eager("MakeIterator", 25 * MS, 5),
        event("opgraph_aside", 25 * MS, 5),
        event("opgraph_wait", 23 * MS, 5),
        event("test", 25 * MS, MS, step_num=0),
        event("EagerExecute", 25 * MS, MS, eager_op="__inference_evaluate_2", is_func=1),
    ],
    ids=[
        "new epoch",
        "cut by a capture",
        "a capture's last step",
        "validation marker",
        "validation function",
    ],
)
def test_validation_and_the_end_of_an_epoch_stay_apart(pause):
    def step(at):
        return [*step_call(at, 4), event(GRADIENT, at + MS, MS), *([pause] if not at else [])]

    snapshot = run_of_steps(20, step, marked_ms=4)
    assert [step.wall_us / MS for step in snapshot.steps] == [20, 4, 20, 4]


def test_a_function_that_runs_after_every_step_is_a_part_of_it():
    def step(at):
        logs = event("EagerExecute", at + 10 * MS, MS, eager_op="__inference_log_2", is_func=1)
        return [*step_call(at, 4), event(GRADIENT, at + MS, MS), logs]

    snapshot = run_of_steps(20, step, marked_ms=4)
    assert [step.wall_us / MS for step in snapshot.steps] == [20, 20, 20, 4]


@pytest.mark.parametrize("wait_ms", [0, 30])
def test_input_counts_only_where_the_step_waits(wait_ms):
    def step(at):
        start = at + wait_ms * MS
        fetch = [eager("IteratorGetNext", at, wait_ms * MS)] if wait_ms else []
        return [
            *fetch,
            *step_call(start, 40 - wait_ms),
            event(GRADIENT, start, (40 - wait_ms) * MS),
        ]

    def pipeline(at):
        return [
            event("Iterator::Root::Prefetch::Map", at, 40 * MS),
            event("InstantiatedCapturedFunction::Run", at, 40 * MS, id=7),
        ]

    snapshot = run_of_steps(
        40,
        step,
        ahead=pipeline,
        tf_data_private_threadpool=lambda at: [event("load:DecodeJpeg", at, 40 * MS)],
    )
    assert parts(snapshot) == {"compute": 40 - wait_ms} | ({"input_wait": 30} if wait_ms else {})
    in_pipeline = [op for op in snapshot.ops if op.type in ("Dataset", "DecodeJpeg")]
    assert sum(op.timing.self_us for op in in_pipeline) == 4 * 40 * MS


def test_ops_that_run_at_once_count_once():
    snapshot = run_of_steps(
        10,
        lambda at: [*step_call(at, 10), event(GRADIENT, at, 6 * MS)],
        pool=lambda at: [event("b/MatMul:MatMul", at + 2 * MS, 7 * MS)],
    )
    assert parts(snapshot) == {"compute": 9, "framework": 1}


def test_compiling_is_no_time_of_the_op_that_runs_the_program():
    def step(at):
        program = event("__inference_step_1:__inference_step_1", at, 100 * MS)
        return [
            *step_call(at, 100),
            program,
            event("CpuCompiler::RunBackend", at + 30 * MS, 65 * MS),
        ]

    snapshot = run_of_steps(100, step)
    assert parts(snapshot) == {"tracing": 95, "compute": 5}
    assert snapshot.ops[0].timing.self_us == 4 * 5 * MS


def test_a_callback_in_a_thread_of_its_own_holds_nothing_up():
    snapshot = run_of_steps(
        10,
        lambda at: [*step_call(at, 10), event(GRADIENT, at, 4 * MS)],
        hooks=lambda at: [event("opgraph_callback", at, 10 * MS)],
    )
    assert parts(snapshot) == {"compute": 4, "framework": 6}


def test_each_idle_gap_of_a_gpu_goes_to_what_the_host_did():
    def step(at):
        return [eager("IteratorGetNext", at, 10 * MS), *step_call(at + 10 * MS, 4)]

    def stream(at):
        copy = event("MemcpyH2D", at + 11 * MS, 2 * MS, memcpy_details="size:8")
        exchange = kernel("reduce:NcclAllReduce", at + 18 * MS, 7 * MS)
        return [copy, kernel(GRADIENT, at + 14 * MS, 6 * MS), exchange]

    assert parts(run_of_steps(30, step, gpu=stream)) == {
        "input_wait": 10,
        "framework": 2,
        "transfer": 2,
        "compute": 6,
        "communication": 5,
        "host": 5,
    }


def test_the_host_is_not_blamed_for_the_pauses_of_a_full_queue():
    def stream(at):
        return [kernel(GRADIENT, at + 10 * number, 6) for number in range(1000)]

    snapshot = run_of_steps(10, lambda at: [eager("IteratorGetNext", at, 10 * MS)], gpu=stream)
    assert parts(snapshot) == {"compute": 6, "framework": 4}


_NAMES = [GRADIENT, "b/Relu:Relu", "opgraph_fetch", "opgraph_callback", "HLO passes", "x:PyFunc"]
_EVENTS = st.lists(
    st.tuples(st.sampled_from(_NAMES), st.integers(0, 12_000), st.integers(0, 9_000)), max_size=6
)


@given(_EVENTS, _EVENTS, st.booleans())
def test_the_parts_of_every_step_add_up_to_its_wall_time(main, other, on_gpu):
    def thread(spans):
        return lambda at: [event(name, at + start, length) for name, start, length in spans]

    def step(at):
        return [*step_call(at, 5), event(GRADIENT, at, 1), *thread(main)(at)]

    def stream(at):
        return [kernel(GRADIENT, at + start, length) for _, start, length in other]

    snapshot = run_of_steps(10, step, pool=thread(other), gpu=stream if on_gpu else None)
    by_step = np.array(list(snapshot.parts_by_step.values()))
    assert (by_step >= 0).all()
    assert by_step.sum(axis=0) == pytest.approx([step.wall_us for step in snapshot.steps])
    assert sum(one_step(snapshot, 1).step_parts.values()) == pytest.approx(
        snapshot.steps[1].wall_us
    )
