"""Small models, loops and checks for the tests of the capture."""

import contextlib
import functools
import time
import warnings

import numpy as np
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event

import tb_opgraph
from tb_opgraph.frameworks.tensorflow.op_types import is_heavy
from tb_opgraph.readers.summaries.capture_notes import read_capture_notes

BATCH, FEATURES, HIDDEN, CLASSES = 8, 5, 6, 2
SKIP, STEPS = 2, 3
WINDOW = {"skip": SKIP, "steps": STEPS}


def arrays(batches=6):
    random = np.random.default_rng(0)
    rows = batches * BATCH
    return random.random((rows, FEATURES), np.float32), random.random((rows, CLASSES), np.float32)


def dataset(tf, batches=6):
    return tf.data.Dataset.from_tensor_slices(arrays(batches)).batch(BATCH)


def delayed(tf, x, seconds):
    """`x`, from an op that sleeps in Python."""

    def wait(value):
        time.sleep(seconds)
        return value

    return tf.ensure_shape(tf.numpy_function(wait, [x], x.dtype), x.shape)


def dense_layers(tf):
    layers = tf.keras.layers
    return layers.Dense(HIDDEN, activation="relu", name="hidden"), layers.Dense(
        CLASSES, name="head"
    )


def sequential(tf, *between):
    hidden, head = dense_layers(tf)
    return tf.keras.Sequential([tf.keras.Input((FEATURES,)), hidden, *between, head], name="net")


def functional(tf):
    hidden, head = dense_layers(tf)
    inputs = tf.keras.Input((FEATURES,))
    return tf.keras.Model(inputs, head(hidden(inputs)), name="net")


def subclassed(tf, decorate=lambda call: call):
    class Net(tf.keras.Model):
        def __init__(self):
            super().__init__(name="net")
            self.hidden, self.head = dense_layers(tf)

        @decorate
        def call(self, x, training=False):
            return self.head(self.hidden(x))

    return Net()


@functools.cache
def mirrored_strategy(tf):
    """One per process: a second one reuses the first one's collective keys, and aborts."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def train_step(tf, model, optimizer=None):
    optimizer = optimizer or tf.keras.optimizers.SGD(momentum=0.9)

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x, training=True) - y))
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    return step


def compiled(tf, model=None, **options):
    model = model or sequential(tf)
    model.compile(tf.keras.optimizers.SGD(momentum=0.9), "mse", metrics=["mae"], **options)
    return model


def fit(model, logdir, batches=6, callbacks=(), window=WINDOW, **options):
    callbacks = [*callbacks, tb_opgraph.Callback(logdir, **window)]
    x, y = arrays(batches)
    model.fit(x, y, batch_size=BATCH, verbose=0, callbacks=callbacks, **options)


@contextlib.contextmanager
def capture_warnings():
    """Yields a list, which holds the text of each of our warnings once the block has ended."""
    ours = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield ours
    ours += [str(w.message) for w in caught if str(w.message).startswith("tb-opgraph")]


def is_in(op, layer):
    """Keras 3 numbers a scope that it has opened before, and a replica has a scope of its own."""
    innermost = (op.layer or "").rpartition("/")[2]
    return innermost == layer or innermost.rpartition("_")[0] == layer


def ops_of(snapshot, layer, phase):
    return [op for op in snapshot.ops if op.phase == phase and is_in(op, layer)]


def is_timed(op):
    return op.timing is not None or op.fused_into is not None


def assert_layers(snapshot, replicas=1, batch=BATCH, input_gradients=0):
    """Both dense layers have their matmuls, with FLOPs, and their updates."""
    first, second = (2 * batch * HIDDEN * size for size in (FEATURES, CLASSES))
    flops = {
        (layer, phase): [op.flops for op in ops_of(snapshot, layer, phase) if is_heavy(op.type)]
        for layer in ("hidden", "head")
        for phase in ("forward", "backward")
    }
    expected = {
        ("hidden", "forward"): [first] * replicas,
        ("hidden", "backward"): [first] * (1 + input_gradients) * replicas,
        ("head", "forward"): [second] * replicas,
        ("head", "backward"): [second] * 2 * replicas,
    }
    assert flops == expected, flops
    assert ops_of(snapshot, "hidden", "optimizer")
    assert ops_of(snapshot, "head", "optimizer")
    trained = [v for v in snapshot.variables if v.status == "updated" and v.parameters]
    sizes = [sum(v.parameters for v in trained if is_in(v, layer)) for layer in ("hidden", "head")]
    assert sizes == [(FEATURES + 1) * HIDDEN, (HIDDEN + 1) * CLASSES], trained
    assert [v.name for v in snapshot.variables if v.status == "no_gradient"] == []


def assert_timed_layers(snapshot, steps=STEPS, runs_per_step=1, **shape):
    assert_layers(snapshot, **shape)
    assert snapshot.profiled_steps == steps, snapshot.profiled_steps
    for layer in ("hidden", "head"):
        for phase in ("forward", "backward", "optimizer"):
            counts = {op.timing.count for op in ops_of(snapshot, layer, phase) if op.timing}
            assert counts == {steps * runs_per_step}, (layer, phase)
    heavy = [op for op in snapshot.ops if is_heavy(op.type)]
    assert [op.name for op in heavy if op.origin != "graph" or not is_timed(op)] == []


def assert_nothing_is_left_running(tf, tmp_path):
    from tensorflow.python.eager import context, execute

    assert context.context().op_callbacks == []
    assert execute.execute is execute.quick_execute
    tf.profiler.experimental.start(str(tmp_path / "unused"))
    tf.profiler.experimental.stop(save=False)


def notes_of(logdir):
    """Of the newest capture."""
    path = max(logdir.glob("events.*.opgraph"), key=lambda path: path.stat().st_mtime_ns)
    *_, last = RawEventFileLoader(str(path)).Load()
    return read_capture_notes(
        str(path), Event.FromString(last).summary.value[0].tensor.string_val[0]
    )
