import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tb_opgraph
from tests.support import training
from tests.support.training import (
    BATCH,
    HIDDEN,
    SKIP,
    STEPS,
    WINDOW,
    assert_layers,
    assert_timed_layers,
    capture_warnings,
    ops_of,
)


def run(tf, step, logdir, batches=6, window=WINDOW):
    for x, y in tb_opgraph.record(training.dataset(tf, batches), logdir, **window):
        step(x, y)
    return tb_opgraph.load(logdir)


def function_step(tf, **options):
    return tf.function(training.train_step(tf, training.sequential(tf)), **options)


def test_a_function(tf, logdir):
    snapshot = run(tf, function_step(tf), logdir)
    assert_timed_layers(snapshot)
    assert {op.parent for op in snapshot.ops if op.type == "MatMul"} == {None}
    fetch = snapshot.ops_by_name["IteratorGetNext"]
    assert (fetch.phase, fetch.timing.count) == ("input", STEPS)


def test_a_function_that_was_traced_long_before_without_a_batch_size(tf, logdir):
    specs = [tf.TensorSpec([None, size]) for size in (training.FEATURES, training.CLASSES)]
    step = function_step(tf, input_signature=specs)
    for x, y in training.dataset(tf):
        step(x, y)
    traces = step.experimental_get_tracing_count()
    assert_timed_layers(run(tf, step, logdir))
    assert step.experimental_get_tracing_count() == traces


def test_a_function_that_fetches_its_own_batch(tf, logdir):
    train, batches = training.train_step(tf, training.sequential(tf)), iter(training.dataset(tf))
    step = tf.function(lambda: train(*next(batches)))
    for _ in tb_opgraph.record(range(6), logdir, **WINDOW):
        step()
    assert_timed_layers(tb_opgraph.load(logdir))


def test_a_loaded_function(tf, logdir, tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(tf.ones((training.FEATURES, 3)), name="weight")
    spec = tf.TensorSpec([None, training.FEATURES])
    module.apply = tf.function(lambda x: x @ module.weight, input_signature=[spec])
    tf.saved_model.save(module, str(tmp_path / "saved"))
    loaded = tf.saved_model.load(str(tmp_path / "saved"))
    snapshot = run(tf, lambda x, _: loaded.apply(x), logdir)
    (matmul,) = (op for op in snapshot.ops if op.type == "MatMul")
    assert (matmul.flops, matmul.timing.count) == (2 * BATCH * training.FEATURES * 3, STEPS)
    assert [variable.name for variable in snapshot.variables] == ["weight"]


def test_an_eager_loop(tf, logdir):
    snapshot = run(tf, training.train_step(tf, training.sequential(tf)), logdir)
    assert_timed_layers(snapshot)
    matmul, relu = (snapshot.ops_by_name[f"net/hidden/{name}"] for name in ("MatMul", "Relu"))
    assert matmul.inputs == ["IteratorGetNext:0", "net/hidden/ReadVariableOp:0"]
    assert snapshot.ops_by_name["net/hidden/ReadVariableOp"].variable.endswith("hidden/kernel")
    assert matmul.device.endswith("CPU:0")
    assert matmul.attrs["transpose_a"] is False
    assert [(out.dtype, out.shape) for out in relu.outputs] == [("float32", (BATCH, HIDDEN))]
    assert relu.output_bytes == BATCH * HIDDEN * 4
    assert snapshot.backward_ops[relu.name] == ["gradient_tape/net/hidden/ReluGrad"]
    untimed = {op.type for op in snapshot.ops if op.origin == "graph" and op.timing is None}
    assert untimed == {"Const", "Placeholder"}


def test_an_eager_loop_without_keras_on_two_devices(tf, logdir):
    first = tf.Variable(tf.ones((training.FEATURES, 4)), name="first")
    cut_off = tf.Variable(tf.ones((training.FEATURES, 4)), name="cut_off")
    with tf.device("/cpu:1"):
        second = tf.Variable(tf.ones((4, training.CLASSES)), name="second")
    for x, y in tb_opgraph.record(training.dataset(tf), logdir, **WINDOW):
        with tf.GradientTape() as tape:
            with tf.name_scope("encoder"):
                line = inspect.currentframe().f_lineno + 1
                hidden = tf.matmul(x, first) + tf.stop_gradient(x @ cut_off)
            with tf.name_scope("decoder"), tf.device("/cpu:1"):
                output = tf.matmul(tf.nn.silu(hidden), second)
            loss = tf.reduce_mean(tf.square(output - y))
        gradients = tape.gradient(loss, [first, second])
        first.assign_sub(0.01 * gradients[0])
        second.assign_sub(0.01 * gradients[1])

    snapshot = tb_opgraph.load(logdir)
    encoder, decoder = (snapshot.ops_by_name[f"{s}/MatMul"] for s in ("encoder", "decoder"))
    assert (encoder.device[-5:], decoder.device[-5:]) == ("CPU:0", "CPU:1")
    assert (encoder.source.file, encoder.source.line) == (__file__, line)
    assert {v.name: v.status for v in snapshot.variables} == {
        "first": "updated",
        "cut_off": "no_gradient",
        "second": "updated",
    }
    for layer in ("encoder", "decoder"):
        for phase in ("forward", "backward", "optimizer"):
            assert any(op.timing for op in ops_of(snapshot, layer, phase)), (layer, phase)
    # The body of silu's custom gradient.
    (sigmoid,) = (op for op in ops_of(snapshot, "decoder", "backward") if op.type == "Sigmoid")
    assert sigmoid.forward_op == "decoder/Identity"


def test_an_eager_loop_whose_model_is_a_function(tf, logdir):
    model = training.subclassed(tf, tf.function)
    model(training.arrays(1)[0])
    # A function is differentiated for all its inputs.
    assert_timed_layers(run(tf, training.train_step(tf, model), logdir), input_gradients=1)


def test_each_call_of_one_function_is_paired_with_its_own_gradient(tf, logdir):
    squash, weight = tf.function(tf.tanh), tf.Variable(1.0)

    def step(x, _):
        with tf.GradientTape() as tape:
            x = x * weight
            for scope in ("one", "two"):
                with tf.name_scope(scope):
                    x = squash(x)
        tape.gradient(x, weight)

    ops = run(tf, step, logdir).ops
    calls = [op for op in ops if op.phase == "backward" and op.type.endswith("Call")]
    assert [op.forward_op for op in calls] == ["two/tanh", "one/tanh"]


def split_step(tf):
    model, optimizer = training.sequential(tf), tf.keras.optimizers.SGD(momentum=0.9)

    @tf.function
    def gradients_of(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x) - y))
        return tape.gradient(loss, model.trainable_variables)

    @tf.function
    def update(gradients):
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))

    return gradients_of, update


def test_several_functions(tf, logdir):
    gradients_of, update = split_step(tf)
    snapshot = run(tf, lambda x, y: update(gradients_of(x, y)), logdir)
    assert_timed_layers(snapshot)
    assert "gradients_of:0" in snapshot.ops_by_name["update"].inputs


def test_an_update_that_comes_every_few_steps_is_in_the_graph(tf, logdir):
    gradients_of, update = split_step(tf)
    for index, batch in enumerate(tb_opgraph.record(training.dataset(tf, 12), logdir, steps=6)):
        gradients = gradients_of(*batch)
        if index % 3 == 2:
            update(gradients)
    snapshot = tb_opgraph.load(logdir)
    # A step is the update with its three micro-batches.
    assert_layers(snapshot, replicas=3)
    assert (snapshot.profiled_steps, snapshot.examples_per_step) == (2, 3 * training.BATCH)
    updates = [op for op in ops_of(snapshot, "head", "optimizer") if op.type.startswith("Assign")]
    assert {op.timing.count for op in updates} == {2}


def test_a_folder_for_each_fold_with_a_shared_layer(tf, logdir):
    hidden, models = training.dense_layers(tf)[0], []
    for fold in range(2):
        head = training.dense_layers(tf)[1]
        inputs = tf.keras.Input((training.FEATURES,))
        models.append(tf.keras.Sequential([inputs, hidden, head], name="net"))
        snapshot = run(tf, tf.function(training.train_step(tf, models[-1])), logdir / f"{fold}")
        assert_timed_layers(snapshot)
        assert [variable.name for variable in snapshot.variables if variable.op is None] == []


def test_inside_a_loop_over_epochs_the_same_step_is_logged_once(tf, logdir, capsys):
    for _ in range(2):
        step = training.train_step(tf, training.sequential(tf))
        for _ in range(3):
            for x, y in tb_opgraph.record(training.dataset(tf), logdir, **WINDOW):
                step(x, y)
    assert len(list(logdir.glob("events.*"))) == len(capsys.readouterr().out.splitlines()) == 2


@pytest.mark.parametrize("skip", [0, 1])
def test_without_warm_up_the_graph_is_not_that_of_the_set_up(tf, logdir, skip):
    step = training.train_step(tf, training.subclassed(tf))
    snapshot = run(tf, step, logdir, window={"skip": skip, "steps": STEPS})
    assert_layers(snapshot)
    assert snapshot.profiled_steps == STEPS
    assert "VarHandleOp" not in {op.type for op in snapshot.ops if op.origin == "graph"}


def test_no_timed_steps(tf, logdir):
    assert_layers(run(tf, function_step(tf), logdir, window={"steps": 0}))
    assert not (logdir / "plugins").exists()


@pytest.mark.parametrize(("batches", "timed"), [(1, 0), (SKIP, 0), (SKIP + 1, 1), (SKIP + 3, 3)])
def test_a_short_loop(tf, logdir, batches, timed):
    snapshot = run(tf, function_step(tf), logdir, batches)
    assert_layers(snapshot)
    assert snapshot.profiled_steps == timed


def test_an_empty_loop_says_why_nothing_is_logged(logdir):
    with capture_warnings() as warned:
        assert list(tb_opgraph.record([], logdir)) == []
    assert len(warned) == 1
    assert "no step of the loop ran a TensorFlow op" in warned[0]


@pytest.mark.parametrize(
    ("last", "after_step", "timed"), [(0, True, 0), (3, True, 2), (3, False, 1)]
)
def test_break_keeps_the_steps_that_ran_whole(tf, logdir, last, after_step, timed):
    step = training.train_step(tf, training.sequential(tf))
    loop = tb_opgraph.record(training.dataset(tf), logdir, **WINDOW)
    for index, (x, y) in enumerate(loop):
        if index < last or after_step:
            step(x, y)
        if index == last:
            break
    snapshot = tb_opgraph.load(logdir)
    assert_layers(snapshot)
    assert snapshot.profiled_steps == timed


def test_an_exception_passes_through_and_its_step_is_left_out(tf, logdir):
    model = training.sequential(tf)
    step = training.train_step(tf, model)
    with pytest.raises(ZeroDivisionError):
        for index, (x, y) in enumerate(tb_opgraph.record(training.dataset(tf), logdir)):
            if index == 4:
                raise ZeroDivisionError(model(x))
            step(x, y)
    assert_timed_layers(tb_opgraph.load(logdir), steps=2)


def test_a_function_that_raises_midway_is_no_whole_step(tf, logdir):
    train = training.train_step(tf, training.sequential(tf))
    step = tf.function(lambda x, y: train(tf.debugging.check_numerics(x, "x"), y))
    with pytest.raises(tf.errors.InvalidArgumentError):
        for index, (x, y) in enumerate(tb_opgraph.record(training.dataset(tf), logdir)):
            step(x / float(index != 4), y)
    assert_timed_layers(tb_opgraph.load(logdir), steps=2)


def test_items_are_taken_one_at_a_time_and_the_rest_stay(tf, logdir):
    numbers = (number for number in range(20))
    for number in tb_opgraph.record(numbers, logdir, **WINDOW):
        tf.square(number)
        if number == 10:
            break
    assert list(numbers) == list(range(11, 20))


def test_it_has_the_length_of_what_it_wraps(logdir):
    assert len(tb_opgraph.record(np.zeros(7), logdir)) == 7
    with pytest.raises(TypeError):
        len(tb_opgraph.record(iter([]), logdir))


def test_inside_a_function_it_warns_and_the_loop_runs(tf, logdir):
    @tf.function
    def total():
        result = tf.constant(0, tf.int64)
        for number in tb_opgraph.record(tf.data.Dataset.range(4), logdir):
            result += number
        return result

    with capture_warnings() as warned:
        assert total() == 6
    assert len(warned) == 1
    assert "inside a tf.function" in warned[0]


@pytest.mark.parametrize("is_scalar", [True, False])
def test_an_eager_step_with_two_tapes_has_two_forward_passes(tf, logdir, is_scalar):
    model = training.sequential(tf)

    def step(x, y):
        for _ in range(2):
            with tf.GradientTape() as tape:
                errors = tf.square(model(x) - y)
                loss = tf.reduce_mean(errors) if is_scalar else errors
            x += tape.gradient(loss, model.trainable_variables)[0][0, 0]

    ops = run(tf, step, logdir, window={"steps": 0}).ops
    phases = [op.phase for op in ops if op.type == "MatMul"]
    assert phases == (["forward"] * 2 + ["backward"] * 3) * 2


def test_eagerly_recomputed_ops_keep_their_layers(tf, logdir):
    model = training.sequential(tf)
    block = tf.recompute_grad(lambda x: model(x))

    def step(x, _):
        with tf.GradientTape() as tape, tf.name_scope("block"):
            loss = tf.reduce_mean(block(x))
        tape.gradient(loss, model.trainable_variables)

    ops = run(tf, step, logdir, window={"steps": 0}).ops
    layers = [op.layer for op in ops if op.type == "MatMul" and op.phase == "backward"]
    assert sorted(layers) == ["block/net/head"] * 3 + ["block/net/hidden"] * 3


def test_the_graph_is_not_that_of_an_epochs_short_last_batch(tf, logdir):
    x, y = training.arrays(1)
    step = training.train_step(tf, training.sequential(tf))
    for batch in tb_opgraph.record([(x, y), (x[:3], y[:3])] * 4, logdir, **WINDOW):
        step(*batch)
    assert_layers(tb_opgraph.load(logdir))


@pytest.mark.parametrize("kind", ["lengths", "accumulation", "break"])
def test_epochs_whose_steps_vary_are_logged_once(tf, logdir, kind):
    weight = tf.Variable(1.0)
    for epoch in range(3):
        lengths = range(epoch + 1, epoch + 9) if kind == "lengths" else [4] * 8
        batches = [tf.ones((2, length)) for length in lengths]
        for index, x in enumerate(tb_opgraph.record(batches, logdir, **WINDOW)):
            total = tf.reduce_sum(x * weight)
            if kind == "accumulation" and index % 3 == 2:
                weight.assign(total)
            if kind == "break" and index == SKIP + 1:
                break
    assert len(list(logdir.glob("events.*"))) == 1


def test_an_iterator_still_answers_next(tf, logdir):
    numbers = tb_opgraph.record(iter(range(20)), logdir, steps=10)
    for _ in range(SKIP + 1):
        tf.square(next(numbers))
    for number in numbers:
        tf.square(number)
        break
    assert tb_opgraph.load(logdir).profiled_steps == 2


def test_a_step_that_is_a_whole_epoch_is_given_up(tf, logdir, monkeypatch):
    monkeypatch.setattr("tb_opgraph.capture.tensorflow.recorder.MAX_OPS", 20)
    step = tf.function(lambda x: tf.tanh(x) * x + x)
    with capture_warnings() as warned:
        for _ in tb_opgraph.record(range(4), logdir):
            for _ in range(10):
                step(tf.constant(1.0))
    assert [("loop over batches" in message) for message in warned] == [True]
    assert not logdir.exists()


def test_items_that_another_thread_takes(tf, logdir):
    numbers = tb_opgraph.record(iter(range(9)), logdir)
    with capture_warnings() as warned, ThreadPoolExecutor(1) as pool:
        tf.square(next(numbers))
        assert pool.submit(list, numbers).result() == list(range(1, 9))
    assert [("another thread" in message) for message in warned] == [True]
    assert not logdir.exists()
