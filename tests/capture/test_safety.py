import copy
import errno
import gc
import os
import pathlib
import pickle
import random
import re
import subprocess
import sys
import threading
import warnings
import weakref

import numpy as np
import pytest
from fsspec.implementations.local import LocalFileSystem

import tb_opgraph
from tests.support import training
from tests.support.training import SKIP, STEPS, WINDOW, assert_layers, capture_warnings


def train(tf, wrap=lambda data: data, traced=False):
    """The final weights of a seeded loop with dropout and shuffling."""
    tf.keras.utils.set_random_seed(1)
    model = training.sequential(tf, tf.keras.layers.Dropout(0.5))
    step = training.train_step(tf, model)
    step = tf.function(step) if traced else step
    for x, y in wrap(training.dataset(tf, 7).shuffle(7)):
        step(x + tf.random.normal(x.shape), y)
    return model.get_weights()


def fit(tf, callbacks):
    tf.keras.utils.set_random_seed(1)
    model = training.sequential(tf, tf.keras.layers.Dropout(0.5))
    model.compile("adam", "mse")
    model.fit(*training.arrays(3), batch_size=8, epochs=3, verbose=0, callbacks=callbacks)
    return model.get_weights()


def outcome(tf, weights):
    """The weights' bits, and the next number of each random generator."""
    following = random.random(), np.random.random(), float(tf.random.normal(()))
    return [weight.tobytes() for weight in weights], following


def recording(logdir, **options):
    return lambda data: tb_opgraph.record(data, logdir, **WINDOW, **options)


def logged_bytes(logdir):
    return b"".join(path.read_bytes() for path in logdir.rglob("*") if path.is_file())


@pytest.mark.parametrize("traced", [False, True])
def test_a_loop_ends_with_the_same_bits(tf, logdir, traced):
    plain = outcome(tf, train(tf, traced=traced))
    assert outcome(tf, train(tf, recording(logdir), traced)) == plain
    assert tb_opgraph.load(logdir).profiled_steps == STEPS


def test_fit_ends_with_the_same_bits(tf, logdir):
    plain = outcome(tf, fit(tf, []))
    assert outcome(tf, fit(tf, [tb_opgraph.Callback(logdir, **WINDOW)])) == plain
    assert tb_opgraph.load(logdir).profiled_steps == STEPS


def test_stateful_random_ops_draw_the_same_numbers(tf, logdir):
    def numbers(wrap):
        tf.random.set_seed(3)
        step = tf.function(lambda: tf.random.uniform(()))
        return [float(step()) for _ in wrap(range(12))]

    assert numbers(recording(logdir)) == numbers(iter)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_copy_of_a_running_callback_does_no_harm(tf, logdir, duplicate):
    callback, model = tb_opgraph.Callback(logdir, **WINDOW), training.compiled(tf)

    def copy_and_drop(*_):
        duplicate(callback)
        gc.collect()

    copier = tf.keras.callbacks.LambdaCallback(on_epoch_end=copy_and_drop)
    model.fit(training.dataset(tf, 3), epochs=2, verbose=0, callbacks=[callback, copier])
    training.assert_timed_layers(tb_opgraph.load(logdir))
    training.train_step(tf, model)(*training.arrays(1))
    tf.function(training.train_step(tf, model))(*training.arrays(1))


def test_watching_and_timing_happen_in_their_own_steps_only(tf, logdir):
    from tensorflow.python.eager import context
    from tensorflow.python.profiler import trace

    model, states = training.sequential(tf), []
    step = training.train_step(tf, model)
    for x, y in tb_opgraph.record(training.dataset(tf, 14), logdir, skip=4, steps=3):
        step(x, y)
        enabled = trace.enabled() if callable(trace.enabled) else trace.enabled
        states.append("w" * len(context.context().op_callbacks) + "t" * enabled)
        assert logdir.exists() == (len(states) > 12)
    assert states == ["w", "", "", "w", "t", "t", "t", *[""] * 7]


def test_a_watched_step_keeps_no_tensor_alive(tf, logdir):
    for _ in tb_opgraph.record(range(SKIP), logdir):
        result = weakref.ref(tf.nn.silu(tf.ones((4, 4))) * 2)
        assert result() is None


def test_another_op_callback_still_works(tf, logdir):
    tf.debugging.enable_check_numerics()
    try:
        with pytest.raises(tf.errors.InvalidArgumentError, match="Infinity or NaN"):
            for number in tb_opgraph.record([1.0, 0.0], logdir):
                tf.function(tf.math.log)(tf.constant(number))
    finally:
        tf.debugging.disable_check_numerics()


@pytest.mark.parametrize("traced", [False, True])
def test_no_weights_and_no_data_are_logged(tf, logdir, traced):
    secrets = np.random.default_rng(0).random((4, 3), np.float32)
    weight, small, array, batch = tf.Variable(secrets[0]), tf.constant(secrets[1]), *secrets[2:]
    labels = tf.constant([0x12345671, 0x12345672, 0x12345673])
    nested = tf.function(lambda x: x + small)

    def step(x):
        text = tf.strings.length(tf.constant("a private text"))
        tf.strings.format("a private text: {}", x)
        x = nested(x * weight + small + array + tf.cast(labels + text, tf.float32))
        return tf.transpose(tf.reshape(x, [3, 1], name="column")) * 0.25

    step = tf.function(step) if traced else step
    for x in tb_opgraph.record([tf.constant(batch)] * 3, logdir):
        step(x)
    data = logged_bytes(logdir)
    for secret in (*secrets, labels.numpy()):
        assert secret[0].tobytes() not in data
    assert b"private text" not in data
    if traced:
        ops = tb_opgraph.load(logdir).ops
        values = [op.attrs["value"]["values"] for op in ops if "value" in op.attrs]
        assert values == [[3, 1], [1, 0], [0.25]]


@pytest.mark.parametrize("traced", [False, True])
def test_no_text_of_the_program_is_logged(tf, logdir, tmp_path, traced):
    (tmp_path / "PRIVATE.txt").write_text("a\n")
    words = tf.lookup.TextFileInitializer(
        str(tmp_path / "PRIVATE.txt"), tf.string, -2, tf.int64, -1
    )
    table = tf.lookup.StaticHashTable(words, 0)

    def step(text, x):
        parts = tf.strings.split(tf.strings.regex_replace(text, "PRIVATE+", "PRIVATE"), "PRIVATE")
        joined = tf.strings.reduce_join(parts, separator="PRIVATE")
        tf.print("PRIVATE", x, end="PRIVATE", output_stream=f"file://{tmp_path}/PRIVATE.log")
        tf.debugging.assert_all_finite(x, "PRIVATE")
        tf.debugging.assert_positive(x, "PRIVATE")
        tf.io.parse_single_example(b"", {"PRIVATE": tf.io.VarLenFeature(tf.int64)})
        padded = tf.pad(x, [[1, 1], [0, 0]], "REFLECT")
        return table.lookup(joined), tf.einsum("ij,jk->ik", padded, x)

    step = tf.function(step) if traced else step
    for text in tb_opgraph.record([tf.constant("PRIVATE")] * 4, logdir):
        step(text, tf.ones((2, 2)))
    assert b"PRIVATE" not in logged_bytes(logdir)
    attrs = {op.type: op.attrs for op in tb_opgraph.load(logdir).ops if op.origin == "graph"}
    assert (attrs["Einsum"]["equation"], attrs["MirrorPad"]["mode"]) == ("ij,jk->ik", "REFLECT")


def test_a_compiled_program_holds_no_data(tf, logdir):
    secret = np.random.default_rng(1).random(7, np.float32)
    step = tf.function(lambda x: tf.tanh(x * secret), jit_compile=True)
    for x in tb_opgraph.record([tf.ones(7)] * 3, logdir):
        step(x)
    assert secret[0].tobytes() not in logged_bytes(logdir)
    assert tb_opgraph.load(logdir).profiled_steps == 1


@pytest.mark.parametrize("traced", [False, True])
def test_source_lines_can_be_left_out(tf, logdir, traced):
    train(tf, recording(logdir / "with"), traced)
    (square,) = (op for op in tb_opgraph.load(logdir / "with").ops if op.type == "Square")
    lines = pathlib.Path(square.source.file).read_text().splitlines()
    assert "tf.square(model(" in lines[square.source.line - 1]

    train(tf, recording(logdir / "without", sources=False), traced)
    assert {op.source for op in tb_opgraph.load(logdir / "without").ops} == {None}
    assert b".py" not in logged_bytes(logdir / "without")


def test_a_source_line_is_not_in_a_library_that_passes_the_call_on(tf, logdir):
    dense = tf.keras.layers.Dense(2, dtype="mixed_float16")
    with tf.summary.create_file_writer(str(logdir / "scalars")).as_default():
        for x in tb_opgraph.record([tf.ones((2, 2))] * 2, logdir, steps=0):
            tf.summary.scalar("sum", tf.reduce_sum(dense(x)), step=0)
    assert {op.source.file for op in tb_opgraph.load(logdir).ops if op.source} == {__file__}


def test_tensorboard_reads_the_graph_and_keeps_following_the_users_scalars(tf, logdir):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    writer = tf.summary.create_file_writer(str(logdir))
    train(tf, recording(logdir), traced=True)
    events = EventAccumulator(str(logdir)).Reload()
    assert "MatMul" in {node.op for node in events.Graph().node}
    with writer.as_default():
        tf.summary.write("loss", 1.0, step=0)
    writer.close()
    assert len(events.Reload().Tensors("loss")) == 1


def test_a_busy_profiler(tf, logdir, tmp_path):
    tf.profiler.experimental.start(str(tmp_path / "theirs"))
    with capture_warnings() as warned:
        step = tf.function(training.train_step(tf, training.sequential(tf)))
        for x, y in tb_opgraph.record(training.dataset(tf, 30), logdir):
            step(x, y)
            was_written = logdir.exists()
    tf.profiler.experimental.stop()
    assert was_written
    assert len(warned) == 1
    assert "another profiler is running" in warned[0]
    assert_layers(tb_opgraph.load(logdir))


@pytest.mark.parametrize("first", [SKIP, SKIP + 1])
def test_the_users_own_profiler_goes_first(tf, logdir, tmp_path, first):
    step = tf.function(training.train_step(tf, training.sequential(tf)))
    with capture_warnings() as warned:
        for number, (x, y) in enumerate(
            tb_opgraph.record(training.dataset(tf, 12), logdir, **WINDOW)
        ):
            if number == first:
                tf.profiler.experimental.start(str(tmp_path / "theirs"))
            step(x, y)
            if number == first + 1:
                tf.profiler.experimental.stop()
    assert [("another profiler" in message) for message in warned] == [True]
    assert tb_opgraph.load(tmp_path / "theirs").profiled_steps == 2
    assert tb_opgraph.load(logdir).profiled_steps == STEPS


def test_a_logdir_that_cannot_be_made(tf, logdir):
    logdir.write_text("a file")
    with capture_warnings() as warned:
        train(tf, recording(logdir / "run"))
    assert len(warned) == 1
    assert str(logdir) in warned[0]


def test_a_full_disk_leaves_no_broken_file(tf, logdir, monkeypatch, capsys):
    def no_space(_, path, data):
        pathlib.Path(path).write_bytes(data[:9])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(LocalFileSystem, "pipe_file", no_space)
    with capture_warnings() as warned:
        train(tf, recording(logdir))
    assert len(warned) == 1
    assert "No space left" in warned[0]
    assert [path for path in logdir.rglob("*") if path.is_file()] == []
    assert capsys.readouterr().out == ""


def test_a_changed_private_api(tf, logdir, monkeypatch):
    from tensorflow.python.framework import op_callbacks

    plain = outcome(tf, train(tf))
    monkeypatch.delattr(op_callbacks, "add_op_callback")
    with capture_warnings() as warned:
        assert outcome(tf, train(tf, recording(logdir))) == plain
    assert len(warned) == 1
    assert tf.__version__ in warned[0]
    assert tb_opgraph.load(logdir).profiled_steps == STEPS


def test_a_failure_in_a_note_does_not_cost_the_graph(tf, logdir, monkeypatch):
    monkeypatch.setattr("tb_opgraph.capture.tensorflow.private.dataset_functions", None)
    with capture_warnings() as warned:
        train(tf, recording(logdir))
    assert len(warned) == 1
    assert_layers(tb_opgraph.load(logdir))


def test_a_failure_inside_the_op_callback_does_not_reach_the_op(tf, logdir, monkeypatch, capsys):
    monkeypatch.setattr("tb_opgraph.capture.tensorflow.private.read_stack", None)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "tb-opgraph")
        train(tf, recording(logdir))
    assert capsys.readouterr().err.count("could not record the graph") == 1


def test_private_parts_of_tensorflow_are_used_in_one_module():
    files = pathlib.Path(tb_opgraph.__file__).parent.glob("capture/tensorflow/*.py")
    private = re.compile(
        r"tensorflow\.(python|tsl|core)|keras\.src|(?<!self)(?<!sys)(?<![A-Z]nference)\._[a-z]"
    )
    assert [file.name for file in files if private.search(file.read_text())] == ["private.py"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"skip": -1}, ValueError, "skip must be 0 or more"),
        ({"steps": 1.5}, TypeError, "steps must be a whole number"),
        ({"logdir": None}, TypeError, "logdir must be the path of a folder"),
        ({"logdir": ""}, ValueError, "logdir must be the path of a folder"),
    ],
)
def test_a_mistake_in_the_call_is_raised_at_once(logdir, options, error, message):
    options = {"logdir": logdir} | options
    with pytest.raises(error, match=message):
        tb_opgraph.Callback(**options)
    with pytest.raises(error, match=message):
        tb_opgraph.record([], **options)


def test_an_unknown_framework(logdir):
    with pytest.raises(ValueError, match="framework must be one of 'tensorflow', 'pytorch', 'jax'"):
        tb_opgraph.record([], logdir, framework="keras")


@pytest.mark.parametrize(
    ("missing", "use"),
    [
        ("tensorflow", "log_graph"),
        ("keras", "Callback"),
        ("torch", "record([], 'logs', framework='pytorch')"),
    ],
)
def test_the_error_for_a_missing_framework_names_its_package(missing, use):
    code = f"import sys; sys.modules[{missing!r}] = None; import tb_opgraph; tb_opgraph.{use}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"pip install {missing}" in result.stderr.splitlines()[-1]


def test_no_text_of_the_users_spans_is_logged(tf, logdir):
    step = tf.function(training.train_step(tf, training.sequential(tf)))
    for batch in tb_opgraph.record(training.dataset(tf), logdir, **WINDOW):
        with tf.profiler.experimental.Trace("PRIVATE", who="PRIVATE") as span:
            span.set_metadata(PRIVATE="PRIVATE")
            step(*batch)
    assert b"PRIVATE" not in logged_bytes(logdir)
    training.assert_timed_layers(tb_opgraph.load(logdir))


@pytest.mark.parametrize("last", [SKIP + STEPS - 1, 99])
def test_waiting_for_a_gpu_is_in_no_step_and_its_tracer_stops_on_the_loops_thread(
    tf, logdir, monkeypatch, last
):
    for module in ("framework", "profiler"):
        monkeypatch.setattr(f"tb_opgraph.capture.tensorflow.{module}.has_gpus", lambda: True)
    monkeypatch.setattr(tf.test, "is_built_with_gpu_support", lambda: True)
    monkeypatch.setattr(tf.test.experimental, "sync_devices", tf.raw_ops.SyncDevice)
    monkeypatch.setattr("tb_opgraph.capture.window.profiled_steps.MANY_OPS", 1)
    threads, stop = [], tf.profiler.experimental.stop
    monkeypatch.setattr(
        tf.profiler.experimental,
        "stop",
        lambda: threads.append(threading.current_thread()) or stop(),
    )
    step = tf.function(training.train_step(tf, training.sequential(tf)))
    for number, batch in enumerate(tb_opgraph.record(training.dataset(tf, 9), logdir, **WINDOW)):
        step(*batch)
        if number == last:
            break
    monkeypatch.undo()
    snapshot = tb_opgraph.load(logdir)
    assert (snapshot.profiled_steps, threads) == (STEPS, [threading.current_thread()])
    assert "SyncDevice" not in {op.type for op in snapshot.ops}


def test_the_setup_of_fit_and_a_random_stage_are_noted(tf, logdir):
    def augment(x, y):
        return x + tf.random.normal(tf.shape(x)), y

    model = training.sequential(tf)
    model.compile("sgd", "mse", jit_compile=False)
    data = training.dataset(tf).map(lambda x, y: (x * 2, y)).cache().map(augment)
    model.fit(data, verbose=0, callbacks=[tb_opgraph.Callback(logdir, **WINDOW)])
    notes = training.notes_of(logdir)
    assert [each.is_random for each in notes.input_functions] == [False, True]
    assert list(notes.setup.loader.stages[-3:]) == ["Map", "Cache", "Map"]
    assert (notes.setup.optimizers[0].type, notes.setup.is_compiled) == ("SGD", False)
