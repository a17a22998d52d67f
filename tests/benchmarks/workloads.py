"""Writes the large logdirs that the benchmarks read: `python -m tests.benchmarks.workloads DIR`."""

import gzip
import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2

from tests.support import profiles, truth
from tests.support.event_files import graph_event, write_events

keras, layers = tf.keras, tf.keras.layers
SMALL_IMAGES = {"weights": None, "input_shape": (32, 32, 3), "classes": 10}


def twenty_small_blocks():
    model = keras.Sequential([keras.Input((8, 8, 3)), layers.Flatten()])
    for _ in range(20):
        for layer in (layers.Dense(16), layers.BatchNormalization(), layers.ReLU()):
            model.add(layer)
    model.add(layers.Dense(10, activation="softmax"))
    return model


def transformer():
    x = tokens = keras.Input((16, 32))
    for _ in range(72):
        normal = layers.LayerNormalization()(x)
        x += layers.Dropout(0.1)(layers.MultiHeadAttention(2, 16)(normal, normal))
        x += layers.Dense(32)(layers.Dense(64, activation="gelu")(layers.LayerNormalization()(x)))
    return keras.Model(tokens, layers.Dense(10, "softmax")(layers.GlobalAveragePooling1D()(x)))


class Unrolled(keras.Model):
    """One weight that every cell uses."""

    input_shape = (None, 10)

    def __init__(self, cells):
        super().__init__()
        self.cells, self.kernel = cells, self.add_weight(shape=(10, 10))

    def call(self, x):
        for _ in range(self.cells):
            x = tf.tanh(x @ self.kernel)
        return x


def log(make_model, steps, logdir):
    keras.backend.clear_session()
    model, adam = make_model(), keras.optimizers.Adam()
    images, labels = tf.random.normal((2, *model.input_shape[1:])), tf.constant([0, 1])
    adam.build(model.trainable_variables)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = keras.losses.SparseCategoricalCrossentropy()(
                labels, model(images, training=True)
            )
        gradients = tape.gradient(loss, model.trainable_variables)
        adam.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        return loss

    truth.trace(logdir, step, "train_step")
    truth.profile(logdir, step, steps)


def space_in(logdir):
    return xplane_pb2.XSpace.FromString(next(logdir.rglob("*.xplane.pb")).read_bytes())


def write_profile(logdir, session, name, data):
    folder = logdir / "plugins" / "profile" / session
    folder.mkdir(parents=True)
    (folder / name).write_bytes(data)


def trace_events(plane):
    """As TensorFlow 2.3 to 2.11 wrote them beside the XSpace."""
    yield {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": plane.name}}
    stat_names = {key: stat.name for key, stat in plane.stat_metadata.items()}
    for line in plane.lines:
        thread = {"pid": 1, "tid": line.id}
        yield {"ph": "M", **thread, "name": "thread_name", "args": {"name": line.name}}
        for event in line.events:
            known, args = plane.event_metadata[event.metadata_id], {}
            for stat in event.stats:
                value = getattr(stat, form := stat.WhichOneof("value"))
                value = stat_names[value] if form == "ref_value" else str(value)
                args[stat_names[stat.metadata_id]] = value
            if known.display_name:
                args["long_name"] = known.name
            start = line.timestamp_ns / 1e3 + event.offset_ps / 1e6
            times = {"ts": round(start, 3), "ph": "X", "dur": event.duration_ps / 1e6}
            yield {**thread, "name": known.display_name or known.name, **times, "args": args}


def long_as_json(logdir):
    (plane,) = (p for p in space_in(logdir.with_name("long")).planes if p.name == "/host:CPU")
    events = ",".join(json.dumps(each, separators=(",", ":")) for each in trace_events(plane))
    text = '{"displayTimeUnit":"ns","traceEvents":[' + events + ",{}]}"
    write_profile(logdir, "session", "host.trace.json.gz", gzip.compress(text.encode(), 6))


def trainings(count, logdir):
    """A minute apart in one run, each with names of its own, and with no time in its profile."""
    weights = [tf.Variable(tf.ones((8, 8))) for _ in range(4)]

    @tf.function
    def step(x):
        with tf.GradientTape() as tape, tf.name_scope("model000"):
            for number, weight in enumerate(weights):
                with tf.name_scope(f"dense{number}"):
                    x = tf.tanh(x @ weight)
        for weight, gradient in zip(weights, tape.gradient(x, weights), strict=True):
            weight.assign_sub(gradient)

    x = tf.ones((2, 8))
    graph = step.get_concrete_function(x).graph.as_graph_def().SerializeToString()
    with tempfile.TemporaryDirectory() as folder:
        truth.profile(folder, lambda: step(x))
        planes = [plane for plane in space_in(Path(folder)).planes if plane.name == "/host:CPU"]
    profile = xplane_pb2.XSpace(planes=planes).SerializeToString()
    for number in range(count):
        names, start = (b"model000", b"model%03d" % number), 1.7e9 + 60 * number
        event = graph_event(graph.replace(*names), wall_time=start)
        write_events(logdir, event, name=f"events.out.tfevents.{start:.0f}.host")
        session = time.strftime("%Y_%m_%d_%H_%M_%S", time.gmtime(start + 5))
        write_profile(logdir, session, "host.xplane.pb", profile.replace(*names))


def ran_once(count, logdir):
    """That many steps of one op, and as many other ops in the first step alone."""
    events = [profiles.event(f"setup{n}/Fill:Fill", n, 1) for n in range(count)]
    events.insert(0, profiles.event("train", 0, count + 10, step_num=0))
    for number in range(1, count):
        start = count + 10 * number
        events.append(profiles.event("train", start, 10, step_num=number))
        events.append(profiles.event("net/dense/MatMul:MatMul", start + 1, 5))
    write_profile(
        logdir, "session", "host.xplane.pb", profiles.xspace({"/host:CPU": {"t": events}})
    )


WORKLOADS = {
    "densenet201": partial(log, partial(keras.applications.DenseNet201, **SMALL_IMAGES), 5),
    "transformer": partial(log, transformer, 5),
    "resnet50": partial(log, partial(keras.applications.ResNet50, **SMALL_IMAGES), 10),
    "long": partial(log, twenty_small_blocks, 144),
    "long10": partial(log, twenty_small_blocks, 1440),
    "unrolled": partial(log, partial(Unrolled, 400), 2),
    "unrolled10": partial(log, partial(Unrolled, 4000), 2),
    "long_json": long_as_json,
    "trainings": partial(trainings, 15),
    "trainings10": partial(trainings, 150),
    "ran_once": partial(ran_once, 1000),
    "ran_once10": partial(ran_once, 10_000),
}

if __name__ == "__main__":
    for name, write in WORKLOADS.items():
        if not Path(sys.argv[1], name).exists():
            write(Path(sys.argv[1], name))
