"""How often a comparison pairs a layer wrongly, on random models with one or two random edits.

    python -m tests.benchmarks.layer_matching {keras,pytorch} FOLDER [--pairs N] [--seed N]

The edits are made here, so each layer's true partner is known. Logs that FOLDER has are reused.
"""

import argparse
import copy
import itertools
import json
import random
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import tb_opgraph

WIDTHS, INPUTS, ACTIVATIONS = (8, 12, 16, 24, 32, 48), 10, ("relu", "tanh", "sigmoid")
EDITS = ("insert", "delete", "widen", "double", "activation", "block", "wrap", "activations")
ids = itertools.count()


def node(kind, value=None):
    return {"id": next(ids), "kind": kind, "value": value}


def stage(rng):
    """A dense layer and what follows it."""
    after = [node("norm"), node("dropout"), node("activation", "relu")]
    return [node("dense", rng.choice(WIDTHS)), *(x for x in after if rng.random() < 0.5)]


def block(rng):
    """A plain container, or a class that names its layers and adds up their outputs itself."""
    return node(rng.choice(["block", "residual"]), stage(rng) + stage(rng))


def draw_model(rng):
    model = []
    for _ in range(rng.randint(3, 8)):
        model += [block(rng)] if rng.random() < 0.5 else stage(rng)
    return model


def lists(model):
    yield model
    for each in model:
        if isinstance(each["value"], list):
            yield from lists(each["value"])


def edit(model, name, rng):
    def all_of(kind):
        return [x for layers in lists(model) for x in layers if x["kind"] == kind]

    layers = rng.choice([*lists(model)])
    place = rng.randrange(len(layers))
    if name == "insert":
        layers[place:place] = stage(rng)
    elif name == "delete" and len(layers) > 1:
        del layers[place]
    elif name == "block":
        layers.insert(place, block(rng))
    elif name == "wrap":
        layers[place : place + 3] = [node("block", layers[place : place + 3])]
    elif name in ("widen", "double"):
        for each in all_of("dense") if name == "double" else [rng.choice(all_of("dense"))]:
            each["value"] *= 2
    elif name.startswith("activation") and (found := all_of("activation")):
        other = rng.choice(ACTIVATIONS[1:])
        for each in found if name == "activations" else [rng.choice(found)]:
            each["value"] = other


def train_pytorch(model, logdir):
    import torch
    from torch import nn

    paths, width = {}, INPUTS
    activations = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}

    class Residual(nn.ModuleDict):
        def forward(self, x):
            for layer in self.values():
                x = layer(x)
            return x + x.mean()

    def build(each, path):
        nonlocal width
        kind, value = each["kind"], each["value"]
        if kind == "block":
            return nn.Sequential(*(build(x, [*path, str(i)]) for i, x in enumerate(value)))
        paths[each["id"]] = "/".join(path)
        if kind == "residual":
            numbers = defaultdict(itertools.count)
            names = [f"{x['kind']}{next(numbers[x['kind']])}" for x in value]
            return Residual({n: build(x, [*path, n]) for n, x in zip(names, value, strict=True)})
        if kind == "dense":
            return nn.Linear(width, width := value)
        if kind == "norm":
            return nn.LayerNorm(width)
        return nn.Dropout(0.1) if kind == "dropout" else activations[value]()

    net = build(node("block", model), [])
    optimizer = torch.optim.Adam(net.parameters())
    for x in tb_opgraph.record([torch.randn(16, INPUTS)] * 20, logdir):
        optimizer.zero_grad()
        net(x).square().mean().backward()
        optimizer.step()
    return paths


def train_keras(model, logdir):
    import keras
    import numpy as np

    paths, layers = {}, keras.layers

    class Residual(keras.Layer):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def call(self, x):
            for layer in self.inner:
                x = layer(x)
            return x + keras.ops.mean(x)

    def build(each):
        kind, value = each["kind"], each["value"]
        if kind == "block":
            return keras.Sequential([*map(build, value)])
        if kind == "residual":
            layer = Residual([*map(build, value)])
        elif kind == "dense":
            layer = layers.Dense(value)
        elif kind == "activation":
            layer = layers.ReLU() if value == "relu" else layers.Activation(value)
        else:
            layer = layers.LayerNormalization() if kind == "norm" else layers.Dropout(0.1)
        paths[each["id"]] = layer.name
        return layer

    net = keras.Sequential([keras.Input((INPUTS,)), *map(build, model)])
    net.compile("adam", "mse", jit_compile=False)
    x, y = np.ones((320, INPUTS), "float32"), np.ones((320, net.output_shape[-1]), "float32")
    net.fit(x, y, batch_size=16, verbose=0, callbacks=[tb_opgraph.Callback(logdir)])
    return paths


def write_pair(folder, train, rng):
    a = draw_model(rng)
    b, edits = copy.deepcopy(a), rng.sample(EDITS, rng.randint(1, 2))
    for name in edits:
        edit(b, name, rng)
    in_a, in_b = train(a, str(folder / "a")), train(b, str(folder / "b"))
    partners = {path: in_b.get(key) for key, path in in_a.items()}
    (folder / "truth.json").write_text(json.dumps({"edits": edits, "partners": partners}))


def wrong_layers(folder, framework):
    """For each layer of A: its name, its true partner and the one found, if those differ."""

    def short(name):
        return name and (name.rpartition("/")[2] if framework == "keras" else name)

    truth = json.loads((folder / "truth.json").read_text())
    rows = tb_opgraph.compare(folder / "a", folder / "b").layers
    found = {short(row.a): short(row.b) for row in rows}
    return truth, [(a, b, found.get(a)) for a, b in truth["partners"].items() if found.get(a) != b]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=["keras", "pytorch"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    train = train_keras if arguments.framework == "keras" else train_pytorch
    counts = Counter()
    for seed in range(arguments.seed, arguments.seed + arguments.pairs):
        folder = arguments.folder / f"{arguments.framework}_{seed}"
        if not (folder / "truth.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            write_pair(folder, train, random.Random(seed))
        truth, wrong = wrong_layers(folder, arguments.framework)
        counts.update(layers=len(truth["partners"]), wrong=len(wrong), pairs=bool(wrong))
        if wrong:
            print(folder.name, *truth["edits"], wrong)
    print(f"{counts['wrong']} of {counts['layers']} layers are wrong, in {counts['pairs']} pairs.")


if __name__ == "__main__":
    main()
