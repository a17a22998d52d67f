"""How often a comparison cries wolf, whether it finds a costly layer, and how long it takes.

    python tests/benchmarks/compare_noise.py FOLDER [--large LOGDIR_A LOGDIR_B]

Profiles are written to FOLDER, and used again if they are there.
"""

import argparse
import contextlib
import gc
import itertools
import os
import statistics
import time
from pathlib import Path

import tb_opgraph
from tb_opgraph.comparison.gate import slowdown_beyond

PROFILES, COSTLY_PROFILES = 6, 3
STEP_COUNTS = (3, 5, 10)
COSTLY_LAYER, COSTLY_FACTOR = "probe", 4


def build(keras, kind, factor):
    """With `factor`, `probe` has a larger kernel, or runs that many times. The rest stays."""
    layers = keras.layers
    if kind == "cnn":
        items = [layers.Conv2D(16, 3, padding="same")]
        for index in range(5):
            size, name = (3 * factor, COSTLY_LAYER) if index == 2 else (3, None)
            conv = layers.Conv2D(16, size, padding="same", name=name)
            items += [conv, layers.BatchNormalization(), layers.ReLU()]
        return keras.Sequential([*items, layers.Flatten(), layers.Dense(10)]), (16, 16, 16, 3)

    class Repeated(layers.Dense):
        def call(self, x):
            for _ in range(factor):
                x = super().call(x)
            return x

    items = [layers.Dense(128, activation="relu") for _ in range(12)]
    items.insert(6, Repeated(128, activation="relu", name=COSTLY_LAYER))
    return keras.Sequential(items), (256, 128)


def record(folder, kind, factor, steps):
    import tensorflow as tf

    model, shape = build(tf.keras, kind, factor)
    batch, optimizer = tf.random.normal(shape), tf.keras.optimizers.SGD()
    model(batch)

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(batch, training=True)))
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    with contextlib.redirect_stdout(None):
        for _ in tb_opgraph.record(range(steps + 3), str(folder), steps=steps):
            step()


def profiles(root, kind, factor, steps, count):
    folders = [root / f"{kind}-x{factor}-{steps}-{number}" for number in range(count)]
    for folder in folders:
        if not folder.exists():
            record(folder, kind, factor, steps)
    return [tb_opgraph.load(folder) for folder in folders]


def share_called(tables):
    rows = [row for table in tables for row in table if row.time.verdict]
    return sum(row.time.is_real for row in rows) / len(rows)


def report_noise(root, kind, steps):
    plain = profiles(root, kind, 1, steps, PROFILES)
    costly = profiles(root, kind, COSTLY_FACTOR, steps, COSTLY_PROFILES)
    pairs = list(itertools.combinations(plain, 2))
    same = [tb_opgraph.compare(a, b) for a, b in pairs]
    heads = [tb_opgraph.compare(a, b).layers[0] for a in plain for b in costly]
    first = [row for row in heads if row.b.endswith(COSTLY_LAYER)]
    factor = statistics.median(1 + row.time.percent / 100 for row in first)
    alarms = sum(bool(slowdown_beyond(tb_opgraph.compare(a, b), 20)) for a, b in itertools.permutations(plain, 2))
    print(
        f"| {kind} | {steps} | {share_called(c.layers for c in same):.1%} "
        f"| {max(share_called([c.layers]) for c in same):.0%} "
        f"| {share_called(c.ops for c in same):.1%} | {alarms} of {2 * len(pairs)} "
        f"| {factor:.1f} | {len(first)} of {len(heads)} "
        f"| {sum(row.time.verdict == 'slower' for row in first)} of {len(heads)} |",
        flush=True,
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
        print(
            "| Model | Steps | Layers called changed | in the worst pair | Ops called changed "
            "| Alarms at 20% | Cost factor | Costly layer first | and called slower |"
        )
        for kind, steps in itertools.product(("mlp", "cnn"), STEP_COUNTS):
            report_noise(options.folder, kind, steps)
    if options.large:
        report_speed(*options.large)
    print(f"Load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
