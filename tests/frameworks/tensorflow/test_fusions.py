"""A fusion's time is its matmul's or convolution's, whichever op it is named after."""

import shutil

import pytest
import tensorflow as tf

import tb_opgraph
from tests.support import event_files, truth
from tests.support.event_files import node
from tests.support.profiles import event, xspace

keras, layers = tf.keras, tf.keras.layers


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """Without a gradient, nothing else needs the value between a layer and its activation."""
    stack = [layers.Conv2D(4, 3, name="filter"), layers.ReLU(name="first"), layers.Flatten()]
    stack += [layers.Dense(4, name="mix"), layers.Activation("relu", name="second")]
    model = keras.Sequential([keras.Input((6, 6, 2)), *stack], name="net")
    folder, x = tmp_path_factory.mktemp("fusions"), tf.ones((2, 6, 6, 2))
    step = tf.function(lambda x: model(x))
    truth.trace(folder / "trace", lambda: step(x))
    truth.profile(folder / "profile", lambda: step(x))
    tb_opgraph.log_graph(step, x, logdir=folder / "graph")
    truth.log_keras_json(folder / "json", model)
    for kind in ("trace", "graph", "json"):
        shutil.copytree(folder / "profile", folder / kind, dirs_exist_ok=True)
    return folder


@pytest.mark.parametrize("beside", ["trace", "graph", "json"])
def test_the_time_is_in_the_layer_with_the_kernel(logs, beside):
    snapshot = tb_opgraph.load(logs / beside)
    timed = [op for op in snapshot.ops if op.timing and "Fused" in (op.ran_as or op.type)]
    assert sorted((op.layer, op.kind) for op in timed) == [
        ("net/filter", "matmul"),
        ("net/mix", "matmul"),
    ]
    assert not [op for op in snapshot.ops if op.timing and op.layer in ("net/first", "net/second")]
    assert "fusion_across_layers" not in [finding.code for finding in snapshot.findings]


@pytest.mark.parametrize("beside", ["trace", "graph"])
def test_the_other_members_point_at_it(logs, beside):
    snapshot = tb_opgraph.load(logs / beside)
    fused = [
        (op.type, snapshot.ops_by_name[op.fused_into].type) for op in snapshot.ops if op.fused_into
    ]
    assert fused == [(m, holder) for holder in ("Conv2D", "MatMul") for m in ("BiasAdd", "Relu")]


def test_a_profile_alone_says_that_the_layer_is_in_doubt(logs):
    snapshot = tb_opgraph.load(logs / "profile")
    (finding,) = (each for each in snapshot.findings if each.code == "fusion_across_layers")
    assert [snapshot.ops_by_name[name].kind for name in finding.ops] == ["matmul"] * 2


def test_a_fusion_reaches_through_the_identities_that_grappler_removed(tmp_path):
    types = ["Placeholder", "Conv2D", "Identity", "FusedBatchNormV3", "Identity", "Relu"]
    names = [f"net/layer{number}/{op_type}" for number, op_type in enumerate(types)]
    nodes = [node(names[i], types[i], *names[:i][-1:]) for i in range(len(types))]
    event_files.write_events(tmp_path, event_files.graph_event(event_files.graph(*nodes)))
    events = [event(f"{names[-1]}:_FusedConv2D", 0, 50), event(f"{names[0]}:Placeholder", 60, 1)]
    events.append(event("net/layer1/ReadVariableOp:ReadVariableOp", 70, 1))
    (tmp_path / "host.xplane.pb").write_bytes(xspace({"/host:CPU": {"worker": events}}))
    ops = tb_opgraph.load(tmp_path).ops_by_name
    assert ops[names[1]].timing.self_us == 50
    assert [ops[name].fused_into for name in names[2:]] == [None, names[1], None, names[1]]


def test_the_convolutions_of_a_frozen_resnet(real_logs):
    ops = tb_opgraph.load(real_logs / "tf23-keras-cpu").ops
    assert [op.type for op in ops if op.ran_as == "_FusedConv2D"] == ["Conv2D"] * 53
