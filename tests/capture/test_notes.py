"""What only a capture can know: layers, retraces, input functions and failed allocations."""

import numpy as np
import pytest

import tb_opgraph
from tb_opgraph.model.capture import LayerNote
from tests.support import training
from tests.support.training import (
    BATCH,
    FEATURES,
    HIDDEN,
    STEPS,
    WINDOW,
    assert_timed_layers,
    compiled,
    fit,
    notes_of,
)

# 400 TB, which is more than a process can address.
HUGE = (10**7, 10**7)


def test_layers_of_a_functional_model_with_a_shared_one(tf, logdir):
    layers, inputs = tf.keras.layers, tf.keras.Input((FEATURES,))
    shared = layers.Dense(FEATURES, name="dense", trainable=False)
    outputs = layers.Dense(2, name="dense_1", dtype="float64")(shared(shared(inputs)))
    fit(compiled(tf, tf.keras.Model(inputs, outputs, name="net")), logdir, window={"steps": 0})
    notes = notes_of(logdir)
    assert notes.layers == [
        LayerNote("net", "Functional", None, None, "float32", [(None, 2)], True),
        LayerNote("net/dense", "Dense", 2, None, "float32", [(None, FEATURES)], False),
        LayerNote("net/dense_1", "Dense", 1, None, "float64", [(None, 2)], True),
    ]
    owners = [variable.layer for variable in notes.variables if variable.layer]
    assert owners == ["net/dense"] * 2 + ["net/dense_1"] * 2


def test_layers_of_a_subclassed_model_in_a_loop(tf, logdir):
    class Tower(tf.keras.Model):
        def __init__(self):
            super().__init__(name="tower")
            self.body = training.sequential(tf)
            self.extras = [tf.keras.layers.ReLU(name="relu")]

        def call(self, x):
            return self.extras[0](self.body(x))

    step = tf.function(training.train_step(tf, Tower()))
    for batch in tb_opgraph.record(training.dataset(tf), logdir, steps=0):
        step(*batch)
    assert [(n.path, n.type, n.attribute) for n in notes_of(logdir).layers] == [
        ("tower", "Tower", None),
        ("tower/net", "Sequential", "body"),
        ("tower/net/hidden", "Dense", None),
        ("tower/net/head", "Dense", None),
        ("tower/relu", "ReLU", "extras[0]"),
    ]


@pytest.mark.parametrize("given", ["nothing", "list", "dict"])
def test_inputs_keep_their_names(tf, logdir, given):
    inputs = {"Query": tf.keras.Input((3,), name="Query"), "ad": tf.keras.Input((4,), name="ad")}
    outputs = tf.keras.layers.Concatenate()([inputs["ad"], inputs["Query"]])
    arrays = {"ad": np.ones((2, 4)), "Query": np.ones((2, 3))}
    model = tf.keras.Model(
        inputs if given == "dict" else [inputs[name] for name in arrays], outputs
    )
    examples = {"nothing": [], "list": [list(arrays.values())], "dict": [arrays]}
    tb_opgraph.log_graph(model, *examples[given], logdir=logdir)
    ops = [op for op in tb_opgraph.load(logdir).ops if op.type == "Placeholder"]
    assert {op.name: op.outputs[0].shape[1] for op in ops} == {"Query": 3, "ad": 4}
    assert len(notes_of(logdir).layers) == 2


@pytest.mark.parametrize("how", ["fit", "eager fit", "train_on_batch", "log_graph"])
def test_a_line_that_only_starts_the_work_is_no_source(tf, logdir, how):
    model = training.sequential(tf, tf.keras.layers.Lambda(lambda x: tf.cos(x)))
    compiled(tf, model, run_eagerly=how == "eager fit")
    if how == "log_graph":
        tb_opgraph.log_graph(model, logdir=logdir)
    elif how == "train_on_batch":
        for _ in tb_opgraph.record(range(3), logdir, steps=0):
            model.train_on_batch(*training.arrays(1))
    else:
        fit(model, logdir, window={"steps": 0})
    ops = tb_opgraph.load(logdir).ops
    assert {(op.type, op.source.function) for op in ops if op.source} == {("Cos", "<lambda>")}


@pytest.mark.parametrize(
    ("argument", "change"),
    [
        (lambda tf, n: 0.123456 + n, "value"),
        (lambda tf, n: tf.ones(n + 1), "shape"),
        (lambda tf, n: [tf.ones(1)] * (n + 1), "structure"),
    ],
)
def test_the_argument_that_retraces(tf, logdir, argument, change):
    @tf.function
    def step(x, scale):
        return x * tf.reduce_sum(scale)

    for number in tb_opgraph.record(range(9), logdir, **WINDOW):
        step(tf.ones(3), scale=argument(tf, number))
    (note,) = notes_of(logdir).retraces
    assert (note.function, note.argument, note.change) == ("step", "scale", change)
    assert note.source.file == __file__


def test_a_function_that_is_made_anew_still_joins_its_graph(tf, logdir):
    step = training.train_step(tf, training.sequential(tf))
    for batch in tb_opgraph.record(training.dataset(tf, 8), logdir, **WINDOW):
        tf.function(step)(*batch)
    notes = notes_of(logdir)
    assert [(note.function, note.change) for note in notes.retraces] == [("step", "function")]
    assert len(notes.unprofiled_steps_us) == 2
    assert_timed_layers(tb_opgraph.load(logdir))


def test_a_first_trace_is_no_retrace(tf, logdir):
    step = tf.function(training.train_step(tf, training.sequential(tf)))
    for batch in tb_opgraph.record(training.dataset(tf), logdir, skip=0, steps=STEPS):
        step(*batch)
    assert notes_of(logdir).retraces == []


@pytest.mark.parametrize("in_fit", [False, True])
def test_the_functions_of_a_pipeline(tf, logdir, in_fit):
    def read():
        yield from [training.arrays(1)] * 3

    def scale(x, y):
        return x * 2, y

    def augment(x, y):
        return tf.ensure_shape(tf.numpy_function(np.flip, [x], x.dtype), x.shape), y

    specs = tuple(tf.TensorSpec(array.shape) for array in training.arrays(1))
    data = tf.data.Dataset.from_generator(read, output_signature=specs)
    data = data.map(scale, num_parallel_calls=2).map(augment).prefetch(1)
    if in_fit:
        callbacks = [tb_opgraph.Callback(logdir, steps=0)]
        compiled(tf).fit(data, steps_per_epoch=3, verbose=0, callbacks=callbacks)
    else:
        for x, _ in tb_opgraph.record(data, logdir, steps=0):
            tf.square(x)
    notes = notes_of(logdir).input_functions
    assert [(note.stage, note.source.function, note.runs_python) for note in notes] == [
        ("Generator", "read", True),
        ("ParallelMapV2", "scale", False),
        ("Map", "augment", True),
    ]


def test_the_loader_of_a_keras_sequence(tf, logdir):
    class Batches(tf.keras.utils.Sequence):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return training.arrays(1)

    compiled(tf).fit(Batches(), verbose=0, callbacks=[tb_opgraph.Callback(logdir)])
    notes = notes_of(logdir)
    assert [note.source.function for note in notes.input_functions] == ["__getitem__"]
    assert notes.examples_per_step == BATCH


def greedy_model(tf, size):
    """It asks for as much as the variable `size` says."""

    class Greedy(tf.keras.layers.Layer):
        def call(self, x):
            return x + tf.reduce_max(tf.fill(size(), tf.reduce_max(x)))

        def compute_output_shape(self, shape):
            return shape

    return training.sequential(tf, Greedy(name="greedy"))


def assert_out_of_memory(logdir):
    note, snapshot = notes_of(logdir).out_of_memory, tb_opgraph.load(logdir)
    assert (note.op_type, note.shape, note.requested_bytes) == ("Fill", HUGE, 4 * 10**14)
    assert "greedy" in note.node
    hidden = training.ops_of(snapshot, "hidden", "forward")
    assert [op.outputs[0].shape for op in hidden if op.type == "MatMul"] == [(BATCH, HIDDEN)]


@pytest.mark.parametrize(("traced", "failing"), [(False, 0), (True, 0), (True, 1), (True, 3)])
def test_a_loop_that_runs_out_of_memory(tf, logdir, traced, failing):
    size, original = tf.Variable([1, 1]), tf.errors.ResourceExhaustedError.__init__
    step = training.train_step(tf, greedy_model(tf, size.read_value))
    step = tf.function(step) if traced else step
    with pytest.raises(tf.errors.ResourceExhaustedError, match="OOM"):
        for number, batch in enumerate(tb_opgraph.record(training.dataset(tf), logdir)):
            if number == failing:
                size.assign(HUGE)
            step(*batch)
    assert_out_of_memory(logdir)
    assert tf.errors.ResourceExhaustedError.__init__ is original


def test_a_fit_whose_first_step_runs_out_of_memory(tf, logdir):
    size = tf.Variable([1, 1])
    model = compiled(tf, greedy_model(tf, size.read_value))
    model(training.arrays(1)[0])
    size.assign(HUGE)
    with pytest.raises(tf.errors.ResourceExhaustedError, match="OOM"):
        fit(model, logdir)
    assert_out_of_memory(logdir)
    assert training.ops_of(tb_opgraph.load(logdir), "hidden", "optimizer")
