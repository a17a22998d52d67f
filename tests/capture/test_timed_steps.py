"""What a step holds, and what is marked and clocked in it."""

import itertools
import threading
import time
from collections import Counter

import pytest

import tb_opgraph
from tb_opgraph.capture.xplane.xspace import RawPlane, parse_space
from tb_opgraph.model.capture import CALLBACK_SPAN, EAGER_ATTR, FETCH_SPAN, STEP_SPAN
from tests.support import training
from tests.support.training import (
    BATCH,
    SKIP,
    STEPS,
    WINDOW,
    assert_timed_layers,
    compiled,
    fit,
    notes_of,
)

NAP_US = 20_000


def nap(*_):
    time.sleep(NAP_US / 1e6)


def spans_by_step(logdir, name):
    (path,) = logdir.rglob("*.xplane.pb")
    (host,) = (RawPlane(p) for p in parse_space(path.read_bytes()).planes if p.name == b"/host:CPU")
    spans = list(host.events(name.__eq__))
    return [
        [span for span in spans if step.span[0] <= span.span[0] and span.span[1] <= step.span[1]]
        for step in host.events(STEP_SPAN.__eq__)
    ]


def micros(event):
    return (event.span[1] - event.span[0]) / 1e6


def test_the_fetch_of_a_loop_is_marked_and_clocked(tf, logdir):
    def batches():
        for batch in training.dataset(tf, 12):
            nap()
            yield batch

    step = tf.function(training.train_step(tf, training.sequential(tf)))
    for batch in tb_opgraph.record(batches(), logdir, **WINDOW):
        step(*batch)
        nap()
    fetches = spans_by_step(logdir, FETCH_SPAN)
    assert [micros(fetch) >= NAP_US for (fetch,) in fetches] == [True] * STEPS
    notes = notes_of(logdir)
    clocked = list(zip(notes.unprofiled_steps_us, notes.unprofiled_fetches_us, strict=True))
    assert len(clocked) == 5
    assert all(step - NAP_US >= fetch >= NAP_US for step, fetch in clocked)
    (generator,) = notes.input_functions
    assert (generator.stage, generator.source.function) == ("Generator", "batches")


@pytest.mark.parametrize(("batches", "clocked"), [(SKIP + STEPS, 0), (SKIP + STEPS + 2, 2)])
def test_a_short_loop_is_timed_before_it_is_clocked(tf, logdir, batches, clocked):
    for x, _ in tb_opgraph.record(training.dataset(tf, batches), logdir, **WINDOW):
        tf.square(x)
    assert tb_opgraph.load(logdir).profiled_steps == STEPS
    assert len(notes_of(logdir).unprofiled_steps_us) == clocked


def test_a_step_under_the_users_profiler_is_not_clocked(tf, logdir, tmp_path):
    for number in tb_opgraph.record(range(12), logdir, **WINDOW):
        if number == SKIP + STEPS + 1:
            tf.profiler.experimental.start(str(tmp_path / "theirs"))
        if number == SKIP + STEPS + 2:
            tf.profiler.experimental.stop()
        tf.square(number)
        nap()  # Beside a step of microseconds, asking the device would look like waiting for it.
    assert len(notes_of(logdir).unprofiled_steps_us) == 3


@pytest.mark.parametrize("ending", ["goes on", "ends", "profiles"])
def test_training_goes_on_while_a_large_profile_is_collected(
    tf, logdir, tmp_path, monkeypatch, ending
):
    may_collect, stop = threading.Event(), tf.profiler.experimental.stop
    monkeypatch.setattr("tb_opgraph.capture.window.profiled_steps.MANY_OPS", 1)
    monkeypatch.setattr(tf.profiler.experimental, "stop", lambda: may_collect.wait(60) and stop())
    step = tf.function(training.train_step(tf, training.sequential(tf)))
    for number, batch in enumerate(tb_opgraph.record(training.dataset(tf, 16), logdir, **WINDOW)):
        step(*batch)
        if number == SKIP + STEPS + 2:
            (collector,) = (each for each in threading.enumerate() if each.name == "tb-opgraph")
            may_collect.set()
            if ending == "ends":
                break
            if ending == "profiles":
                tf.profiler.experimental.start(str(tmp_path / "theirs"))
                stop()
            collector.join()
    monkeypatch.undo()
    assert_timed_layers(tb_opgraph.load(logdir))
    assert len(notes_of(logdir).unprofiled_steps_us) == (0 if ending == "ends" else 5)


def test_a_callback_is_in_its_step_but_its_ops_are_not(tf, logdir):
    class Peek(tf.keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.predict_on_batch(training.arrays(1)[0])
            nap()

    fit(compiled(tf), logdir, batches=12, callbacks=[Peek()])
    steps = spans_by_step(logdir, CALLBACK_SPAN)
    assert {span.stats["name"] for step in steps for span in step} == {"Peek"}
    assert [sum(map(micros, step)) >= NAP_US for step in steps] == [True] * STEPS
    assert min(notes_of(logdir).unprofiled_steps_us) >= NAP_US
    assert_timed_layers(tb_opgraph.load(logdir))


def test_epoch_ends_are_in_no_step(tf, logdir, monkeypatch):
    """The clock leaps a day at each of them."""
    real, leaps = time.perf_counter, []
    monkeypatch.setattr(time, "perf_counter", lambda: real() + 86_400 * len(leaps))
    leap = tf.keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: leaps.append(1))
    fit(compiled(tf), logdir, batches=2, epochs=6, callbacks=[leap])
    clocked = notes_of(logdir).unprofiled_steps_us
    assert len(clocked) == 5
    assert max(clocked) < 86_400e6
    assert [spans for spans in spans_by_step(logdir, "MakeIterator") if spans] == []


def test_hooks_that_keras_3_runs_in_other_threads_stay_there(tf, logdir):
    class Watcher(tf.keras.callbacks.Callback):
        async_safe = True

        def on_train_batch_end(self, batch, logs=None):
            threads[-1][threading.current_thread() is threading.main_thread()] += 1

    model, threads = compiled(tf), [Counter()]
    model.fit(training.dataset(tf), verbose=0, callbacks=[Watcher()])
    threads.append(Counter())
    fit(model, logdir, callbacks=[Watcher()])
    assert threads[0] == threads[1]


def test_the_fetch_of_fit_is_marked_where_python_makes_it(tf, logdir):
    fit(compiled(tf), logdir)
    ops = tb_opgraph.load(logdir).ops
    is_in_python = any(
        op.type.startswith("IteratorGetNext") and EAGER_ATTR in op.attrs for op in ops
    )
    assert list(map(len, spans_by_step(logdir, FETCH_SPAN))) == [is_in_python] * STEPS


def test_every_op_of_a_trained_recurrent_model_is_timed(tf, logdir):
    layers = tf.keras.layers
    parts = [layers.Reshape((-1, 1)), layers.SimpleRNN(3), layers.Dense(training.CLASSES)]
    model = compiled(tf, tf.keras.Sequential([tf.keras.Input((training.FEATURES,)), *parts]))
    fit(model, logdir, batches=100, window={"skip": 90, "steps": STEPS})
    counts = [op.timing.count for op in tb_opgraph.load(logdir).ops if op.type == "TanhGrad"]
    assert counts == [STEPS * training.FEATURES]
    assert notes_of(logdir).all_ops_traced


@pytest.mark.parametrize(("batches_per_step", "replicas"), [(1, 1), (2, 1), (1, 2)])
def test_examples_per_step_in_fit(tf, logdir, batches_per_step, replicas):
    strategy = training.mirrored_strategy(tf) if replicas > 1 else tf.distribute.get_strategy()
    with strategy.scope():
        model = compiled(tf, steps_per_execution=batches_per_step)
    fit(model, logdir, batches=10)
    notes = notes_of(logdir)
    assert notes.examples_per_step == BATCH * batches_per_step
    assert (notes.batches_per_step, notes.shapes_varied) == (batches_per_step, False)


@pytest.mark.parametrize(("rows", "examples"), [((4, 4), 4), ((4, 5), None)])
def test_examples_per_step_of_a_loop_that_counts(tf, logdir, rows, examples):
    step = tf.function(lambda x, y: tf.reduce_sum(x) + tf.reduce_sum(y))
    for _ in tb_opgraph.record(range(8), logdir, **WINDOW):
        step(*(tf.ones((count, 3)) for count in rows))
    assert notes_of(logdir).examples_per_step == examples


@pytest.mark.parametrize("fetcher", ["record", "body", "function"])
def test_examples_per_step_of_a_mirrored_loop(tf, logdir, fetcher):
    strategy = training.mirrored_strategy(tf)
    with strategy.scope():
        weight = tf.Variable(1.0)
    data = strategy.experimental_distribute_dataset(training.dataset(tf, 7).repeat())
    batches = iter(data)
    step = tf.function(lambda batch: strategy.run(lambda x, _: x * weight, batch))
    fetching_step = tf.function(lambda: step(next(batches)))
    items = itertools.islice(batches, 7) if fetcher == "record" else range(7)
    for item in tb_opgraph.record(items, logdir, **WINDOW):
        if fetcher == "function":
            fetching_step()
        else:
            step(item if fetcher == "record" else next(batches))
    assert notes_of(logdir).examples_per_step == BATCH


def test_a_data_set_that_an_eager_step_slices_is_no_batch(tf, logdir):
    x, y = map(tf.constant, training.arrays(8))
    step = training.train_step(tf, training.sequential(tf))
    for start in tb_opgraph.record(range(0, len(x), BATCH), logdir, **WINDOW):
        step(x[start : start + BATCH], y[start : start + BATCH])
    assert notes_of(logdir).examples_per_step == BATCH


def test_a_slow_map_keeps_its_line_when_it_is_joined_with_the_batch(tf, logdir):
    def load(row):
        return training.delayed(tf, row, NAP_US / 1e6)

    rows = tf.data.Dataset.from_tensor_slices(training.arrays(3)[0]).map(lambda row: row + 1)
    for batch in tb_opgraph.record(rows.map(load).batch(4), logdir, **WINDOW):
        tf.square(batch)
    (cause,) = (each for each in tb_opgraph.load(logdir).findings if each.code == "input_bound")
    assert f"(test_timed_steps.py:{load.__code__.co_firstlineno})" in cause.message
