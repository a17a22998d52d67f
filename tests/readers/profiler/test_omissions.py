"""A profile that lacks ops or kernels says so."""

import pytest

import tb_opgraph
from tests.support.profiles import call, codes, event, measure, xspace


def steps_with(cheap_ops_by_step):
    events = []
    for number, has_cheap_ops in enumerate(cheap_ops_by_step):
        at = number * 2000
        events.append(call("__inference_train_1", at, 1500))
        for layer in range(10):
            start = at + 150 * layer
            events.append(event(f"gradient_tape/d{layer}/MatMul:MatMul", start, 100))
            if has_cheap_ops:
                events.append(event(f"d{layer}/ReadVariableOp:ReadVariableOp", start + 110, 4))
    return measure(xspace({"/host:CPU": {"python": events}}))


@pytest.mark.parametrize(
    ("cheap_ops", "is_raised"),
    [([True, True], False), ([False, False], True), ([True, False], True)],
    ids=["fresh", "trained", "dropping out"],
)
def test_cheap_ops_that_are_no_longer_traced(cheap_ops, is_raised):
    assert ("untraced_ops" in codes(steps_with(cheap_ops))) == is_raised


def test_a_function_of_large_ops_lacks_nothing():
    events = [call("__inference_f_1", 0, 100), event("MatMul:MatMul", 2, 95)]
    assert codes(measure(xspace({"/host:CPU": {"python": events}}))) == []


@pytest.mark.parametrize(
    ("call_us", "ops_us", "is_raised"),
    [(1000, [20], True), (1000, [20, 1], True), (130, [20], False), (130, [20, 1], False)],
    ids=["long call", "long call, one quick op stayed", "bare call", "bare call, one quick op"],
)
def test_a_call_that_its_ops_do_not_explain(call_us, ops_us, is_raised):
    ops = (event(f"op{n}:MatMul", 2 + 30 * n, us) for n, us in enumerate(ops_us))
    events = [call("__inference_f_1", 0, call_us), *ops]
    snapshot = measure(xspace({"/host:CPU": {"python": events}}))
    assert codes(snapshot) == ["untraced_ops"] * is_raised


def test_the_first_steps_of_a_real_model_lack_nothing(tf, tmp_path):
    model = tf.keras.Sequential([tf.keras.Input((8,)), *(tf.keras.layers.Dense(8) for _ in "abc")])
    model.compile("adam", "mse")
    x = tf.ones((4, 8))
    model.train_on_batch(x, x)
    with tf.profiler.experimental.Profile(str(tmp_path)):
        for _ in range(3):
            model.train_on_batch(x, x)
    assert "untraced_ops" not in codes(tb_opgraph.load(tmp_path))


def test_events_that_a_gpus_profiler_dropped(tf):
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    warning = "GPU 0 dropped 4096 activity events"
    data = xspace({"/host:CPU": {"python": [event("a:MatMul", 0, 5)]}})
    snapshot = measure(data + xplane_pb2.XSpace(warnings=[warning]).SerializeToString())
    (finding,) = (each for each in snapshot.findings if each.code == "dropped_events")
    assert warning in finding.message


def test_a_real_profile_that_has_kernels_for_half_its_steps(real_logs):
    findings = tb_opgraph.load(real_logs / "jax-gpu-partly-recorded").findings
    (finding,) = (each for each in findings if each.code == "steps_without_kernels")
    assert "step 6, step 7, step 8, step 9, step 10." in finding.message
    snapshot = tb_opgraph.load(real_logs / "jax-gpu-partly-recorded")
    assert snapshot.step_parts["compute"] == pytest.approx(717.3, abs=0.1)


@pytest.mark.parametrize(
    ("ops", "is_raised"),
    [
        (["while/body/_1/a:Mul", "while/cond/_0/less:Less"], False),
        (["while/body/_1/a:Mul"], True),
        (["a:AssignSubVariableOp", "a/read:ReadVariableOp"], False),
        (["a:AssignSubVariableOp"], True),
    ],
)
def test_an_op_whose_partner_must_have_run(ops, is_raised):
    names = ["gradient_tape/d/MatMul:MatMul", *ops * 4]
    events = [call("__inference_f_1", 0, 10), *(event(n, at, 1) for at, n in enumerate(names))]
    snapshot = measure(xspace({"/host:CPU": {"python": events}}))
    assert ("untraced_ops" in codes(snapshot)) == is_raised
