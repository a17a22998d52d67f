import numpy as np
import pytest

import tb_opgraph
from tests.support import training
from tests.support.training import BATCH, FEATURES, HIDDEN, assert_layers, ops_of


def logged(traced, *examples, logdir, **options):
    tb_opgraph.log_graph(traced, *examples, logdir=logdir, **options)
    return tb_opgraph.load(logdir)


def hidden_shape(snapshot):
    (matmul,) = (op for op in ops_of(snapshot, "hidden", "forward") if op.type == "MatMul")
    return matmul.outputs[0].shape


@pytest.mark.parametrize("kind", ["array", "tensor", "spec"])
def test_each_kind_of_example(tf, logdir, kind):
    array = np.zeros((BATCH, FEATURES))
    example = {"array": array, "tensor": tf.ones(array.shape), "spec": tf.TensorSpec(array.shape)}
    snapshot = logged(training.subclassed(tf), example[kind], logdir=logdir)
    assert hidden_shape(snapshot) == (BATCH, HIDDEN)
    assert snapshot.profiled_steps == 0
    assert {variable.status for variable in snapshot.variables} == {"state"}


@pytest.mark.parametrize("build", [training.sequential, training.functional])
def test_a_model_that_declares_its_input_needs_no_example(tf, logdir, build):
    snapshot = logged(build(tf), logdir=logdir)
    assert hidden_shape(snapshot) == (None, HIDDEN)
    assert {op.flops for op in snapshot.ops} == {None}


def test_any_other_model_asks_for_one(tf, logdir):
    with pytest.raises(TypeError, match="needs an example of the input of 'net'"):
        tb_opgraph.log_graph(training.subclassed(tf), logdir=logdir)


def test_nested_layers_and_name_scopes_are_groups(tf, logdir):
    class Outer(tf.keras.Model):
        def __init__(self):
            super().__init__(name="outer")
            self.net = training.subclassed(tf)

        def call(self, inputs):
            with tf.name_scope("scaling"):
                x = inputs["a"] * inputs["b"]
            return self.net(x)

    example = training.arrays(1)[0]
    snapshot = logged(Outer(), {"a": example, "b": example}, logdir=logdir)
    layers = [op.layer for op in snapshot.ops if op.type in ("Mul", "MatMul")]
    assert [layer.replace("_1", "") for layer in layers] == [
        "outer/scaling",
        "outer/net/hidden",
        "outer/net/head",
    ]


def test_keywords_go_to_the_call(tf, logdir):
    model = training.sequential(tf, tf.keras.layers.Dropout(0.5))
    for is_training in (False, True):
        snapshot = logged(model, logdir=logdir / str(is_training), training=is_training)
        assert any("RandomUniform" in op.type for op in snapshot.ops) == is_training


@pytest.mark.parametrize("kind", ["plain", "function", "concrete", "keras"])
def test_a_train_step_has_its_backward_pass_and_does_not_run(tf, logdir, kind):
    model, batch = training.sequential(tf), training.arrays(1)
    model.compile("sgd", "mse")
    step = training.train_step(tf, model, model.optimizer)
    before = model.get_weights()
    if kind == "keras":
        arguments = [model.train_step, batch]
    elif kind == "concrete":
        arguments = [tf.function(step).get_concrete_function(*batch)]
    else:
        arguments = [tf.function(step) if kind == "function" else step, *batch]
    assert_layers(logged(*arguments, logdir=logdir))
    np.testing.assert_equal(model.get_weights(), before)
    assert model.optimizer.iterations.numpy() == 0


def test_a_function_with_a_signature_needs_no_example(tf, logdir):
    function = tf.function(tf.tanh, input_signature=[tf.TensorSpec([3])])
    assert logged(function, logdir=logdir).ops_by_name["Tanh"].output_bytes == 12


def test_an_error_in_the_users_function_is_raised(tf, logdir):
    with pytest.raises(ValueError, match="Dimensions must be equal"):
        tb_opgraph.log_graph(tf.matmul, tf.ones((2, 3)), tf.ones((2, 3)), logdir=logdir)
    with pytest.raises(TypeError, match="a model or a function first"):
        tb_opgraph.log_graph("logs", logdir=logdir)


@pytest.mark.parametrize("is_concrete", [False, True])
def test_examples_give_the_sizes_that_a_signature_leaves_open(tf, logdir, is_concrete):
    specs = [tf.TensorSpec([None, 3]), tf.TensorSpec([3, None])]
    function = tf.function(lambda x, a: x @ a, input_signature=specs)
    traced = function.get_concrete_function() if is_concrete else function
    snapshot = logged(traced, np.ones((2, 3)), a=np.ones((3, 5)), logdir=logdir)
    assert snapshot.ops_by_name["matmul"].flops == 2 * 2 * 3 * 5


def test_a_known_shape_keeps_its_value(tf, logdir):
    snapshot = logged(lambda x: tf.range(tf.shape(x)[0]), tf.ones((7, 3)), logdir=logdir)
    assert snapshot.ops_by_name["Shape"].attrs["value"]["values"] == [7, 3]


def test_a_variable_as_an_example(tf, logdir):
    weight = tf.Variable(tf.ones((3, 2)), name="weight")
    snapshot = logged(lambda x, w: x @ w, tf.ones((4, 3)), weight, logdir=logdir)
    assert [(v.name, v.parameters) for v in snapshot.variables] == [("weight", 6)]


def test_a_sparse_input_stays_sparse(tf, logdir):
    inputs = tf.keras.Input((FEATURES,), sparse=True)
    model = tf.keras.Model(inputs, tf.keras.layers.Dense(2)(inputs))
    types = {op.type for op in logged(model, logdir=logdir).ops}
    assert "MatMul" not in types
    assert any(kind.startswith("Sparse") for kind in types)


def test_an_unbuilt_sequential_and_a_keras_input(tf, logdir):
    model = tf.keras.Sequential(list(training.dense_layers(tf)))
    example = tf.keras.Input((FEATURES,), batch_size=BATCH)
    assert hidden_shape(logged(model, example, logdir=logdir)) == (BATCH, HIDDEN)
