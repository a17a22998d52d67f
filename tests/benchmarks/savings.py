"""What a fix was said to save, beside what it saves by a wall clock. Needs an idle machine."""

import contextlib
import io
import tempfile
import time

import numpy as np
import tensorflow as tf

import tb_opgraph
from tests.benchmarks.fixed_steps import compare
from tests.benchmarks.measuring import heading, row
from tests.support.fixes import apply
from tests.support.training import delayed

keras, layers = tf.keras, tf.keras.layers
BATCHES, CLOCKED, WAIT_S = 90, 30, 0.03


def same(x):
    return tf.data.Dataset.from_tensors((x, np.ones((len(x), 1), "float32"))).repeat(BATCHES)


def rows(width=384, dtype="float32"):
    return same(np.ones((128, width), dtype))


def compiled(*stack, shape=(384,), dtype="float32", **options):
    model = keras.Sequential([keras.Input(shape, dtype=dtype), *stack, layers.Dense(1)])
    model.compile("sgd", "mse", **options)
    return model


def wide(dtype="float32"):
    return [layers.Dense(768, "relu", dtype=dtype) for _ in range(2)]


def waiting(x):
    return delayed(tf, x, WAIT_S)


def after_each(action):
    return keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: action())


def slow_map(is_slow, queue=1):
    data = rows().map(lambda x, y: (waiting(x), y)) if is_slow else rows()
    return compiled(*wide()), data.prefetch(queue), []


def slow_callback(is_slow):
    return compiled(*wide()), rows(), [after_each(lambda: time.sleep(WAIT_S))] if is_slow else []


def python_op(is_slow):
    hook = layers.Lambda(waiting if is_slow else tf.identity, output_shape=(384,))
    return compiled(hook, *wide()), rows(), []


def float64(is_slow):
    dtype = "float64" if is_slow else "float32"
    return compiled(*wide(dtype), dtype=dtype), rows(dtype=dtype), []


def eager(is_slow):
    stack = [layers.Dense(16, "relu") for _ in range(6)]
    return compiled(*stack, shape=(16,), run_eagerly=is_slow), rows(16), []


def tiny_cell(is_slow):
    model = compiled(layers.GRU(4), shape=(120, 2), jit_compile=not is_slow)
    return model, same(np.ones((4, 120, 2), "float32")), []


def penalized_table(is_slow):
    table = layers.Embedding(200_000, 32, embeddings_regularizer="l2" if is_slow else None)
    model = compiled(table, layers.Flatten(), *wide(), shape=(8,), dtype="int32")
    return model, rows(8, "int32"), []


def new_lengths(is_slow):
    def batch(number):
        return tf.ones((8, number + 1 if is_slow else BATCHES, 32)), tf.ones((8, 1))

    stack = layers.Dense(64, "relu"), layers.GlobalAveragePooling1D()
    model = compiled(*stack, shape=(None, 32), jit_compile=True)
    return model, tf.data.Dataset.range(BATCHES).map(batch), []


CASES = {
    "A slow `map`": slow_map,
    "The same behind `prefetch(12)`": lambda is_slow: slow_map(is_slow, queue=12),
    "A slow callback": slow_callback,
    "`tf.numpy_function` in a layer": python_op,
    "Layers in float64": float64,
    "`run_eagerly`": eager,
    "A tiny GRU without XLA": tiny_cell,
    "A penalty on a large table": penalized_table,
    "New lengths under XLA": new_lengths,
}


def in_a_loop(fix, model, shape, optimizer):
    optimizer, x = keras.optimizers.get(optimizer), tf.random.normal(shape)
    model(x)
    optimizer.build(model.trainable_variables)

    def train_step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(x, training=True) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    step = apply(fix, train_step=train_step)["train_step"] if fix else tf.function(train_step)
    return lambda: step().numpy()


def written_gelu(fix):
    def gelu(x):
        return 0.5 * x * (1 + tf.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))

    stack = [layers.Dense(64, gelu) for _ in range(3)]
    return in_a_loop(fix, keras.Sequential(stack), (8192, 64), "sgd")


def adam(fix):
    stack = [layers.Dense(1024, "relu") for _ in range(4)]
    return in_a_loop(fix, keras.Sequential(stack), (64, 1024), "adam")


def frozen_backbone(fix):
    stack = [layers.Conv2D(32, 3, activation="relu") for _ in range(3)]
    backbone = keras.Sequential([*stack, layers.GlobalAveragePooling2D()])
    backbone.trainable = False
    if not fix:
        return in_a_loop(
            None, keras.Sequential([backbone, layers.Dense(10)]), (32, 32, 32, 32), "sgd"
        )
    images = tf.data.Dataset.from_tensors((tf.ones((32, 32, 32, 32)), 0))
    backbone.build((32, 32, 32, 32))
    [(features, _)] = apply(fix, dataset=images, backbone=backbone)["dataset"]
    return in_a_loop(None, layers.Dense(10), features.shape, "sgd")


COMPUTE_CASES = [
    ("GELU written out", "unfused_ops", written_gelu),
    ("Adam", "unfused_optimizer", adam),
    ("A frozen backbone", "frozen_prefix", frozen_backbone),
]


def fit(case, is_slow, callback):
    model, data, callbacks = case(is_slow)
    with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
        model.fit(data, shuffle=False, verbose=0, callbacks=[*callbacks, callback])


def step_ms(case, is_slow):
    """Of the last steps of a training that nothing captures."""
    marks = []
    fit(case, is_slow, after_each(lambda: marks.append(time.perf_counter())))
    return (marks[-1] - marks[-1 - CLOCKED]) / CLOCKED * 1000


def causes(case, is_slow):
    with tempfile.TemporaryDirectory() as logdir:
        fit(case, is_slow, tb_opgraph.Callback(logdir))
        return [each for each in tb_opgraph.load(logdir).findings if each.saves_us]


def main():
    heading("Planted", "First finding", "Step", "Said to save", "Saves", "Gone once fixed")
    for name, case in CASES.items():
        slow, fixed = step_ms(case, True), step_ms(case, False)
        first = next(iter(causes(case, True)), None)
        code, said = (f"`{first.code}`", first.saves_us / 1000) if first else ("None", 0)
        is_gone = first and first.code not in [each.code for each in causes(case, False)]
        times = (f"{ms:.1f} ms" for ms in (slow, said, slow - fixed))
        row(name, code, *times, "Yes" if is_gone else "No")


if __name__ == "__main__":
    main()
    compare(COMPUTE_CASES)
