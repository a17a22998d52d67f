"""Arrangements of markers and calls that other versions of TensorFlow and Keras leave."""

from tb_opgraph.readers.profiles import preview_profile
from tests.support.profiles import (
    call,
    codes,
    eager,
    event,
    hlo_module,
    measure,
    self_times,
    xspace,
)

GRADIENT = "gradient_tape/d/MatMul:MatMul"


def host(*events, **threads):
    return measure(xspace({"/host:CPU": {"python": events, **threads}}))


def names(snapshot):
    return [step.name for step in snapshot.steps]


def train_call(at, number=1):
    return [call(f"__inference_train_{number}", at + 1, 8), event(GRADIENT, at + 2, 5)]


def test_keras_2_leaves_the_first_and_last_step_unmarked():
    markers = [event("train", 10, 10, step_num=6), event("train", 20, 10, step_num=8)]
    snapshot = host(*markers, *(each for at in (0, 10, 20, 30) for each in train_call(at)))
    assert names(snapshot) == ["train 4", "train 6", "train 8", "train 10"]
    assert snapshot.ops[0].timing.step_self_us.tolist() == [5] * 4


def test_unmarked_eager_steps():
    ops = [eager(op, at + delay, 2) for at in (0, 10, 20) for delay, op in ((1, "Mul"), (5, "Sub"))]
    assert names(host(event("train", 10, 9, step_num=3), *ops)) == ["train 2", "train 3", "train 4"]


def test_set_up_before_the_first_marker_is_no_step():
    snapshot = host(eager("Fill", 0, 5), event("train", 10, 9, step_num=0), eager("Mul", 11, 2))
    assert (names(snapshot), self_times(snapshot)) == (["train 0"], {"Fill": 5, "Mul": 2})


def test_training_markers_win_over_validation_and_epoch_markers():
    snapshot = host(
        event("epoch", 0, 99, step_num=0),
        *(event("train", at, 10, step_num=at // 10) for at in (0, 10)),
        *train_call(0),
        *train_call(10),
        event("test", 30, 60, step_num=0),
        call("__inference_test_2", 31, 50),
        event("d/MatMul:MatMul", 32, 40),
    )
    assert [(step.name, step.wall_us) for step in snapshot.steps] == [
        ("train 0", 10),
        ("train 1", 10),
    ]
    assert codes(snapshot) == ["work_between_steps"]


def test_a_retraced_function_is_still_the_step():
    assert len(host(*train_call(0), *train_call(10), *train_call(20, number=99)).steps) == 3


def test_small_functions_in_an_eager_step_are_no_steps():
    updates = [
        e for at in (50, 60) for e in (call("__inference_update_1", at, 5), event("sub:Sub", at, 2))
    ]
    assert codes(host(eager("MatMul", 0, 40), *updates)) == ["no_steps"]


def test_stats_encoded_in_names():
    snapshot = host(event("train#step_num=4,_r=1#", 0, 9), event("d/Relu:Relu#id=1#", 1, 2))
    assert (names(snapshot), self_times(snapshot)) == (["train 4"], {"d/Relu": 2})


def test_jax_programs_that_run_after_their_call_returned():
    calls = [
        e
        for n in (0, 1)
        for e in (event("PjitFunction(f)", n * 3, 2), event("Execute", n * 3, 1, run_id=n + 1))
    ]
    stats = {"hlo_op": "dot.1", "hlo_module": "jit_f"}
    snapshot = host(
        *calls, pool=[event("dot.1", 10 + n * 20, 15, run_id=n + 1, **stats) for n in (0, 1)]
    )
    assert snapshot.ops[0].timing.step_self_us.tolist() == [15, 15]


def test_a_cluster_is_not_charged_for_waiting_on_its_instructions():
    instruction = event("dot.1", 10, 70, hlo_op="dot.1", hlo_module="m")
    snapshot = host(event("c/xla_run:_XlaRun", 0, 100), pool=[instruction])
    assert self_times(snapshot) == {"c/xla_run": 30, "dot.1": 70}


def test_work_that_an_instruction_hands_off_is_reported():
    instruction = event("conv", 0, 5, hlo_op="conv", hlo_module="m")
    snapshot = host(instruction, pool=[event("end: conv", 905, 0)])
    (finding,) = (each for each in snapshot.findings if each.code == "xla_handed_off_work")
    assert "conv 900 µs" in finding.message


def test_tensorflow_2_15_times_only_the_whole_cluster():
    stats = {"name": "StatefulPartitionedCall", "kernel_type": "StatefulPartitionedCall"}
    start = event("ExecutorState::ProcessAsync::Start", 1, 80)
    start.stats = stats
    lines = {"t": [call("__inference_f_1", 0, 90), start]}
    data = xspace({"/host:CPU": lines}, {"m(1)": hlo_module(("dot", "dot", "d/MatMul:MatMul"))})
    assert preview_profile([("h.xplane.pb", data)]).op_names == {"d/MatMul"}
    snapshot = measure(data)
    assert (self_times(snapshot), codes(snapshot)) == (
        {"StatefulPartitionedCall": 80},
        ["xla_cluster_only"],
    )


def test_a_call_that_xla_did_not_compile_has_no_time_of_its_own():
    """A profile holds every program that the process ever compiled, so they prove nothing."""
    starts = [event("ExecutorState::ProcessAsync::Start", at, 20) for at in (1, 30)]
    for start, name in zip(starts, ("plain", "compiled"), strict=True):
        start.stats = {"name": name, "kernel_type": "PartitionedCall"}
    lines = {
        "t": [call("__inference_f_1", 0, 90), starts[0], event("PartitionedCallOp", 3, 9)],
        "u": [starts[1], event("lstm/MatMul:MatMul", 60, 7)],
    }
    data = xspace({"/host:CPU": lines}, {"m(1)": hlo_module(("dot", "dot", "d/MatMul:MatMul"))})
    assert self_times(measure(data)) == {"compiled": 20, "lstm/MatMul": 7}


def test_jax_programs_without_a_link_to_their_call_are_the_steps():
    markers = [event("train", n * 3, 2, step_num=n) for n in (0, 1)]
    stats = {"hlo_op": "dot.1", "hlo_module": "jit_f"}
    runs = [event("dot.1", 10 + n * 20, 15, run_id=n + 1, **stats) for n in (0, 1)]
    snapshot = host(*markers, pool=runs)
    assert [step.wall_us for step in snapshot.steps] == [20, 15]
    assert snapshot.ops[0].timing.step_self_us.tolist() == [15, 15]


def test_tensorflow_2_2_tells_training_from_validation_by_a_stat():
    kinds = ((0, "train"), (10, "test"))
    markers = [event("TraceContext", at, 10, step_num=0, graph_type=kind) for at, kind in kinds]
    assert names(host(*markers, *train_call(0), event("d/Relu:Relu", 12, 1))) == ["train 0"]


def test_dataset_functions_on_the_steps_threads():
    def executor(at, run):
        return [event("ExecutorState::Process", at, 5, id=run), event("Cast:Cast", at + 1, run)]

    snapshot = host(
        call("__inference_f_1", 0, 90),
        event("FunctionRun", 1, 1, id=1),
        data=[event("InstantiatedCapturedFunction::RunAsync", 8, 1, id=2)],
        pool=[*executor(2, run=3), *executor(10, run=2), *executor(20, run=1)],
    )
    assert self_times(snapshot) == {"Cast": 1, "dataset/Cast": 5}
