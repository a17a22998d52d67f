import types

import pytest

import tb_opgraph
from tests.support import training
from tests.support.training import (
    BATCH,
    STEPS,
    WINDOW,
    assert_layers,
    assert_timed_layers,
    capture_warnings,
    compiled,
    fit,
    ops_of,
)


@pytest.mark.parametrize("build", [training.sequential, training.functional, training.subclassed])
def test_each_kind_of_model(tf, logdir, build):
    fit(compiled(tf, build(tf)), logdir)
    assert_timed_layers(tb_opgraph.load(logdir))


def test_defaults_and_the_printed_line(tf, logdir, capsys):
    fit(compiled(tf), logdir, batches=14, window={})
    assert tb_opgraph.load(logdir).profiled_steps == 10
    (line,) = capsys.readouterr().out.splitlines()
    assert "10 timed steps" in line
    assert f"tensorboard --logdir {logdir}" in line


def test_custom_train_step(tf, logdir):
    class Trainer(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.net = training.sequential(tf)

        def call(self, x):
            return self.net(x)

        def train_step(self, data):
            return {"loss": training.train_step(tf, self.net, self.optimizer)(*data)}

    model = Trainer()
    model.compile(tf.keras.optimizers.SGD(momentum=0.9))
    fit(model, logdir)
    assert_timed_layers(tb_opgraph.load(logdir))


def test_run_eagerly(tf, logdir):
    fit(compiled(tf, run_eagerly=True), logdir)
    assert_timed_layers(tb_opgraph.load(logdir))


def test_jit_compile(tf, logdir):
    fit(compiled(tf, jit_compile=True), logdir)
    snapshot = tb_opgraph.load(logdir)
    assert_layers(snapshot)
    assert snapshot.profiled_steps == STEPS
    timed = {op.phase for op in snapshot.ops if op.origin == "graph" and training.is_timed(op)}
    # On a CPU, TensorFlow 2.15 times only the compiled program as a whole.
    if not tf.__version__.startswith("2.15"):
        assert timed >= {"forward", "backward", "optimizer"}


def test_steps_per_execution(tf, logdir):
    fit(compiled(tf, steps_per_execution=2), logdir, batches=10)
    snapshot = tb_opgraph.load(logdir)
    assert_timed_layers(snapshot, runs_per_step=2)
    assert {op.layer for op in snapshot.ops if op.type == "MatMul"} == {"net/hidden", "net/head"}


def test_mirrored_strategy(tf, logdir):
    with training.mirrored_strategy(tf).scope():
        model = compiled(tf)
    fit(model, logdir)
    snapshot = tb_opgraph.load(logdir)
    assert_timed_layers(snapshot, replicas=2, batch=BATCH // 2)
    matmuls = [op for op in ops_of(snapshot, "hidden", "forward") if op.type == "MatMul"]
    assert [op.requested_device[-5:] for op in matmuls] == ["CPU:0", "CPU:1"]


def test_a_second_fit_with_the_same_callback_logs_again(tf, logdir):
    model, callback = compiled(tf), tb_opgraph.Callback(logdir, **WINDOW)
    model.fit(training.dataset(tf), verbose=0)
    step_function = model.train_function
    for _ in range(2):
        model.fit(training.dataset(tf), verbose=0, callbacks=[callback])
    assert model.train_function is step_function
    assert len(list(logdir.glob("events.*"))) == len(list(logdir.glob("plugins/profile/*"))) == 2
    assert_timed_layers(tb_opgraph.load(logdir))


def test_two_callbacks_count_each_step_once(tf, logdir):
    early = tb_opgraph.Callback(logdir / "early", skip=2, steps=1)
    fit(
        compiled(tf),
        logdir / "late",
        batches=2,
        epochs=4,
        callbacks=[early],
        window={"skip": 4, "steps": STEPS},
    )
    assert_timed_layers(tb_opgraph.load(logdir / "early"), steps=1)
    assert_timed_layers(tb_opgraph.load(logdir / "late"))


def test_the_model_can_be_saved_during_the_capture(tf, logdir, tmp_path):
    path = str(tmp_path / "model.keras")
    fit(compiled(tf), logdir, callbacks=[tf.keras.callbacks.ModelCheckpoint(path, save_freq=4)])
    assert tf.keras.models.load_model(path).name == "net"
    assert_timed_layers(tb_opgraph.load(logdir))


def test_beside_the_tensorboard_callback(tf, logdir):
    fit(compiled(tf), logdir, callbacks=[tf.keras.callbacks.TensorBoard(str(logdir))])
    assert_timed_layers(tb_opgraph.load(logdir, run="."))
    assert list(logdir.glob("train/events.*"))


@pytest.mark.parametrize("batches", [(2, 4), (4, 5)], ids=["before", "amid"])
def test_waits_for_the_profiler_of_the_tensorboard_callback(tf, tmp_path, logdir, batches):
    theirs = tf.keras.callbacks.TensorBoard(str(tmp_path / "keras"), profile_batch=batches)
    with capture_warnings() as warned:
        fit(compiled(tf), logdir, batches=10, callbacks=[theirs])
    assert len(warned) == 1
    assert_timed_layers(tb_opgraph.load(logdir))
    assert list(tmp_path.glob("keras/**/*.xplane.pb"))


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_validation_between_timed_steps_is_left_out(tf, logdir, run_eagerly):
    model = compiled(tf, run_eagerly=run_eagerly)
    fit(model, logdir, batches=2, epochs=3, validation_data=training.arrays(2))
    assert_timed_layers(tb_opgraph.load(logdir))


def test_a_long_validation_ends_the_timing(tf, logdir):
    fit(compiled(tf), logdir, batches=4, epochs=2, validation_data=training.arrays(60))
    assert_timed_layers(tb_opgraph.load(logdir), steps=2)


def test_data_of_unknown_length(tf, logdir):
    data = training.dataset(tf, 3).filter(lambda *_: True).repeat(1)
    model, callback = compiled(tf), tb_opgraph.Callback(logdir, **WINDOW)
    model.fit(data, epochs=2, verbose=0, callbacks=[callback])
    assert_timed_layers(tb_opgraph.load(logdir))


def test_an_exception_in_another_callback_leaves_a_log(tf, logdir):
    def fail(batch, logs):
        if batch == 3:
            raise KeyboardInterrupt

    model = compiled(tf)
    with pytest.raises(KeyboardInterrupt):
        fit(model, logdir, callbacks=[tf.keras.callbacks.LambdaCallback(on_batch_begin=fail)])
    assert_timed_layers(tb_opgraph.load(logdir), steps=1)


def test_an_exception_in_the_step_leaves_a_log(tf, logdir):
    def checked(index, batch):
        with tf.control_dependencies([tf.debugging.assert_less(index, tf.cast(4, tf.int64))]):
            return tf.identity(batch[0]), batch[1]

    data = training.dataset(tf).enumerate().map(checked)
    with pytest.raises(tf.errors.InvalidArgumentError):
        compiled(tf).fit(data, verbose=0, callbacks=[tb_opgraph.Callback(logdir, **WINDOW)])
    assert_timed_layers(tb_opgraph.load(logdir), steps=2)


def test_an_exception_in_validation_leaves_a_log(tf, logdir):
    x, y = training.arrays(1)
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError)):
        fit(compiled(tf), logdir, batches=3, epochs=2, validation_data=(x[:, :2], y))
    assert_timed_layers(tb_opgraph.load(logdir), steps=1)


def test_frozen_and_unused_layers(tf, logdir):
    model = training.subclassed(tf)
    model.spare = tf.keras.layers.Dense(3, name="spare")
    model.spare(tf.ones((1, 7)))
    model(training.arrays(1)[0])
    model.hidden.trainable = False
    fit(compiled(tf, model), logdir)
    variables = tb_opgraph.load(logdir).variables
    kernels = {
        v.name.split("/")[-2]: v for v in variables if v.name.endswith("/kernel") and v.parameters
    }
    assert (kernels["hidden"].trainable, kernels["hidden"].status) == (False, "state")
    assert (kernels["head"].trainable, kernels["head"].status) == (True, "updated")
    assert kernels["spare"].shape == (7, 3)


def test_sizes_reach_through_embeddings_and_recurrent_loops(tf, logdir):
    layers = tf.keras.layers
    parts = [layers.Embedding(9, 4), layers.LSTM(3), layers.Dense(training.CLASSES)]
    model = tf.keras.Sequential([tf.keras.Input((training.FEATURES,)), *parts])
    fit(compiled(tf, model, steps_per_execution=2), logdir, window={"skip": 2, "steps": 1})
    matmuls = [op for op in tb_opgraph.load(logdir).ops if op.type == "MatMul"]
    kernel_sizes = {op.flops // (2 * BATCH) for op in matmuls if op.origin == "graph"}
    assert kernel_sizes == {4 * 12, 3 * 12, 3 * training.CLASSES}


def test_a_generator_has_a_batch_size(tf, logdir):
    batches = (training.arrays(1) for _ in range(9))
    callbacks = [tb_opgraph.Callback(logdir, **WINDOW)]
    compiled(tf).fit(batches, steps_per_epoch=6, shuffle=False, verbose=0, callbacks=callbacks)
    assert_timed_layers(tb_opgraph.load(logdir))


def test_outside_fit_it_says_what_to_use(tf, logdir):
    with capture_warnings() as warned:
        model, callbacks = training.sequential(tf), [tb_opgraph.Callback(logdir)]
        model.predict(training.arrays(1)[0], verbose=0, callbacks=callbacks)
    assert len(warned) == 1
    assert "log_graph" in warned[0]


def test_a_model_of_keras_2_beside_keras_3(tf, logdir):
    keras = pytest.importorskip("tf_keras", reason="only one environment has tf_keras")
    legacy = types.SimpleNamespace(keras=keras)
    fit(compiled(legacy), logdir, batches=3, epochs=2, validation_data=training.arrays(1))
    assert_timed_layers(tb_opgraph.load(logdir))
