"""`watch` on TensorFlow, and the history of a whole `fit`."""

import time

import numpy as np
import pytest

import tb_opgraph
from tb_opgraph.export.flat_tables import table
from tests.capture.test_loop import split_step
from tests.support import training
from tests.support.training import BATCH, STEPS, WINDOW, assert_timed_layers, notes_of


def weights_after(tf, train):
    tf.keras.utils.set_random_seed(1)
    model = training.sequential(tf, tf.keras.layers.Dropout(0.5))
    train(model)
    return [each.tobytes() for each in model.get_weights()]


@pytest.mark.parametrize("kind", ["fit", "function", "eager"])
def test_steps_are_found_and_training_is_the_same(tf, logdir, kind):
    def train(model):
        if kind == "fit":
            model.compile("adam", "mse")
            model.fit(training.dataset(tf, 12), verbose=0)
            model.predict(training.arrays(12)[0], batch_size=BATCH, verbose=0)
            return
        step = training.train_step(tf, model)
        step = tf.function(step) if kind == "function" else step
        for batch in training.dataset(tf, 12):
            step(*batch)

    with tb_opgraph.watch(logdir, **WINDOW):
        watched = weights_after(tf, train)
    assert watched == weights_after(tf, train)
    snapshot = tb_opgraph.load(logdir)
    assert_timed_layers(snapshot)
    assert (snapshot.examples_per_step, notes_of(logdir).made_by) == (BATCH, "watch")
    assert len(list(logdir.glob("events*"))) == 1
    # The last row can hold several steps.
    assert table(snapshot, "history")["step"][-1] + snapshot.history.steps[-1] == 12


def test_gradients_and_their_update_in_functions_of_their_own(tf, logdir):
    gradients_of, update = split_step(tf)
    with tb_opgraph.watch(logdir, **WINDOW):
        for number, batch in enumerate(training.dataset(tf, 18)):
            gradients = gradients_of(*batch)
            if number % 3 == 2:
                update(gradients)
    snapshot = tb_opgraph.load(logdir)
    assert (snapshot.examples_per_step, snapshot.profiled_steps) == (3 * BATCH, STEPS)


def test_inference_on_arrays(tf, logdir):
    model, (x, _) = training.sequential(tf), training.arrays(9)
    with tb_opgraph.watch(logdir, **WINDOW):
        for batch in np.split(x, 9):
            model(batch)
    snapshot = tb_opgraph.load(logdir)
    assert [op.timing.count for op in snapshot.ops if op.type == "MatMul"] == [STEPS] * 2


def test_an_optimizer_of_keras_that_accumulates(tf, logdir):
    if not hasattr(tf.keras.optimizers.SGD(), "gradient_accumulation_steps"):
        pytest.skip("Keras 2's optimizers do not accumulate")
    model = training.sequential(tf)
    model.compile(tf.keras.optimizers.SGD(gradient_accumulation_steps=2), "mse")
    training.fit(model, logdir, batches=14)
    snapshot = tb_opgraph.load(logdir)
    assert (snapshot.examples_per_step, sum(snapshot.history.steps)) == (2 * BATCH, 7)


def test_what_ends_each_epoch_of_fit_is_a_periodic_stall(tf, logdir):
    class Upload(tf.keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            time.sleep(0.3)

    # Freeing an iterator now and then waits for tf.data's autotuner, for as long again as it lived.
    options = tf.data.Options()
    options.autotune.enabled = False
    data = training.dataset(tf, batches=12).with_options(options)
    callbacks = [Upload(), tb_opgraph.Callback(logdir, **training.WINDOW)]
    training.compiled(tf).fit(data, epochs=4, shuffle=False, verbose=0, callbacks=callbacks)
    snapshot = tb_opgraph.load(logdir)
    (finding,) = (each for each in snapshot.findings if each.code == "periodic_stall")
    assert "Every 12 steps" in finding.message and "on_epoch_end (test_watch.py" in finding.message
    assert snapshot.step_us > finding.saves_us > 0.9 * 3 * 300_000 / 48


def test_without_a_step_it_says_why(tf, logdir, capsys):
    with tb_opgraph.watch(logdir):
        tf.ones(3) + 1
    assert "no step was found: no optimizer stepped" in capsys.readouterr().err
    assert not logdir.exists()
