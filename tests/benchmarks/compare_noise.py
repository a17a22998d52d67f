"""How often a comparison cries wolf, what it catches, and how long it takes.

    python tests/benchmarks/compare_noise.py FOLDER [--large LOGDIR_A LOGDIR_B]

Captures are written to FOLDER. Those that are there already are judged again, without training.
"""

import argparse
import contextlib
import gc
import itertools
import os
import statistics
import time
from dataclasses import replace
from pathlib import Path

import tb_opgraph
from tb_opgraph.comparison.check import check_time
from tb_opgraph.model.snapshot import Timing

PLAIN, COSTLY, SLOWED, DEEPER = 6, 2, 2, 2
STEP_COUNTS = (3, 5, 10)
COSTLY_LAYER, COSTLY_FACTOR = "probe", 4
ALLOWED_PERCENT, SLOWDOWN = 20, 0.5


def build(keras, kind, factor, is_deeper):
    """With `factor`, `probe` has a larger kernel, or runs that many times. The rest stays.

    A deeper model has half as much work again.
    """
    layers = keras.layers
    if kind == "cnn":
        items = [layers.Conv2D(16, 3, padding="same")]
        for index in range(8 if is_deeper else 5):
            size, name = (3 * factor, COSTLY_LAYER) if index == 2 else (3, None)
            conv = layers.Conv2D(16, size, padding="same", name=name)
            items += [conv, layers.BatchNormalization(), layers.ReLU()]
        return keras.Sequential([*items, layers.Flatten(), layers.Dense(10)]), (16, 16, 16, 3)

    class Repeated(layers.Dense):
        def call(self, x):
            for _ in range(factor):
                x = super().call(x)
            return x

    items = [layers.Dense(128, activation="relu") for _ in range(19 if is_deeper else 12)]
    items.insert(6, Repeated(128, activation="relu", name=COSTLY_LAYER))
    return keras.Sequential(items), (256, 128)


def record(folder, kind, steps, factor=1, slowdown=0.0, is_deeper=False):
    """With `slowdown`, each step is followed by busy Python for that share of its own time."""
    import tensorflow as tf

    model, shape = build(tf.keras, kind, factor, is_deeper)
    batch, optimizer = tf.random.normal(shape), tf.keras.optimizers.SGD()
    model(batch)

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(batch, training=True)))
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    with contextlib.redirect_stdout(None):
        for _ in tb_opgraph.record(range(2 * steps + 20), str(folder), steps=steps):
            start = time.perf_counter()
            step()
            end = start + (time.perf_counter() - start) * (1 + slowdown)
            while time.perf_counter() < end:
                pass


def captures(root, kind, steps):
    """The kinds take turns, so that a slow minute of the machine does not hit just one."""
    kinds = {
        "plain": (PLAIN, {}),
        "costly": (COSTLY, {"factor": COSTLY_FACTOR}),
        "slowed": (SLOWED, {"slowdown": SLOWDOWN}),
        "deeper": (DEEPER, {"is_deeper": True}),
    }
    found = {name: [] for name in kinds}
    for number, (name, (count, options)) in itertools.product(range(PLAIN), kinds.items()):
        if number < count:
            folder = root / f"{kind}-{steps}-{name}-{number}"
            if not folder.exists():
                record(folder, kind, steps, **options)
            found[name].append(tb_opgraph.load(folder))
    return found.values()


def stretched(snapshot, factor):
    """As if every op and every wait took longer alike, which is how a slower machine looks too."""

    def slower(timing):
        return Timing(timing.count, timing.total_us, timing.self_us, timing.step_self_us * factor)

    return replace(
        snapshot,
        ops=[replace(op, timing=op.timing and slower(op.timing)) for op in snapshot.ops],
        steps=[replace(step, wall_us=step.wall_us * factor) for step in snapshot.steps],
        parts_by_step={part: us * factor for part, us in snapshot.parts_by_step.items()},
        unprofiled_steps_us=[us * factor for us in snapshot.unprofiled_steps_us],
    )


def share_called(tables):
    rows = [row for table in tables for row in table if row.time.verdict]
    return sum(row.time.is_real for row in rows) / len(rows)


def failures(comparisons):
    return [check_time(each, ALLOWED_PERCENT).fails for each in comparisons]


def out_of(outcomes):
    return f"{sum(outcomes)} of {len(outcomes)}"


def report_noise(root):
    print(
        "| Model | Steps | False alarms | Slowdowns caught | Layers called changed "
        "| Ops called changed | Costly layer first, as slower |"
    )
    all_alarms, all_caught, all_uniform = [], [], []
    for kind, steps in itertools.product(("mlp", "cnn"), STEP_COUNTS):
        plain, costly, slowed, deeper = captures(root, kind, steps)
        same = [tb_opgraph.compare(a, b) for a, b in itertools.permutations(plain, 2)]
        alarms = failures(same)
        caught = failures(tb_opgraph.compare(a, b) for a in plain for b in slowed + deeper)
        heads = [tb_opgraph.compare(a, b).layers[0] for a in plain for b in costly]
        found = [row.b.endswith(COSTLY_LAYER) and row.time.verdict == "slower" for row in heads]
        print(
            f"| {kind} | {steps} | {out_of(alarms)} | {out_of(caught)} "
            f"| {share_called(c.layers for c in same):.1%} "
            f"| {share_called(c.ops for c in same):.1%} | {out_of(found)} |",
            flush=True,
        )
        all_alarms += alarms
        all_caught += caught
        pairs = itertools.permutations(plain, 2)
        all_uniform += failures(tb_opgraph.compare(a, stretched(b, 1 + SLOWDOWN)) for a, b in pairs)
    print(
        f"--fail-if-slower {ALLOWED_PERCENT}: false alarms in {out_of(all_alarms)} pairs "
        f"({statistics.mean(all_alarms):.1%}); slowdowns of {SLOWDOWN:.0%} caught in "
        f"{out_of(all_caught)} ({statistics.mean(all_caught):.1%}), and in {out_of(all_uniform)} "
        f"({statistics.mean(all_uniform):.1%}) where everything is slower alike"
    )


def report_speed(path_a, path_b):
    loads, comparisons = [], []
    for _ in range(3):
        gc.collect()
        start = time.process_time()
        a, b = tb_opgraph.load(path_a), tb_opgraph.load(path_b)
        loads.append(time.process_time() - start)
        comparison = tb_opgraph.compare(a, b)
        comparisons.append(time.process_time() - start - loads[-1])
        summary = f"{len(a.ops):,} and {len(b.ops):,} ops. {comparison.summary}"
        del a, b, comparison
    load, compare = statistics.median(loads), statistics.median(comparisons)
    print(f"{summary}\nCPU seconds: loading {load:.2f}, comparing {compare:.2f}", end=" ")
    print(f"({compare / load:.2f} of loading)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--large", nargs=2, metavar=("LOGDIR_A", "LOGDIR_B"))
    options = parser.parse_args()
    if options.folder:
        report_noise(options.folder)
    if options.large:
        report_speed(*options.large)
    print(f"Load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
