"""Versions of one model, written by real TensorFlow in one process, so that Keras renumbers."""

import json
import shutil
import time

import pytest

import tb_opgraph
from tb_opgraph.export.json_export import json_chunks

STEPS = 4
# The widths of the Dense layers, and the place of the one that "base" lacks.
INSERTIONS = {"front": ((12, 16, 16, 4), 0), "middle": ((16, 12, 16, 4), 1)}
INSERTIONS["end"] = ((16, 16, 4, 3), 3)


@pytest.fixture(scope="session")
def compare_logs(request, tmp_path_factory):
    logs = tmp_path_factory.getbasetemp() / "compare_logs"
    if not logs.exists():
        write_logs(request.getfixturevalue("tf"), logs)
    return logs


@pytest.fixture(scope="session")
def versions(compare_logs):
    return {run.name: tb_opgraph.load(run) for run in sorted(compare_logs.iterdir())}


def write_export(snapshot, path, slower=1, wall=1, steps=None):
    """With its op times and wall times multiplied, or with the given op time in each step."""
    export = json.loads(b"".join(json_chunks(snapshot)))
    timings = [op["timing"] for op in export["ops"] if op["timing"]]
    for timing in timings:
        times = [us / len(timings) for us in steps] if steps else timing["step_self_us"]
        timing["step_self_us"] = [us * slower for us in times]
        timing["self_us"] = sum(timing["step_self_us"])
    if steps:
        export["profiled_steps"], export["devices"] = len(steps), []
        export["step_parts"] = export["step_us"] = export["step_us_by_part"] = None
        export["steps"] = [{"name": str(n), "wall_us": us * wall} for n, us in enumerate(steps)]
    path.write_text(json.dumps(export))
    return str(path)


def write_logs(tf, logs):
    from tests.support import truth

    keras, layers = tf.keras, tf.keras.layers

    class OnSecondCpu(layers.Dense):
        def call(self, x):
            with tf.device("/cpu:1"):
                return super().call(x)

    def dense(*widths, **options):
        return [layers.Dense(width, activation="relu", **options) for width in widths]

    def training(model, batch=8, optimizer=None):
        x = tf.ones((batch, *(model.input_shape[1:])))
        optimizer = optimizer or keras.optimizers.SGD(momentum=0.9)
        optimizer.build(model.trainable_variables)

        def step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(x, training=True)))
            weights = model.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
            return loss

        return step

    def stack(items, shape=(10,), name=None):
        return keras.Sequential([keras.Input(shape), *items], name=name)

    def without_warm_up(folder, write):
        """A busy machine can slow a profile's first step, and the tests go by all steps."""
        for _ in range(20):
            shutil.rmtree(folder, ignore_errors=True)
            write()
            if not tb_opgraph.load(next(folder.rglob("*.xplane.pb"))).warm_up:
                return

    def log(run, model, timed=True, **options):
        step = tf.function(training(model, **options), autograph=False)
        truth.trace(logs / run, step)
        if timed:
            without_warm_up(logs / run / "plugins", lambda: truth.profile(logs / run, step, STEPS))

    def record(run, step):
        def train():
            for _ in tb_opgraph.record(range(2 * STEPS + 2), logs / run, skip=1, steps=STEPS):
                step()

        without_warm_up(logs / run, train)

    def towers(depth):
        x = left = right = keras.Input((8,))
        for _ in range(depth):
            left = layers.Dense(8)(left)
        for _ in range(2):
            right = layers.Dense(8)(right)
        return keras.Model(x, layers.Subtract()([left, right]))

    def mixed():
        items = [layers.BatchNormalization(), layers.Dropout(0.1), layers.SimpleRNN(2)]
        return stack([*items, layers.Dense(2, activation="swish")], (3, 2))

    def last_named(kind):
        return stack([*dense(16, 16), kind(4, activation="relu", name="last")])

    for run in ("base", "again"):
        log(run, stack(dense(16, 16, 4)))
        log(f"mixed_{run}", mixed(), timed=False)
    for run, (widths, _) in INSERTIONS.items():
        log(run, stack(dense(*widths)))
    log("wide", stack(dense(16, 64, 4)))
    log("batch", stack(dense(16, 16, 4)), batch=32)
    log("moved", last_named(OnSecondCpu))
    log("tanh", stack([*dense(16, 16), layers.Dense(4, activation="tanh")]), timed=False)
    log("nested", stack([*dense(16), stack(dense(16, 4), (16,))]), timed=False)
    log("bfloat16", stack(dense(16, 16, 4, dtype="mixed_bfloat16")), timed=False)
    log("adam", stack(dense(16, 16, 4)), timed=False, optimizer=keras.optimizers.Adam())
    for run in ("backbone", "frozen"):
        # Files are named by their second, and tests put these two into one folder.
        time.sleep(1)
        backbone = stack(dense(16, 16), name="backbone")
        backbone.trainable = run != "frozen"
        record(run, tf.function(training(stack([backbone, *dense(4)]))))
    # The second ReLU lends its name to a fusion, whose MatMul sorts before the first ReLU.
    fused = [layers.LayerNormalization(), layers.ReLU(), layers.Dense(8), layers.ReLU(), *dense(4)]
    record("relu_layers", tf.function(training(stack(fused))))
    log("gelu", stack([*dense(16, 16), layers.Dense(4, activation="gelu")]))
    log("towers", towers(2), timed=False)
    log("taller_tower", towers(3), timed=False)
    log("norm_first", stack([layers.BatchNormalization(), layers.ReLU(), *dense(4)]), timed=False)
    log("relu_first", stack([layers.ReLU(), layers.BatchNormalization(), *dense(4)]), timed=False)
    for count in (1, 2):
        norms = [layers.LayerNormalization(name=name) for name in ("old", "new")[:count]]
        log(f"norms_{count}", stack([*dense(4), *norms]), timed=False)
    for run in ("base", "middle", "backbone", "relu_layers"):
        shutil.copytree(logs / run / "plugins", logs / f"{run}_profile" / "plugins")
    record("eager", training(stack(dense(16, 64, 4))))
    truth.profile(logs / "eager_profile", training(stack(dense(16, 16, 4))), STEPS)
    record("xla", tf.function(training(stack(dense(16, 16, 4))), jit_compile=True))
