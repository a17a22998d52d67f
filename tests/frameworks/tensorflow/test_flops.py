import pytest

import tb_opgraph
from tb_opgraph.frameworks.tensorflow.flops import flops_of, output_bytes
from tb_opgraph.frameworks.tensorflow.op_types import is_heavy
from tb_opgraph.model.graph import Output, PlainDetails
from tb_opgraph.model.snapshot import Op


def heavy_flops(tf, tmp_path, function, *shapes):
    """Of the function and its gradients, in the order of the graph."""

    def step(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = function(*inputs)
        return tape.gradient(result, inputs)

    tb_opgraph.log_graph(step, *map(tf.TensorSpec, shapes), logdir=tmp_path)
    return [op.flops for op in tb_opgraph.load(tmp_path).ops if is_heavy(op.type)]


CASES = {
    "matmul": (lambda tf, a, b: a @ b, (2, 3), (3, 5), 2 * 3 * 5),
    "transposed": (lambda tf, a, b: tf.matmul(a, b, True, True), (3, 2), (5, 3), 2 * 3 * 5),
    "broadcast": (
        lambda tf, a, b: tf.matmul(a, b, adjoint_a=True), (7, 1, 3, 2), (4, 3, 5), 7 * 4 * 2 * 3 * 5
    ),
    "einsum": (
        lambda tf, a, b: tf.einsum("bqhd,bkhd->bhqk", a, b),
        (2, 3, 4, 5), (2, 7, 4, 5), 2 * 3 * 4 * 5 * 7,
    ),
    "ellipsis": (
        lambda tf, a, b: tf.einsum("...i,ij->...j", a, b), (2, 3, 4), (4, 5), 2 * 3 * 4 * 5
    ),
    "strided": (
        lambda tf, a, b: tf.nn.conv2d(a, b, 2, "VALID"),
        (2, 9, 9, 3), (3, 3, 3, 5), 2 * 4 * 4 * 5 * 27,
    ),
    "grouped": (
        lambda tf, a, b: tf.nn.conv2d(a, b, 1, "SAME"),
        (1, 4, 4, 6), (3, 3, 2, 9), 4 * 4 * 9 * 18,
    ),
    "transposed convolution": (
        lambda tf, a, b: tf.nn.conv2d_transpose(a, b, (1, 8, 8, 5), 2),
        (1, 4, 4, 3), (2, 2, 5, 3), 4 * 4 * 3 * 20,
    ),
    "depthwise": (
        lambda tf, a, b: tf.nn.depthwise_conv2d(a, b, [1] * 4, "VALID"),
        (2, 5, 5, 3), (2, 2, 3, 2), 2 * 4 * 4 * 6 * 4,
    ),
    "volume": (
        lambda tf, a, b: tf.nn.conv3d(a, b, [1] * 5, "SAME"),
        (1, 3, 4, 5, 2), (2, 2, 2, 2, 3), 60 * 3 * 16,
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_an_op_and_both_its_gradients_make_the_same_products(tf, tmp_path, case):
    function, a, b, multiply_adds = CASES[case]
    flops = heavy_flops(tf, tmp_path, lambda *inputs: function(tf, *inputs), a, b)
    assert flops == [2 * multiply_adds] * 3


def test_an_unknown_size_gives_no_flops(tf, tmp_path):
    assert heavy_flops(tf, tmp_path, tf.matmul, (None, 3), (3, 5)) == [None] * 3


def test_flops_agree_with_the_profiler_of_tensorflow(tf, tmp_path):
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [
            tf.keras.Input((16, 16, 3)),
            layers.Conv2D(8, 3, padding="same", activation="relu"),
            layers.Conv2D(4, 3, strides=2, padding="same"),
            layers.DepthwiseConv2D(3, depth_multiplier=2),
            layers.Flatten(),
            layers.Dense(10),
        ]
    )

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x))
        return tape.gradient(loss, model.trainable_variables)

    traced = step.get_concrete_function(tf.TensorSpec((4, 16, 16, 3)))
    options = tf.compat.v1.profiler.ProfileOptionBuilder.float_operation() | {"output": "none"}
    pending = [tf.compat.v1.profiler.profile(traced.graph, options=options)]
    theirs = {}
    while pending:
        node = pending.pop()
        theirs[node.name] = node.float_ops
        pending += node.children

    tb_opgraph.log_graph(traced, logdir=tmp_path)
    heavy = [op for op in tb_opgraph.load(tmp_path).ops if is_heavy(op.type)]
    # Its profiler has no rule for the gradients of a depthwise convolution.
    ours = {op.name: op.flops for op in heavy if "NativeBackprop" not in op.type}
    assert len(ours) == 10
    assert ours == {name: theirs[name] for name in ours}


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        ([Output("float32", (2, 3)), Output("int64", ())], 32),
        ([Output("bfloat16", (5,)), Output("bool", (3,)), Output("complex128", (1,))], 29),
        ([Output("float8_e4m3fn", (5,)), Output("int4", (2,)), Output("qint16", (1,))], 9),
        ([], 0),
        (None, None),
        ([Output("float32", (2, None))], None),
        ([Output("float32", (2,)), Output("float32", None)], None),
        ([Output("string", (2,))], None),
        ([Output("resource", ())], None),
        ([Output(None, (2,))], None),
    ],
)
def test_output_bytes(outputs, expected):
    assert output_bytes(outputs) == expected


@pytest.mark.parametrize("op_type", ["MatMul", "Einsum", "Conv2D", "Conv2DBackpropFilter"])
@pytest.mark.parametrize("inputs", [[], [None] * 3, [()] * 3])
def test_a_damaged_op_has_no_flops(op_type, inputs):
    details = PlainDetails({"equation": "ab,bc->ac"}, [Output("float32", ())])
    assert flops_of(Op("op", op_type, details=details), inputs) is None
