"""Layers have the names that the model gives them, in every kind of log and version of Keras."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

import tb_opgraph
from tb_opgraph.frameworks.tensorflow.layers.model_names import ModelTree, Scopes, model_names
from tb_opgraph.tables.derived import layers_of
from tests.support import training, truth

keras, layers = tf.keras, tf.keras.layers


def default_names():
    stack = [layers.Conv1D(3, 2), layers.Conv1D(5, 2), layers.Flatten(), layers.Dense(7)]
    return keras.Sequential([keras.Input((4, 2)), *stack, layers.Dense(2)])


def shared_layers():
    """The second calls take the scopes of the layers that come next."""
    inputs, twice, soften = keras.Input((4, 2)), layers.Dense(2), layers.Softmax()
    hidden = soften(twice(soften(twice(inputs))))
    outputs = layers.Dense(3)(layers.Softmax()(layers.Dense(5)(hidden)))
    return keras.Model(inputs, outputs, name="net")


def numbered_by_the_user():
    inner = [layers.Dense(size, name=f"fc_{size}") for size in (1, 2, 4)]
    block = keras.Sequential([keras.Input((4, 2)), *inner], name="block_1")
    return keras.Sequential([keras.Input((4, 2)), block, layers.Dense(3, name="fc")], name="net_2")


class Recomputed(layers.Layer):
    def __init__(self, name):
        super().__init__(name=name)
        self.mix, self.squash = layers.Dense(2, name="mix"), layers.Softmax(name="squash")

    def build(self, shape):
        self.mix.build(shape)

    def call(self, x):
        return tf.recompute_grad(lambda x: self.squash(self.mix(x)))(x)

    def compute_output_shape(self, shape):
        return shape


def recomputed():
    blocks = [Recomputed("first"), Recomputed("second")]
    body = keras.Sequential([keras.Input((4, 2)), *blocks], name="body")
    return keras.Sequential([keras.Input((4, 2)), body, layers.Dense(3, name="head")], name="net")


def sizes_in_model(layer, outer=""):
    inner = layer._flatten_layers(include_self=False, recursive=False)
    sizes = {outer + layer.name: sum(int(np.prod(w.shape)) for w in layer.trainable_weights)}
    for each in inner:
        if not isinstance(each, layers.InputLayer):
            sizes |= sizes_in_model(each, f"{outer}{layer.name}/")
    return sizes


def sizes_shown(snapshot):
    return {name: layer.parameters or 0 for name, layer in layers_of(snapshot).items() if name}


@pytest.fixture(
    scope="module", params=[default_names, shared_layers, numbered_by_the_user, recomputed]
)
def logs(request, tmp_path_factory):
    """The model's layers, and a folder with a capture, a trace and a profile of its step."""
    keras.backend.clear_session()
    folder, model = tmp_path_factory.mktemp("names"), request.param()
    x, y = tf.ones((3, 4, 2)), tf.ones((3, *model.output_shape[1:]))
    step = tf.function(training.train_step(tf, model), autograph=False)
    truth.trace(folder / "trace", lambda: step(x, y))
    truth.profile(folder / "profile", lambda: step(x, y))
    for _ in tb_opgraph.record(range(5), folder / "capture", **training.WINDOW):
        step(x, y)
    # What Keras' callback writes, which cannot save every custom layer.
    if request.param is not recomputed:
        for kind in ("trace", "profile"):
            shutil.copytree(folder / kind, folder / f"{kind} and json")
            truth.log_keras_json(folder / f"{kind} and json", model)
    return sizes_in_model(model), folder


def test_a_capture_has_every_layer_under_its_own_name(logs):
    sizes, folder = logs
    snapshot = tb_opgraph.load(folder / "capture")
    assert sizes_shown(snapshot) == sizes
    assert "layer_names_inferred" not in [finding.code for finding in snapshot.findings]


@pytest.mark.parametrize("kind", ["trace", "profile"])
def test_the_json_beside_a_plain_log_gives_the_names(logs, kind):
    sizes, folder = logs
    named = folder / f"{kind} and json"
    snapshot = tb_opgraph.load(named if named.exists() else folder / kind)
    shown = {op.layer for op in snapshot.ops} - {None}
    assert shown <= sizes.keys()
    with_kernel = {name for name, size in sizes.items() if size and f"{name}/" not in str(sizes)}
    assert {
        op.layer for op in snapshot.ops if op.kind == "matmul" and op.phase == "forward"
    } == with_kernel


def test_a_trace_alone_has_the_layers_with_weights(logs):
    sizes, folder = logs
    shown = sizes_shown(tb_opgraph.load(folder / "trace"))
    assert {item for item in shown.items() if item[1]} == {i for i in sizes.items() if i[1]}


@pytest.mark.parametrize("logs", [recomputed], indirect=True)
def test_a_recomputed_op_is_backward_and_in_its_own_layer(logs):
    _, folder = logs
    ops = tb_opgraph.load(folder / "capture").ops
    again = [op.layer for op in ops if op.type == "Softmax" and op.phase == "backward"]
    assert again == ["net/body/second/squash", "net/body/first/squash"]
    alone = tb_opgraph.load(folder / "profile").ops
    phases = sorted(op.phase for op in alone if op.type.endswith("Softmax"))
    assert phases == ["backward"] * 2 + ["forward"] * 2


def renamed(scopes, tree=None):
    found = model_names(Scopes(scopes, scopes, scopes, ()), tree or ModelTree())
    return [found.paths[scope] for scope in scopes], bool(found.guessed)


def test_names_from_the_pattern_alone_are_called_a_guess():
    assert renamed(["net_1/dense_1", "net_1/dense_1_2"]) == (["net/dense", "net/dense_1"], True)


@pytest.mark.parametrize(
    "scopes",
    [
        ["sequential_1/dense_2", "sequential_1/dense_3"],
        ["net_1/fc_1", "net_1/fc_2"],
        ["net/conv_1", "net/pool_1"],
        ["net/conv_1", "net/norm_1", "net/fc_1"],
        ["dense_1"],
    ],
)
def test_numbers_that_keras_cannot_have_added_stay(scopes):
    assert renamed(scopes) == (scopes, False)


def test_the_json_of_another_model_renames_nothing():
    tree = ModelTree({"other": None, "other/dense": 1})
    assert renamed(["net/dense_1"], tree) == (["net/dense_1"], False)
