"""Comparisons of PyTorch's captures, and of one Keras model on two backends."""

import collections
import os
import subprocess
import sys

import pytest
import torch
from msgspec.structs import replace
from torch import nn

import tb_opgraph

FIT = """
import sys, keras, numpy as np, tb_opgraph
L = keras.layers
stack = L.Conv2D(4, 3, name="stem"), L.Flatten(), L.Dense(int(sys.argv[2]), name="hidden")
model = keras.Sequential([keras.Input((6, 6, 3)), *stack, L.Dense(2, name="head")], name="net")
model.compile("sgd", "mse")
x, y = np.ones((96, 6, 6, 3), "f"), np.ones((96, 2), "f")
model.fit(x, y, batch_size=8, verbose=0, callbacks=[tb_opgraph.Callback(sys.argv[1], steps=3)])
"""


def capture(logdir, middle=(nn.ReLU,), width=16, batch=8, frozen=False):
    backbone = nn.Sequential(nn.Linear(8, width), *(kind() for kind in middle), nn.Linear(width, 8))
    model = nn.Sequential(collections.OrderedDict(backbone=backbone, head=nn.Linear(8, 2)))
    backbone.requires_grad_(not frozen)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
    for x in tb_opgraph.record([torch.ones(batch, 8)] * 12, str(logdir), steps=3):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
    return tb_opgraph.load(logdir)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return capture(tmp_path_factory.mktemp("base"))


@pytest.mark.parametrize(
    ("change", "edited"),
    [
        ({}, {}),
        ({"middle": [nn.GELU]}, {"backbone/1": "changed"}),
        # The layer behind it gets another number, and stays the same.
        ({"middle": [nn.ReLU, nn.Dropout]}, {"backbone/2": "added"}),
    ],
)
def test_only_the_edited_layer_differs(base, tmp_path, change, edited):
    comparison = tb_opgraph.compare(base, capture(tmp_path, **change))
    assert {row.b: row.status for row in comparison.layers if row.status != "same"} == edited


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"batch": 16}, "batch 8 → 16"),
        ({"width": 32}, "width of backbone/0 16 → 32"),
        ({"frozen": True}, "backbone frozen"),
        ({"middle": [nn.GELU]}, "ReLU → GELU in backbone/1"),
    ],
)
def test_the_change_is_named(base, tmp_path, change, cause):
    # On a busy machine a part of the step can drift, and that would rightly be named first.
    times = "steps", "step_us", "unprofiled_steps_us", "step_us_by_part", "parts_by_step"
    other = replace(capture(tmp_path, **change), **{name: getattr(base, name) for name in times})
    assert tb_opgraph.compare(base, other).causes[0] == cause


def test_another_class_of_layer_is_no_change_of_width(tmp_path):
    """The biases of an LSTM hold four gates, and those of a GRU three."""
    for kind in (nn.LSTM, nn.GRU):
        model = nn.ModuleDict({"rnn": kind(4, 8)})
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for x in tb_opgraph.record([torch.ones(3, 2, 4)] * 12, tmp_path / kind.__name__, steps=3):
            model["rnn"](x)[0].sum().backward()
            optimizer.step()
    causes = tb_opgraph.compare(tmp_path / "LSTM", tmp_path / "GRU").causes
    assert "LSTM → GRU in rnn" in causes and not [each for each in causes if "width" in each]


def test_a_trace_that_names_only_classes_shows_no_other_layers(base, tmp_path):
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8), nn.Linear(8, 2))
    write = torch.profiler.tensorboard_trace_handler(str(tmp_path))
    with torch.profiler.profile(with_stack=True, on_trace_ready=write):
        model(torch.ones(8, 8)).square().mean().backward()
    assert "Sequential_0/Linear_0" in {op.layer for op in tb_opgraph.load(tmp_path).ops}
    comparison = tb_opgraph.compare(base, tmp_path)
    assert (comparison.level, comparison.layers) == ("op_types", [])
    assert "unnamed_layers" in [finding.code for finding in comparison.findings]


def test_two_backends_compare_by_layer(tmp_path):
    for backend, width in (("jax", "8"), ("torch", "16")):
        command = [sys.executable, "-c", FIT, tmp_path / backend, width]
        subprocess.run(command, env=os.environ | {"KERAS_BACKEND": backend}, check=True)
    comparison = tb_opgraph.compare(tmp_path / "jax", tmp_path / "torch")
    assert (comparison.level, comparison.causes[0]) == ("layers", "JAX → PyTorch")
    rows = {row.b.rpartition("/")[2]: row for row in comparison.layers if row.a and row.b}
    statuses = {name: rows[name].status for name in ("stem", "hidden", "head")}
    assert statuses == {"stem": "same", "hidden": "changed", "head": "changed"}
    assert all(row.a and row.b for row in comparison.layers)
    assert all(rows[name].time.a_us and rows[name].time.b_us for name in statuses)
    assert [(change.a, change.b) for change in rows["head"].changes] == [([18], [34])]


def test_jax_without_jit_has_lost_no_layer_and_no_phase(tmp_path):
    import jax

    def loss(weight, x):
        with jax.named_scope("dense"):
            return jax.numpy.tanh(x @ weight).mean()

    arrays = jax.numpy.ones((8, 4)), jax.numpy.ones((2, 8))
    for name, step in {"jit": jax.jit(jax.grad(loss)), "eager": jax.grad(loss)}.items():
        for _ in tb_opgraph.record(range(8), tmp_path / name, steps=3, framework="jax"):
            jax.block_until_ready(step(*arrays))
    comparison = tb_opgraph.compare(tmp_path / "jit", tmp_path / "eager")
    assert (comparison.level, comparison.layers, comparison.phases) == ("op_types", [], [])
