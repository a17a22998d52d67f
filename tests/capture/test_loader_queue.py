"""A loader fills its queue while the first step compiles, so the early steps do not wait for it."""

import time

import pytest

import tb_opgraph
from tb_opgraph.capture.notes.loaders import queued_batches
from tests.support import training
from tests.support.training import SKIP, STEPS, WINDOW

WAIT_US = 100_000


def stages(tf):
    return tf.data.Dataset.range(99).prefetch(50).batch(3)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (stages, 0),
        (lambda tf: stages(tf).prefetch(8), 8),
        (lambda tf: stages(tf).map(tf.square, num_parallel_calls=4).prefetch(8).repeat(), 12),
        (lambda tf: stages(tf).prefetch(tf.data.AUTOTUNE), 0),
        (lambda tf: stages(tf).prefetch(10_000), 32),
    ],
    ids=["of examples", "prefetch", "several stages", "tuned", "too long to wait for"],
)
def test_the_queue_of_a_dataset(tf, data, expected):
    assert queued_batches(data(tf)) == expected


@pytest.mark.parametrize(("workers", "expected"), [(1, 0), (2, 6)])
def test_the_queue_of_a_keras_dataset(tf, workers, expected):
    if not hasattr(tf.keras.utils, "PyDataset"):
        pytest.skip("Keras 2 has no PyDataset")
    assert queued_batches(tf.keras.utils.PyDataset(workers=workers, max_queue_size=6)) == expected


class Loader:
    """Its queue lasts through the warm-up and the timed steps."""

    num_workers, prefetch_factor = 1, 2

    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        for number, batch in enumerate(self.batches):
            if number > SKIP + STEPS:
                time.sleep(WAIT_US / 1e6)
            yield batch


@pytest.mark.parametrize(("batches", "is_timed_again"), [(24, True), (16, False)])
def test_a_slow_loader_is_found_behind_its_queue(tf, logdir, batches, is_timed_again):
    for x, _ in tb_opgraph.record(Loader(training.dataset(tf, batches)), logdir, **WINDOW):
        tf.square(x)
    snapshot = tb_opgraph.load(logdir)
    cause = next(finding for finding in snapshot.findings if finding.saves_us)
    assert (cause.code, snapshot.profiled_steps) == ("input_bound", STEPS)
    assert min(cause.saves_us, snapshot.unprofiled_step_us) > 0.8 * WAIT_US
    assert (snapshot.step_parts["input_wait"] > 0.8 * WAIT_US) == is_timed_again
