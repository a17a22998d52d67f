"""Steps whose memory TensorFlow's own allocator measured, each beside the same step's bare graph.

The allocator is chosen when TensorFlow starts, so this file runs as a program of its own.
"""

import json
import os
import pathlib
import subprocess
import sys

import numpy as np
import pytest

import tb_opgraph

BATCH, WIDTH, CLASSES = 256, 128, 10
# One float32 result of a layer of that width.
UNIT = BATCH * WIDTH * 4
MEASURED = ("plain", "recomputed", "frozen", "skips", "attention", "recurrent")


@pytest.fixture(scope="session")
def memory_logs(tmp_path_factory):
    """Runs `<model>/measured` and `<model>/graph`, and a few more of `plain`."""
    folder = tmp_path_factory.mktemp("memory")
    write_memory_logs(folder)
    return folder


def write_memory_logs(folder):
    allocator = {"TF_CPU_ALLOCATOR_USE_BFC": "true", "TF_ENABLE_ONEDNN_OPTS": "0"}
    subprocess.run([sys.executable, __file__, folder], env=os.environ | allocator, check=True)


def truth(run):
    return json.loads((run / "truth.json").read_text())


def blocks(tf, recompute=False, dtype=None):
    """A stem, a block of three layers and one of two, and a head. Each ReLU holds its result."""
    layers = tf.keras.layers

    class Block(layers.Layer):
        def __init__(self, depth, recompute, name):
            super().__init__(name=name, dtype=dtype)
            self.recompute = recompute
            self.inner = [
                layers.Dense(WIDTH, activation="relu", dtype=dtype, name=f"d{n}")
                for n in range(depth)
            ]

        def build(self, shape):
            for layer in self.inner:
                layer.build(shape)

        def run(self, x):
            for layer in self.inner:
                x = layer(x)
            return x

        def call(self, x):
            return (tf.recompute_grad(self.run) if self.recompute else self.run)(x)

    stem = layers.Dense(WIDTH, activation="relu", dtype=dtype, name="stem")
    body = Block(3, recompute, "deep"), Block(2, False, "shallow")
    head = layers.Dense(CLASSES, dtype=dtype, name="head")
    return tf.keras.Sequential([tf.keras.Input((WIDTH,)), stem, *body, head], name="net")


def _frozen(tf):
    layers = [
        tf.keras.layers.Dense(WIDTH, activation="tanh", trainable=n == 2, name=f"d{n}")
        for n in range(5)
    ]
    head = tf.keras.layers.Dense(CLASSES, name="head")
    return tf.keras.Sequential([tf.keras.Input((WIDTH,)), *layers, head], name="net")


def _skips(tf):
    layers, inputs = tf.keras.layers, tf.keras.Input((6, 6, 3))
    first = layers.Conv2D(8, 3, padding="same", activation="relu")(inputs)
    second = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(8, 3, padding="same")(first)))
    joined = layers.Concatenate()([layers.Add()([first, second]), first])
    pooled = layers.Flatten()(layers.MaxPooling2D()(layers.Dropout(0.1)(joined)))
    return tf.keras.Model(inputs, layers.Dense(CLASSES)(pooled), name="net")


def _attention(tf):
    layers, inputs = tf.keras.layers, tf.keras.Input((16, 8))
    x = layers.Dense(8)(inputs)
    x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(2, 4)(x, x)]))
    return tf.keras.Model(inputs, layers.Dense(CLASSES)(layers.Flatten()(x)), name="net")


def _recurrent(tf):
    layers = tf.keras.layers.LSTM(32, name="lstm"), tf.keras.layers.Dense(CLASSES)
    return tf.keras.Sequential([tf.keras.Input((12, 8)), *layers], name="net")


def training(tf, model, batch=BATCH):
    """The step, its batch and its optimizer."""
    optimizer, weights = tf.keras.optimizers.Adam(), model.trainable_variables
    optimizer.build(weights)

    def step(x, y):
        with tf.GradientTape() as tape:
            logits = tf.cast(model(x, training=True), tf.float32)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    return step, (tf.ones((batch, *model.input_shape[1:])), tf.zeros(batch, tf.int32)), optimizer


def _allocator_events(run):
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    (path,) = run.glob("plugins/profile/*/*.xplane.pb")
    (host,) = (
        each
        for each in xplane_pb2.XSpace.FromString(path.read_bytes()).planes
        if each.name == "/host:CPU"
    )
    events = []
    for line in host.lines:
        for event in line.events:
            if (name := host.event_metadata[event.metadata_id].name).startswith("Memory"):
                row = {"name": name, "ps": line.timestamp_ns * 1000 + event.offset_ps}
                for stat in event.stats:
                    field = stat.WhichOneof("value")
                    value = getattr(stat, field)
                    value = host.stat_metadata[value].name if field == "ref_value" else value
                    row[host.stat_metadata[stat.metadata_id].name] = value
                events.append(row)
    return sorted(events, key=lambda row: row["ps"])


def _held_by_the_model(events):
    """The most that the model's own ops still have when a gradient's matmul allocates."""
    live, most = {}, 0
    for event in events:
        op = event.get("tf_op", "")
        if event["name"] == "MemoryDeallocation":
            live.pop(event["addr"], None)
        # Keras 2 runs an LSTM's loop without the model's name in front.
        elif op.startswith(("net/", "while")):
            live[event["addr"]] = event["requested_bytes"]
        elif op.startswith("gradient_tape/net/") and "MatMul" in op:
            most = max(most, sum(live.values()))
    return most


def _bytes_of(variables):
    return sum(
        int(np.prod(each.shape)) * np.dtype(_name(each.dtype)).itemsize for each in variables
    )


def _name(dtype):
    return getattr(dtype, "name", dtype)


def _measure(tf, model, run, wrap, batch=BATCH):
    step, arrays, optimizer = training(tf, model, batch)
    function = wrap(step)
    for _ in tb_opgraph.record(range(5), str(run), skip=2, steps=2):
        function(*arrays)
    events = _allocator_events(run)
    found = {
        "peak_bytes": max(event["bytes_allocated"] for event in events),
        "held_bytes": _held_by_the_model(events),
        "weights_bytes": _bytes_of(model.weights),
        "optimizer_bytes": _bytes_of(optimizer.variables),
    }
    (run / "truth.json").write_text(json.dumps(found))
    return function, arrays


def _write(folder):
    import tensorflow as tf

    # One order of the ops, and so one peak.
    tf.config.threading.set_inter_op_parallelism_threads(1)
    models = blocks(tf), blocks(tf, True), _frozen(tf), _skips(tf), _attention(tf), _recurrent(tf)
    for name, model in zip(MEASURED, models, strict=True):
        function, arrays = _measure(tf, model, folder / name / "measured", tf.function)
        tb_opgraph.log_graph(function, *arrays, logdir=str(folder / name / "graph"))
    plain = folder / "plain"
    for name, model in zip(MEASURED[:2], models, strict=False):
        _measure(tf, model, folder / name / "eager", lambda step: step)
    _measure(tf, blocks(tf), plain / "compiled", tf.function(jit_compile=True))
    _measure(tf, blocks(tf, dtype="mixed_bfloat16"), plain / "half", tf.function)
    # Back to back with one model, so that nothing else is added between the two peaks.
    for batch in (4 * BATCH, 16 * BATCH):
        _measure(tf, models[0], plain / f"batch{batch}", tf.function, batch)


if __name__ == "__main__":
    _write(pathlib.Path(sys.argv[1]))
