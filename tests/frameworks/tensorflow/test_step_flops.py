"""The FLOPs of a layer in one step, against the products that the model is known to make."""

import pytest
import tensorflow as tf

import tb_opgraph
from tb_opgraph.tables.derived import layers_of
from tests.support import event_files, training

keras, layers = tf.keras, tf.keras.layers
# Of one product of two 4 x 4 matrices.
PRODUCT = 2 * 4**3
SQUARE = tf.TensorSpec((4, 4))


def flops(snapshot, layer, phase="forward"):
    return layers_of(snapshot)[layer].phases[phase].flops


def codes(snapshot):
    return [finding.code for finding in snapshot.findings]


def graph_of(folder, function, *specs):
    tb_opgraph.log_graph(function, *specs, logdir=folder)
    return tb_opgraph.load(folder)


def recorded(folder, step, batches):
    for batch in tb_opgraph.record(batches, folder, skip=2, steps=len(batches) - 2):
        step(batch)
    return tb_opgraph.load(folder)


def power(x, turns):
    with tf.name_scope("power"):
        return tf.while_loop(lambda n, _: n < turns, lambda n, y: (n + 1, y @ x), (0, x))[1]


@pytest.mark.parametrize(("layer", "gates"), [("GRU", 3), ("SimpleRNN", 1)])
def test_a_recurrent_layer_counts_each_time_step_without_a_profile(tmp_path, layer, gates):
    batch, length, width, units = 3, 7, 2, 5
    recurrent = getattr(layers, layer)(units, name="cell")
    model = keras.Sequential([keras.Input((length, width)), recurrent], name="net")
    specs = tf.TensorSpec((batch, length, width)), tf.TensorSpec((batch, units))
    snapshot = graph_of(tmp_path, training.train_step(tf, model), *specs)
    of_input, of_state = (2 * batch * length * gates * units * size for size in (width, units))
    assert flops(snapshot, "net/cell") == of_input + of_state
    # Nothing uses the gradient of the batch.
    assert flops(snapshot, "net/cell", "backward") == of_input + 2 * of_state


def test_nested_loops_multiply(tmp_path):
    def cubed(x):
        return tf.while_loop(lambda n, _: n <= 5, lambda n, y: (n + 2, power(y, 4)), (1, x))[1]

    assert flops(graph_of(tmp_path, cubed, SQUARE), "") == 3 * 4 * PRODUCT


def test_frozen_layers_have_only_the_gradients_that_are_used(tmp_path):
    names = ("base", "tuned", "fixed", "head")
    stack = [layers.Dense(4, name=name, trainable=name in ("tuned", "head")) for name in names]
    model = keras.Sequential([keras.Input((4,)), *stack], name="net")
    snapshot = graph_of(tmp_path, training.train_step(tf, model), SQUARE, SQUARE)
    backward = {name: layers_of(snapshot)[f"net/{name}"].phases.get("backward") for name in names}
    products = [(total.flops or 0) / PRODUCT if total else 0 for total in backward.values()]
    assert products == [0, 1, 1, 2]


def test_turns_that_depend_on_the_data_are_counted_or_unknown(tmp_path):
    step = tf.function(lambda turns: power(tf.ones((4, 4)), turns))
    planned = graph_of(tmp_path / "graph", step, tf.TensorSpec((), tf.int32))
    assert flops(planned, "power") is None
    assert "flops_unknown" in codes(planned)
    counted = recorded(tmp_path / "timed", step, [tf.constant(n) for n in (1, 1, 20, 40)])
    assert flops(counted, "power") == 30 * PRODUCT


def test_a_branch_counts_as_often_as_it_was_taken(tmp_path):
    weight = tf.Variable(tf.eye(4))

    def branch(name):
        with tf.name_scope(name):
            return weight @ weight

    @tf.function
    def step(choice):
        names = ("often", "once", "never")
        with tf.name_scope("pick"):
            return tf.switch_case(choice, [lambda name=name: branch(name) for name in names])

    snapshot = recorded(tmp_path, step, [tf.constant(n) for n in (0, 0, 0, 0, 1, 0)])
    products = [flops(snapshot, f"pick/{name}") / PRODUCT for name in ("often", "once", "never")]
    assert products == [0.75, 0.25, 0]


def test_shapes_that_vary_give_no_flops_and_say_so(tmp_path):
    dense = layers.Dense(4, name="dense")
    dense.build((None, 4))
    step = tf.function(dense, input_signature=[tf.TensorSpec((2, None, 4))])
    snapshot = recorded(tmp_path, step, [tf.ones((2, length, 4)) for length in (3, 3, 50, 70)])
    assert flops(snapshot, "dense") is None
    assert "shapes_varied" in codes(snapshot)


def test_a_loop_of_tensorflow_1_is_not_taken_for_one_turn(tmp_path):
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x = v1.placeholder("float32", (4, 4))
            result = power(x, 3)
            with tf.name_scope("after"):
                result @ x
    finally:
        v1.enable_control_flow_v2()
    event_files.write_events(tmp_path, event_files.graph_event(graph.as_graph_def(add_shapes=True)))
    snapshot = tb_opgraph.load(tmp_path)
    assert (flops(snapshot, "power"), flops(snapshot, "after")) == (None, PRODUCT)


def test_cudnn_counts_what_the_loop_would(tmp_path):
    def layer(x, state, weights):
        with tf.GradientTape() as tape, tf.name_scope("lstm"):
            tape.watch(weights)
            result = tf.raw_ops.CudnnRNN(input=x, input_h=state, input_c=state, params=weights)
        return tape.gradient(result.output, weights)

    specs = map(tf.TensorSpec, [(7, 3, 2), (1, 3, 5), (180,)])
    snapshot, products = graph_of(tmp_path, layer, *specs), 7 * 3 * 4 * 5 * (2 + 5)
    assert [flops(snapshot, "lstm", p) for p in ("forward", "backward")] == [
        2 * products,
        4 * products,
    ]


def test_a_function_that_a_step_calls_twice_has_each_call_timed(tmp_path):
    product = tf.function(lambda x: power(x, 1) @ x)
    snapshot = recorded(tmp_path, lambda x: (product(x), product(x)), [tf.eye(4)] * 5)
    products = [op for op in snapshot.ops if op.kind == "matmul"]
    assert [(op.origin, op.timing.count) for op in products] == [("graph", 3)] * 4
    assert flops(snapshot, "") == 4 * PRODUCT
