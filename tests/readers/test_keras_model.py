import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_opgraph.model.errors import LogError
from tb_opgraph.readers.summaries.keras_model import read_keras_model


def read(text):
    return {layer.path: layer for layer in read_keras_model("events", text.encode())}


@pytest.fixture(scope="module")
def layers(tf):
    keras = tf.keras
    dense = keras.layers.Dense
    stack = keras.Sequential(
        [keras.Input((4,), name="in"), dense(3, name="a"), dense(4, name="b")], name="stack"
    )
    p, q = keras.Input((4,), name="p"), keras.Input((4,), name="q")
    pair = keras.Model([p, q], [dense(2, name="dp")(p), dense(5, name="dq")(q)], name="pair")
    x = keras.Input((4,), name="x")
    shared = dense(4, name="shared")
    left, right = pair([shared(stack(shared(x))), x])
    query = keras.layers.Reshape((2, 1), name="query")(left)
    value = keras.layers.Reshape((5, 1), name="value")(right)
    attended = keras.layers.MultiHeadAttention(1, 2, name="attention")(query, value=value)
    return read(keras.Model(x, attended, name="net").to_json())


def test_edges_pass_through_nested_models(layers):
    assert {path: layer.inputs for path, layer in layers.items()} == {
        "net": (),
        "net/x": (),
        "net/shared": ("net/x", "net/stack/b"),
        "net/stack": (),
        "net/stack/in": ("net/shared",),
        "net/stack/a": ("net/stack/in",),
        "net/stack/b": ("net/stack/a",),
        "net/pair": (),
        "net/pair/p": ("net/shared",),
        "net/pair/q": ("net/x",),
        "net/pair/dp": ("net/pair/p",),
        "net/pair/dq": ("net/pair/q",),
        "net/query": ("net/pair/dp",),
        "net/value": ("net/pair/dq",),
        "net/attention": ("net/query", "net/value"),
    }
    assert layers["net/stack"].type == "Sequential"


def test_a_shape_is_given_only_where_the_log_has_it(layers):
    assert layers["net/x"].output_shape == (None, 4)
    assert layers["net/stack/a"].output_shape == (None, 3)
    assert layers["net/pair/dq"].output_shape == (None, 5)
    assert layers["net/attention"].output_shape is None


def test_outputs_of_different_shapes_leave_the_shape_unknown(tf):
    keras = tf.keras
    x = keras.Input((3, 4))
    sequence, state = keras.layers.GRU(2, return_sequences=True, return_state=True, name="gru")(x)
    outputs = [keras.layers.Dense(1)(sequence), keras.layers.Dense(1)(state)]
    assert read(keras.Model(x, outputs, name="net").to_json())["net/gru"].output_shape is None


def test_keras_2_form_with_a_tensor_as_keyword_argument():
    def layer(name, *calls):
        return {
            "class_name": "Layer",
            "name": name,
            "config": {"name": name},
            "inbound_nodes": calls,
        }

    config = {
        "name": "net",
        "layers": [layer("x"), layer("y"), layer("sum", ["x", 0, 0, {"y": ["y", 0, 0]}])],
        "input_layers": [["x", 0, 0], ["y", 0, 0]],
        "output_layers": [["sum", 0, 0]],
    }
    layers = read(json.dumps({"class_name": "Model", "config": config}))
    assert layers["net/sum"].inputs == ("net/x", "net/y")


KEYS = ["class_name", "config", "name", "layers", "input_layers", "output_layers", "inbound_nodes"]
VALUES = st.recursive(
    st.none() | st.integers(-1, 2) | st.sampled_from(["a", "Sequential", "__keras_tensor__"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
)


@given(VALUES)
def test_any_config_gives_layers_or_a_log_error(config):
    with contextlib.suppress(LogError):
        assert read(json.dumps({"class_name": "Sequential", "config": config}))


def test_other_json_is_refused_with_the_file_name():
    with pytest.raises(LogError, match="events: the Keras model JSON"):
        read("[1, 2]")


def test_the_nan_and_infinity_that_keras_writes_are_no_damage(tf):
    layers = tf.keras.layers
    masking = layers.Masking(float("nan"), name="größe")
    scaling = layers.Normalization(mean=[0, float("-inf")], variance=[float("inf"), 1], name="n")
    model = tf.keras.Sequential([tf.keras.Input((3, 2)), masking, scaling], name="net")
    assert "NaN" in model.to_json()
    assert read(model.to_json())["net/n"].inputs == ("net/größe",)
