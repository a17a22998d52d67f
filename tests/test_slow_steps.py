"""Real trainings with a planted cause. Waits are long, and other times are fixed samples."""

import itertools
import math
import time

import numpy as np
import pytest
import tensorflow as tf

import tb_opgraph
from tb_opgraph.cli import main
from tests.support.profiles import call, codes, event, xspace
from tests.support.training import delayed

keras, layers = tf.keras, tf.keras.layers
WAIT_S = 0.12
X = np.ones((4, 8), "float32")


def model_of(*stack, shape=(8,), dtype="float32"):
    return keras.Sequential([keras.Input(shape, dtype=dtype), *stack], name="net")


def step_of(model, optimizer=None, penalty=lambda: 0.0, **flags):
    optimizer = optimizer or keras.optimizers.SGD()
    optimizer.build(model.trainable_variables)

    @tf.function(**flags)
    def train_step(x, rate=1.0):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(x)) * rate + penalty()
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    return train_step


def recorded(logdir, batches, step, steps=3):
    for batch in tb_opgraph.record(itertools.islice(batches, 10), logdir, steps=steps):
        step(batch)
    return tb_opgraph.load(logdir)


def fitted(logdir, dataset, *callbacks, **options):
    model = model_of(layers.Dense(8))
    model.compile("sgd", "mse", **options)
    callbacks = [*callbacks, tb_opgraph.Callback(logdir, steps=3)]
    model.fit(dataset.take(10), shuffle=False, verbose=0, callbacks=callbacks)
    return tb_opgraph.load(logdir)


def cause(snapshot, code):
    (found,) = (each for each in snapshot.findings if each.code == code)
    return found


def assert_saves_the_wait(finding):
    assert finding.saves_us > 0.4 * WAIT_S * 1e6


def waiting(x):
    return delayed(tf, x, WAIT_S)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_slow_map_is_named_with_its_line(tmp_path, jit_compile):
    dataset = tf.data.Dataset.from_tensors((X, X)).repeat().map(lambda x, y: (waiting(x), y))
    snapshot = fitted(tmp_path, dataset, jit_compile=jit_compile)
    finding = cause(snapshot, "input_bound")
    assert "the stage Map (test_slow_steps.py:" in finding.message
    assert_saves_the_wait(finding)
    assert snapshot.examples_per_step == 4


def test_a_python_generator_is_input_and_python_in_the_loop_is_not(tmp_path, capsys):
    def batches():
        while True:
            time.sleep(2 * WAIT_S)
            yield X

    step = step_of(model_of(layers.Dense(8)))
    snapshot = recorded(tmp_path, batches(), lambda x: (step(x), time.sleep(WAIT_S)))
    assert snapshot.step_parts["input_wait"] >= 2 * WAIT_S * 1e6
    assert snapshot.step_parts["host"] >= WAIT_S * 1e6
    assert_saves_the_wait(cause(snapshot, "host_bound"))
    capsys.readouterr()
    assert main(["summary", str(tmp_path)]) == 0
    assert capsys.readouterr().out.startswith("The step waits for its input")


def test_a_slow_callback_is_named(tmp_path):
    class Upload(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            time.sleep(WAIT_S)

    snapshot = fitted(tmp_path, tf.data.Dataset.from_tensors((X, X)).repeat(), Upload())
    finding = cause(snapshot, "host_bound")
    assert finding.message.startswith("The callback Upload holds the step up")
    assert_saves_the_wait(finding)


def test_python_inside_the_graph_leads_to_its_op(tmp_path):
    hook = layers.Lambda(lambda x: x + tf.stop_gradient(waiting(x)), output_shape=(8,), name="hook")
    snapshot = recorded(tmp_path, itertools.repeat(X), step_of(model_of(layers.Dense(8), hook)))
    finding = cause(snapshot, "python_op")
    assert [snapshot.ops_by_name[name].layer for name in finding.ops] == ["net/hook"]
    assert_saves_the_wait(finding)


def test_the_argument_that_makes_a_step_retrace_is_named(tmp_path):
    step = step_of(model_of(layers.Dense(8)), penalty=lambda: time.sleep(WAIT_S) or 0.0)
    snapshot = recorded(tmp_path, itertools.count(), lambda number: step(X, number / 7))
    assert "its argument rate has a new Python value" in cause(snapshot, "retraced").message


def test_new_shapes_under_xla_are_compiled_again(tmp_path):
    step = step_of(model_of(layers.Dense(8)), jit_compile=True, reduce_retracing=True)
    snapshot = recorded(tmp_path, itertools.count(1), lambda size: step(tf.ones((size, 8))))
    assert "padded_batch" in cause(snapshot, "recompiled").fix


def with_fixed_times(logdir, step, batch):
    """The real graph, in which each op takes as long as its largest tensor has elements."""
    graph = recorded(logdir, itertools.repeat(batch), step, steps=0)

    def elements(name):
        outputs = graph.ops_by_name[name].outputs or ()
        return max((math.prod(s or 1 for s in each.shape or ()) for each in outputs), default=1)

    events, now = [], 0
    for _ in range(3):
        start = now
        for op in graph.ops:
            if not op.is_plumbing and op.type != "Shape":
                read = op.inputs[1:] if op.kind == "lookup" else op.inputs
                sizes = map(elements, [op.name, *(name.rpartition(":")[0] for name in read)])
                events.append(event(f"{op.name}:{op.type}", now, length := 10 + max(sizes) // 100))
                now += length
        events.append(call("__inference_train_step_1", start, now - start))
    folder = logdir / "plugins" / "profile" / "fixed"
    folder.mkdir(parents=True)
    (folder / "host.xplane.pb").write_bytes(xspace({"/host:CPU": {"python": events}}))
    snapshot = tb_opgraph.load(logdir)
    assert snapshot.joined_share == 1
    return snapshot


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float64_saves_half_of_its_ops_time(tmp_path, dtype):
    model = model_of(layers.Dense(512, dtype=dtype, name="wide"), shape=(512,), dtype=dtype)
    snapshot = with_fixed_times(tmp_path, step_of(model), np.ones((64, 512), dtype))
    assert ("float64" in codes(snapshot)) == (dtype == "float64")
    if dtype == "float64":
        finding = cause(snapshot, "float64")
        assert finding.saves_us == pytest.approx(snapshot.steps[0].wall_us / 2, rel=0.1)
        assert "net/wide" in finding.message


@pytest.mark.parametrize(
    ("optimizer", "is_penalized", "reason"),
    [("sgd", True, "L2Loss"), ("adam", False, "The optimizer makes"), ("sgd", False, None)],
)
def test_what_makes_a_tables_update_dense(tmp_path, optimizer, is_penalized, reason):
    table = layers.Embedding(20_000, 32, name="items")
    model = model_of(table, layers.Flatten(), layers.Dense(4), dtype="int32")
    penalty = (lambda: tf.nn.l2_loss(table.embeddings)) if is_penalized else lambda: 0.0
    step = step_of(model, keras.optimizers.get(optimizer), penalty)
    snapshot = with_fixed_times(tmp_path, step, np.ones((4, 8), "int32"))
    assert ("dense_embedding_update" in codes(snapshot)) == bool(reason)
    if reason:
        message = cause(snapshot, "dense_embedding_update").message
        assert "all 20,000 rows of the table net/items/embeddings" in message
        assert reason in message


def test_a_table_that_is_also_the_last_kernel_is_dense_by_nature(tmp_path):
    class Tied(layers.Embedding):
        def call(self, ids):
            rows = tf.reduce_mean(super().call(ids), axis=1)
            return tf.matmul(rows, self.embeddings, transpose_b=True)

    model = model_of(Tied(20_000, 32), dtype="int32")
    snapshot = with_fixed_times(tmp_path, step_of(model), np.ones((4, 8), "int32"))
    assert "dense_embedding_update" not in codes(snapshot)
