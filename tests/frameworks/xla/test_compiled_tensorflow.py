"""A profile of TensorFlow under XLA, against the graph that a capture logs of the same step."""

from collections import Counter

import numpy as np
import pytest

import tb_opgraph


@pytest.fixture(scope="module")
def logs(tf, tmp_path_factory):
    if tf.__version__.startswith("2.15."):
        pytest.skip("TensorFlow 2.15 times no XLA instruction on a CPU")
    folder, layers = tmp_path_factory.mktemp("xla"), tf.keras.layers
    stack = [
        layers.Conv2D(8, 3, activation="relu", name="stem"),
        layers.Conv2D(8, 3, strides=2, padding="same", name="strided"),
        layers.Flatten(),
        layers.Dense(4, name="head"),
    ]
    model = tf.keras.Sequential([tf.keras.Input((10, 10, 3)), *stack], name="net")
    model.compile("adam", "mse", jit_compile=True)
    x, y = np.ones((96, 10, 10, 3), "f"), np.ones((96, 4), "f")
    for callback in (
        tf.keras.callbacks.TensorBoard(str(folder / "plain"), profile_batch=(3, 5)),
        tb_opgraph.Callback(folder / "captured", steps=3),
    ):
        model.fit(x, y, batch_size=16, verbose=0, callbacks=[callback])
    return model, tb_opgraph.load(folder / "plain"), tb_opgraph.load(folder / "captured")


def test_flops_are_those_of_the_graph(logs):
    def flops(snapshot):
        totals = Counter()
        for op in snapshot.ops:
            totals[op.layer, op.phase] += op.step_flops or 0
        return +totals

    _, plain, captured = logs
    assert len(flops(plain)) == 6 and flops(plain) == flops(captured)


def test_edges_shapes_and_pairs(logs):
    _, plain, _ = logs
    products = {op.layer: op for op in plain.ops if op.flops and op.phase == "forward"}
    strided = products["net/strided"]
    assert [plain.ops_by_name[t.rpartition(":")[0]].type for t in strided.inputs] == ["Relu"]
    assert (strided.outputs[0].dtype, strided.outputs[0].shape) == ("float32", (16, 4, 4, 8))
    for op in plain.ops:
        if op.flops and op.phase == "backward":
            assert op.forward_op == products[op.layer].name


def test_memory_is_the_compilers_plan(logs):
    model, *snapshots = logs
    for (memory,) in (snapshot.memory for snapshot in snapshots):
        assert (memory.basis, memory.weights_bytes) == ("compiler", 4 * model.count_params())
        assert memory.optimizer_bytes == pytest.approx(2 * memory.weights_bytes, abs=16)
