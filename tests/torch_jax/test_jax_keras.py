"""`Callback` for Keras on JAX, checked against the models' own names and counts."""

import json
import os
import pathlib
import subprocess
import sys
from itertools import pairwise

import pytest

import tb_opgraph
from tb_opgraph.drawing.build import build_hierarchy
from tb_opgraph.drawing.edges import group_edges

SCRIPT = pathlib.Path(__file__).with_name("fit_keras_on_jax.py")


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras_on_jax")
    command = [sys.executable, "-W", "error::RuntimeWarning", SCRIPT, folder]
    subprocess.run(command, env=os.environ | {"KERAS_BACKEND": "jax"}, check=True)
    return folder


@pytest.fixture(scope="module")
def facts(logs):
    return json.loads((logs / "facts.json").read_text())


def layers_of(logdir):
    return {row["name"]: row for row in tb_opgraph.to_dict(tb_opgraph.load(logdir))["layers"]}


@pytest.mark.parametrize(("model", "examples"), [("sequence_model", 8), ("image_model", 16)])
def test_ten_steps_and_the_models_own_parameters(logs, facts, model, examples):
    snapshot, rows = tb_opgraph.load(logs / model), layers_of(logs / model)
    assert (snapshot.framework, snapshot.profiled_steps) == ("jax", 10)
    assert snapshot.examples_per_step == examples
    counts = {name: count for name, count in facts[model].items() if count}
    assert {name: rows[name]["parameters"] for name in counts} == counts
    assert snapshot.memory[0].weights_bytes == 4 * sum(counts.values())
    assert snapshot.memory[0].batch == 8


def test_each_layer_has_time_in_both_passes(logs):
    rows = layers_of(logs / "sequence_model") | layers_of(logs / "image_model")
    for name in ("embed", "attend/query", "lstm", "dense", "dense_1", "stem/conv", "stem/norm"):
        phases = rows[f"net/{name}"]["phases"]
        assert phases["forward"]["self_us"] > 0 < phases["backward"]["self_us"], name


def test_flops_count_each_call_and_each_turn(logs):
    rows = layers_of(logs / "sequence_model")
    assert rows["net/dense"]["phases"]["forward"]["flops"] == 2 * (2 * 8 * 16 * 16)
    assert rows["net/lstm"]["phases"]["forward"]["flops"] == 6 * 2 * (2 * 8 * 16 * 64)


def test_a_copy_of_a_donated_weight_is_not_held_for_the_backward_pass(logs):
    (memory,) = tb_opgraph.load(logs / "sequence_model").memory
    # The results of its two calls.
    assert 0 < memory.layers["net/dense"].held_for_backward_bytes <= 2 * 8 * 16 * 4


def test_variables_say_what_trains(logs):
    snapshot = tb_opgraph.load(logs / "image_model")
    status = {variable.name: variable.status for variable in snapshot.variables}
    assert status["net/stem/conv/kernel"] == status["net/head/bias"] == "updated"
    assert status["net/stem/norm/moving_mean"] == status["net/frozen/kernel"] == "state"
    assert status["net/cut/kernel"] == "no_gradient"


def test_the_update_is_the_optimizers_and_goes_with_its_weight(logs):
    ops = [op for op in tb_opgraph.load(logs / "sequence_model").ops if op.name.startswith("adam/")]
    assert {op.phase for op in ops} == {"optimizer"}
    assert ("net/embed/embeddings", "net/embed") in {(op.variable, op.layer) for op in ops}


def test_only_a_line_that_computes_is_a_source(logs):
    assert not any(op.source for op in tb_opgraph.load(logs / "sequence_model").ops)
    sources = {op.source for op in tb_opgraph.load(logs / "image_model").ops} - {None}
    assert {(source.file, source.function) for source in sources} == {(str(SCRIPT), "call")}


@pytest.mark.parametrize("scope", ["forward", "step"])
def test_layers_that_xla_removed_are_drawn_in_their_place(logs, scope):
    net = build_hierarchy(tb_opgraph.load(logs / "reshaping_model"), scope).box_of_layer("net")
    layers = {box.label: box for box in net.children}
    assert list(layers) == ["first", "second", "rows", "relu", "flat", "head"]
    assert (layers["flat"].type, layers["flat"].fate) == ("Flatten", "optimized_away")
    assert layers["relu"].fate is None
    edges = {ends: edge for ends, edge in group_edges(net).items() if set(ends) <= {*net.children}}
    assert set(edges) == set(pairwise(net.children))
    assert edges[layers["flat"], layers["head"]].shapes == [(8, 64)]


@pytest.mark.parametrize("model", ["reshaping_model", "sequence_model", "image_model"])
def test_the_backward_pass_is_drawn_from_the_loss(logs, model):
    root = build_hierarchy(tb_opgraph.load(logs / model), "backward").root
    layers = [box.layer for box in root.walk() if box.kind == "layer" and "/" not in box.layer]
    assert layers == ["compile_loss", "net"]


def test_the_weights_are_the_same(facts):
    assert facts["same_weights"]
