"""Each runs in a process of its own, and prints its figures as JSON."""

import gzip
import importlib
import json
import re
import sys
import tempfile
import time
from pathlib import Path

import tb_opgraph.user_paths
from tb_opgraph.logdir import Logdir
from tb_opgraph.terminal.summary import summary_text
from tests.benchmarks.measuring import timed


def mib(field):
    """From Linux. `getrusage` would count the peak of the parent process too."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def summary(run):
    """Without Python's start and the imports, which would hide how the rest grows."""
    for module in ("building", "frameworks.tensorflow.passes", "readers.profiles"):
        importlib.import_module(f"tb_opgraph.{module}")
    return timed(lambda: summary_text(tb_opgraph.load(run))), mib("VmHWM")


def expanding(run):
    (trace,) = Path(run).rglob("*.json.gz")
    return [timed(lambda: gzip.decompress(trace.read_bytes()))]


def graph_views(run):
    """The MiB of a server after the Graph view of the 4th and of the 24th copy of a run."""
    from tests.support.routes import Routes

    routes, used = Routes(Logdir({f"copy{number}": run for number in range(24)})), []
    for number in range(24):
        routes.json("graph", run=f"copy{number}")
        used.append(mib("VmRSS"))
    return used[3], used[-1]


def object_store(run):
    """Bytes that an S3 server sends: to open a run, and for a reload after one new scalar."""
    from tests.support.event_files import scalar_event
    from tests.support.object_store import served_bucket

    (events,) = Path(run).glob("*tfevents*")
    with served_bucket() as bucket:
        bucket.upload(Path(run), "logs")
        logdir = Logdir.at(f"{bucket.url}/logs")
        logdir.snapshot(".")
        opening = bucket.sent.total()
        bucket.put(f"logs/{events.name}", events.read_bytes() + scalar_event(1))
        logdir.refresh()
        logdir.snapshot(".")
        return opening, bucket.sent.total() - opening


def capture_pause():
    """The longest that `record` holds up the training of DenseNet-121."""
    import tensorflow as tf

    model = tf.keras.applications.DenseNet121(weights=None, input_shape=(32, 32, 3), classes=10)
    adam = tf.keras.optimizers.Adam()
    adam.build(model.trainable_variables)

    @tf.function
    def step(images):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(images, training=True)[:, 0])
        gradients = tape.gradient(loss, model.trainable_variables)
        adam.apply_gradients(zip(gradients, model.trainable_variables, strict=True))

    pauses = []
    with tempfile.TemporaryDirectory() as logdir:
        left = time.perf_counter()
        for images in tb_opgraph.record([tf.ones((2, 32, 32, 3))] * 40, logdir):
            pauses.append(time.perf_counter() - left)
            step(images)
            left = time.perf_counter()
        pauses.append(time.perf_counter() - left)
        assert any(Path(logdir).rglob("*.xplane.pb"))
    return [max(pauses)]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
