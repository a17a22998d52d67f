"""How often the CI check is wrong or undecided, and how long a comparison takes.

    python tests/benchmarks/compare_noise.py FOLDER [--large LOGDIR_A LOGDIR_B]

Needs PyTorch and JAX. Each capture is a process of its own, as in CI, and is written to FOLDER.
Those that are there already are judged again, without training.
"""

import argparse
import gc
import itertools
import os
import random
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import tb_opgraph
from tb_opgraph.comparison.check import check_time

MODELS = ("mlp", "cnn", "transformer", "lstm", "jax_mlp")
# "a" and "b" are the same program. The others are half as slow again, but for the last.
VARIANTS = ("a", "b", "uniform", "periodic", "costly_layer")
SLOWDOWN, PERIOD, ALLOWED_PERCENT = 0.5, 10, 20
ROUNDS, COSTLY_ROUNDS, STEPS = 10, 2, 200
REPEATS, DRAWS = (5, 6, 8), 200


def torch_step(name, probe_runs):
    import torch
    from torch import nn

    torch.set_num_threads(1)

    class Probe(nn.Linear):
        def forward(self, x):
            for _ in range(probe_runs):
                x = super().forward(x)
            return x

    class Recurrent(nn.LSTM):
        def forward(self, x):
            return super().forward(x)[0]

    def repeated(count, block):
        return [layer for _ in range(count) for layer in block()]

    if name == "mlp":
        layers, shape = repeated(10, lambda: [nn.Linear(256, 256), nn.GELU()]), (128, 256)
    elif name == "cnn":
        layers = repeated(5, lambda: [nn.Conv2d(16, 16, 3, 1, 1), nn.BatchNorm2d(16), nn.ReLU()])
        layers, shape = [*layers, nn.Flatten(2)], (16, 16, 16, 16)
    elif name == "transformer":
        layers, shape = repeated(2, lambda: [nn.TransformerEncoderLayer(256, 4, 256)]), (16, 4, 256)
    else:
        layers, shape = [Recurrent(64, 256)], (16, 8, 64)
    model = nn.Sequential(*layers)
    model.add_module("probe", Probe(256, 256))
    batch, optimizer = torch.randn(shape), torch.optim.SGD(model.parameters(), 1e-4)

    def step():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def jax_step(probe_runs):
    import jax
    import jax.numpy as jnp

    def loss(weights, x):
        for number, weight in enumerate(weights):
            with jax.named_scope("probe" if number == 3 else f"layer{number}"):
                for _ in range(probe_runs if number == 3 else 1):
                    x = jnp.tanh(x @ weight)
        return x.mean()

    @jax.jit
    def update(weights, x):
        return jax.tree.map(lambda w, g: w - 1e-4 * g, weights, jax.grad(loss)(weights, x))

    weights, batch = [jnp.eye(256)] * 8, jnp.ones((256, 256))

    def step():
        weights[:] = jax.block_until_ready(update(weights, batch))

    return step


def train(name, variant, folder):
    """A slowdown is busy Python, for a share of what the steps since the last one took."""
    probe_runs = 4 if variant == "costly_layer" else 1
    step = jax_step(probe_runs) if name == "jax_mlp" else torch_step(name, probe_runs)
    period, seconds = {"uniform": 1, "periodic": PERIOD}.get(variant), 0.0
    for number in tb_opgraph.record(range(STEPS), folder):
        start = time.perf_counter()
        step()
        seconds += (time.perf_counter() - start) * (number > 1)
        if period and number % period == period - 1:
            end, seconds = time.perf_counter() + SLOWDOWN * seconds, 0.0
            while time.perf_counter() < end:
                pass


def captures(root, name):
    """The variants take turns, as the manual advises."""
    found = defaultdict(list)
    for number, variant in itertools.product(range(ROUNDS), VARIANTS):
        if variant != "costly_layer" or number < COSTLY_ROUNDS:
            folder = root / f"{name}-{variant}-{number}"
            if not folder.exists():
                command = [sys.executable, __file__, folder, "--train", name, variant]
                subprocess.run(command, check=True, capture_output=True)
            found[variant].append(tb_opgraph.load(folder))
    return found


def outcomes(baselines, others, repeats):
    """Every baseline against every other capture; or the captures of some rounds, as repeats."""
    comparison = tb_opgraph.compare(baselines[0], others[0])
    if repeats == 1:
        trials = [(a, b, ()) for a in baselines for b in others]
    else:
        rounds = [(a.step_us, b.step_us) for a, b in zip(baselines, others, strict=True)]
        draw = random.Random(0).sample
        trials = [(baselines[0], others[0], draw(rounds, repeats)) for _ in range(DRAWS)]
    return Counter(check_time(comparison, a, b, ALLOWED_PERCENT, r).outcome for a, b, r in trials)


def share_called(rows):
    verdicts = [row.time.is_real for row in rows if row.time.verdict]
    return f"{statistics.mean(verdicts):.1%}"


def report_noise(root):
    counts, same, heads = defaultdict(Counter), [], []
    for name in MODELS:
        found = captures(root, name)
        a, b = found["a"], found["b"]
        times = [each.step_us for each in a + b]
        spread = statistics.stdev(times) / statistics.mean(times)
        print(f"{name}: {statistics.mean(times) / 1000:.1f} ms, ±{spread:.0%} between captures")
        for repeats in (1, *REPEATS):
            counts[repeats, "same"] += outcomes(a, b, repeats) + outcomes(b, a, repeats)
            for variant in ("uniform", "periodic"):
                counts[repeats, variant] += outcomes(a, found[variant], repeats)
        same += map(tb_opgraph.compare, a, b)
        heads += [tb_opgraph.compare(x, y).layers[0] for x in a for y in found["costly_layer"]]

    print("| Captures on each side | False alarms | Uniform passed | Periodic passed | Undecided |")
    for repeats in (1, *REPEATS):
        own = [counts[repeats, kind] for kind in ("same", "uniform", "periodic")]
        wrong = zip(own, ("fails", "passes", "passes"), strict=True)
        cells = [*wrong, (sum(own, Counter()), "undecided")]
        shares = (
            f"{each[outcome] / each.total():.1%} of {each.total():,}" for each, outcome in cells
        )
        print(f"| {repeats} | {' | '.join(shares)} |")
    layers, ops = (share_called(r for c in same for r in c.table(t)) for t in ("layers", "ops"))
    first = sum(row.b.endswith("probe") and row.time.verdict == "slower" for row in heads)
    print(f"Called slower or faster in one program: {layers} of layers and {ops} of ops")
    print(f"The costly layer heads the list, as slower, in {first} of {len(heads)} pairs")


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
    parser.add_argument("--train", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        train(*options.train, str(options.folder))
        return
    if options.folder:
        report_noise(options.folder)
    if options.large:
        report_speed(*options.large)
    print(f"Load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
