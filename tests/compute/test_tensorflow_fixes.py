"""Every fix of TensorFlow runs as it is printed, and is shown only where it does no harm."""

import numpy as np
import pytest

import tb_opgraph
from tb_opgraph.frameworks import memory_advice
from tb_opgraph.frameworks.tensorflow.speed import ADVICE
from tests.support.fixes import apply, finding_of, printed_code


@pytest.mark.parametrize("code", printed_code(ADVICE, memory_advice("tensorflow")))
def test_a_fix_runs(tf, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, x = (
        tf.keras.Sequential([tf.keras.Input((3,)), tf.keras.layers.Dense(3)]),
        tf.ones((2, 3)),
    )
    model.compile("sgd", "mse")
    dataset = tf.data.Dataset.from_tensors(x[0] if "padded_batch" in code else (x, x))
    names = {
        **dict.fromkeys(("model", "layer", "backbone"), model),
        **dict.fromkeys(("train_step", "load"), lambda x, y: (x, y)),
        **dict.fromkeys(("x", "y"), x),
        **dict.fromkeys(("batch_size", "longest", "rate"), 4),
        "dataset": dataset,
        "batches": [x],
        "device": "/CPU:0",
        "loss": tf.constant(1.0),
        "step": 0,
    }
    try:
        exec(code, names)
        assert len(list(names["dataset"])) == 1
    finally:
        tf.keras.mixed_precision.set_global_policy("float32")


@pytest.mark.parametrize("is_random", [False, True])
def test_what_is_random_is_not_cached(tf, tmp_path, is_random):
    def load(x):
        x = tf.linalg.expm(tf.eye(300) * x)[0, :4]
        return x + tf.random.normal([4]) if is_random else x

    dataset = tf.data.Dataset.from_tensor_slices(np.ones(20, "float32")).map(load).prefetch(1)
    step = tf.function(tf.reduce_sum)
    for x in tb_opgraph.record(dataset, tmp_path, steps=3):
        step(x)
    fix = finding_of(tb_opgraph.load(tmp_path), "input_bound").fix
    assert (".cache()" in fix) == (not is_random)
    assert ".prefetch(" not in fix


def fitted(tf, folder, model, x, optimizer):
    model.compile(optimizer, "mse", jit_compile=False)
    data = tf.data.Dataset.from_tensors((x, np.ones((len(x), 1), "float32"))).repeat(14)
    model.fit(data, verbose=0, callbacks=[tb_opgraph.Callback(folder, steps=3)])
    return tb_opgraph.load(folder)


def test_a_frozen_backbone_is_found_and_its_features_are_the_same(tf, tmp_path):
    layers, x = tf.keras.layers, np.ones((8, 32, 32, 32), "float32")
    stack = [layers.Conv2D(32, 3, activation="relu") for _ in range(3)]
    backbone = tf.keras.Sequential([*stack, layers.GlobalAveragePooling2D()], name="backbone")
    backbone.trainable = False
    model = tf.keras.Sequential([tf.keras.Input(x.shape[1:]), backbone, layers.Dense(1)])
    snapshot = fitted(tf, tmp_path, model, x, "sgd")
    finding = finding_of(snapshot, "frozen_prefix")
    layers_named = {snapshot.ops_by_name[name].layer for name in finding.ops}
    assert {f"{model.name}/backbone/{each.name}" for each in stack} <= layers_named
    dataset = tf.data.Dataset.from_tensors((x, 0))
    [(features, _)] = apply(finding.fix, dataset=dataset, backbone=backbone)["dataset"]
    np.testing.assert_allclose(features, backbone(x), rtol=1e-5)


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_xla_is_advised_on_a_cpu_only_where_it_is_no_slower(tf, tmp_path, dropout):
    layers = tf.keras.layers
    stack = layers.Dense(1024), layers.Dropout(dropout), layers.Dense(1024), layers.Dense(1)
    model = tf.keras.Sequential([tf.keras.Input((1024,)), *stack])
    snapshot = fitted(tf, tmp_path, model, np.ones((2, 1024), "float32"), "adam")
    finding = finding_of(snapshot, "unfused_optimizer")
    assert (finding is None) == bool(dropout)
    if finding:
        assert apply(finding.fix, model=model)["model"].jit_compile
    dense = next(op for op in snapshot.ops if op.phase == "forward" and op.flops)
    timed = snapshot.ops_by_name[dense.fused_into or dense.name]
    assert timed.bytes_moved == pytest.approx(4 * (1024 * 1024 + 4 * 1024), abs=4096)
