"""A logged size is one that the timed steps had."""

import numpy as np
import pytest

import tb_opgraph
from tests.support import training
from tests.support.training import BATCH, WINDOW, compiled, notes_of

STEADY, CHANGED, VARYING = [9] * 9, [3, 4, *[9] * 7], [3, 4, 9, 5, 7, 4, 6, 8, 4]


def product_shapes(logdir):
    ops = tb_opgraph.load(logdir).ops
    return {op.outputs[0].shape for op in ops if op.type == "Mul" and op.origin == "graph"}


@pytest.mark.parametrize("sees_batch", [True, False])
@pytest.mark.parametrize("kind", ["eager", "signature", "retraced"])
@pytest.mark.parametrize(
    "lengths", [STEADY, CHANGED, VARYING], ids=["steady", "changed", "varying"]
)
def test_lengths(tf, logdir, lengths, kind, sees_batch):
    signature = [tf.TensorSpec([None, None, 2])] if kind == "signature" else None
    step = lambda x: tf.reduce_sum(x * tf.tanh(x))  # noqa: E731
    step = step if kind == "eager" else tf.function(step, input_signature=signature)
    batches = [tf.ones((4, length, 2)) for length in lengths]
    items = batches if sees_batch else range(len(batches))
    for item in tb_opgraph.record(items, logdir, **WINDOW):
        step(item if sees_batch else batches[item])
    is_known = lengths is STEADY or (lengths is CHANGED and (sees_batch or kind == "retraced"))
    open_shape = (None, None, 2 if signature else None)
    assert product_shapes(logdir) == {(4, 9, 2) if is_known else open_shape}
    assert notes_of(logdir).shapes_varied != is_known


def test_sizes_that_vary_only_while_nothing_watches(tf, logdir):
    step = tf.function(lambda x: x * tf.tanh(x), input_signature=[tf.TensorSpec([None, 2])])
    for rows in tb_opgraph.record([4, 4, 9, 5, 7, 4, 4], logdir, **WINDOW):
        step(tf.ones((rows, 2)).numpy())
    assert product_shapes(logdir) == {(None, 2)}


def test_a_size_that_depends_on_the_data_is_no_varying_batch(tf, logdir):
    step = tf.function(lambda x: tf.reduce_sum(tf.square(x[x > 0.5])) * x)
    for count in tb_opgraph.record(range(9), logdir, **WINDOW):
        step(tf.constant(np.arange(10) < count, tf.float32))
    assert (10,) in product_shapes(logdir)
    assert not notes_of(logdir).shapes_varied


def test_the_short_last_batch_of_fit_counts_for_its_share(tf, logdir):
    x, y = (array[: 2 * BATCH + 2] for array in training.arrays(3))
    callbacks = [tb_opgraph.Callback(logdir, **WINDOW)]
    compiled(tf).fit(x, y, batch_size=BATCH, epochs=3, verbose=0, callbacks=callbacks)
    notes = notes_of(logdir)
    assert (notes.shapes_varied, notes.timed_batch_share) == (True, 0.75)
    assert notes.examples_per_step == 6
    training.assert_layers(tb_opgraph.load(logdir))


def test_padded_batches_in_fit(tf, logdir):
    batches = [(np.ones((4, length, 2), "f"), np.ones((4, 1), "f")) for length in VARYING]
    specs = tf.TensorSpec([4, None, 2]), tf.TensorSpec([4, 1])
    data = tf.data.Dataset.from_generator(lambda: batches, output_signature=specs)
    layers = tf.keras.layers
    parts = [layers.Dense(3, "tanh"), layers.GlobalAveragePooling1D(), layers.Dense(1)]
    model = compiled(tf, tf.keras.Sequential([tf.keras.Input((None, 2)), *parts]))
    callbacks = [tb_opgraph.Callback(logdir, **WINDOW)]
    model.fit(data, steps_per_epoch=len(batches), verbose=0, callbacks=callbacks)
    (tanh,) = (op for op in tb_opgraph.load(logdir).ops if op.type == "Tanh")
    assert tanh.outputs[0].shape[1] is None
    assert notes_of(logdir).shapes_varied
