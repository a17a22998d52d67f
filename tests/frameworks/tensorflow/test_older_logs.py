"""Logs of GPUs and of old versions, which cannot run here. The names are those of real ones."""

import re

import pytest
from tensorboard.compat.proto.config_pb2 import RunMetadata

import tb_opgraph
from tests.support import event_files
from tests.support.event_files import node
from tests.support.profiles import event, xspace

TRANSPOSE = "-0-TransposeNHWCToNCHW-LayoutOptimizer"
TAPE = "gradient_tape/sequential/conv2d/Conv2D"
UPDATE = "cond_1/then/_10/cond_1"
# Name and type, the kernel, and the right phase. Keras 2 with mixed precision.
GPU_STEP = [
    ("IteratorGetNext:IteratorGetNext", None, "input"),
    ("IteratorGetNext/_1:_Send", "MemcpyH2D", "input"),
    ("images/_3:_Send", "MemcpyH2D", "input"),
    (f"sequential/conv2d/Conv2D{TRANSPOSE}:Transpose", "swap", "forward"),
    ("sequential/conv2d/Conv2D:Conv2D", "conv", "forward"),
    ("sequential/conv2d/Conv2D/_5:_Send", "MemcpyD2H", "forward"),
    ("sequential/dense/MatMul:MatMul", "gemm", "forward"),
    ("gradient_tape/sequential/dense/MatMul:MatMul", "gemm", "backward"),
    (f"{TAPE}/Conv2DBackpropFilter{TRANSPOSE}:Transpose", "swap", "backward"),
    (f"{TAPE}/Conv2DBackpropFilter:Conv2DBackpropFilter", "wgrad", "backward"),
    (f"{TAPE}/ShapeN/_7:_Send", "MemcpyD2H", "backward"),
    ("mul_2:Mul", "mul", "optimizer"),
    ("IsFinite_1:IsFinite", "finite", "optimizer"),
    ("All_1:All", "reduce", "optimizer"),
    ("All_1/_9:_Send", "MemcpyD2H", "optimizer"),
    ("cond/then/_0/cond/add:AddV2", "add", "optimizer"),
    ("cond/then/_0/cond/AssignVariableOp:AssignVariableOp", None, "optimizer"),
    (f"{UPDATE}/Adam/Adam/update/ResourceApplyAdam:ResourceApplyAdam", "adam", "optimizer"),
    ("cond_1/pivot_t/_12:Identity", None, "optimizer"),
    ("Sum_2:Sum", "reduce", "other"),
    ("Sum_2/_11:_Send", "MemcpyD2H", "other"),
]


def gpu_profile():
    host, stream = [event("train", 0, 1000, step_num=0)], []
    for number, (op, kernel, _) in enumerate(GPU_STEP, 1):
        host.append(event(op, 10 * number, 5))
        if kernel:
            host.append(event("cuLaunch", 10 * number + 1, 1, correlation_id=number))
            stream.append(event(kernel, 10 * number + 3, 4, correlation_id=number, tf_op=op))
    return xspace({"/host:CPU": {"main": host}, "/device:GPU:0": {"Stream #7(Compute)": stream}})


@pytest.mark.parametrize("model_scope", [None, "", "sequential/"])
def test_a_forward_graph_beside_a_gpu_profile_makes_nothing_worse(tf, tmp_path, model_scope):
    """None is the profile alone. Up to TensorFlow 2.3 the graph lacks the model's scope."""
    (tmp_path / "host.xplane.pb").write_bytes(gpu_profile())
    if model_scope is not None:
        conv, dense = f"{model_scope}conv2d/Conv2D", f"{model_scope}dense/MatMul"
        nodes = node("x", "Placeholder"), node(conv, "Conv2D", "x"), node(dense, "MatMul", conv)
        event_files.write_events(tmp_path, event_files.graph_event(event_files.graph(*nodes)))
    snapshot = tb_opgraph.load(tmp_path)
    scope = "sequential/" if model_scope is None else model_scope
    for title, _, phase in GPU_STEP:
        name = title.partition(":")[0]
        op = (
            snapshot.ops_by_name.get(name) or snapshot.ops_by_name[name.removeprefix("sequential/")]
        )
        layer = next((scope + each for each in ("conv2d", "dense") if f"/{each}/" in name), None)
        assert (name, op.phase, op.layer) == (name, phase, layer)
    gap = "no_graph" if model_scope is None else "forward_graph_only"
    assert [each.code for each in snapshot.findings if "Callback" in each.fix] == [gap]


def test_the_feeds_of_a_session_on_a_gpu_are_input(real_logs):
    snapshot = tb_opgraph.load(real_logs / "tf1-timeline-cpu-gpu/GPU/timeline_02_step_1.json")
    assert {op.phase for op in snapshot.ops if "_recv_Placeholder" in op.name} == {"input"}


def test_control_flow_and_constants_make_no_layers(real_logs):
    ops = tb_opgraph.load(real_logs / "tf2-multi-gpu").ops
    assert {op.layer.partition("/")[0] for op in ops if op.layer} == {"bert_span_labeler"}
    assert not [op.layer for op in ops if (op.layer or "").endswith(("/Pow", "/add", "/concat"))]


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("StatefulPartitionedCall/net/dense/MatMul", "net/dense"),
        ("net/hub/StatefulPartitionedCall/dense/MatMul", "net/hub/dense"),
        ("while/body/_1/net/dense/MatMul", "net/dense"),
    ],
)
def test_only_a_call_inside_a_layer_adds_a_scope(tmp_path, name, layer):
    assert [op.layer for op in step_stats(tmp_path, (name, "MatMul", 0, 5)).ops] == [layer]


def step_stats(folder, *entries, before=b""):
    metadata = RunMetadata()
    device = metadata.step_stats.dev_stats.add(device="/job:localhost/replica:0/task:0/cpu:0")
    for name, op_type, start, duration in entries:
        label = f"{name} = {op_type}()" if op_type else ""
        times = {"all_start_micros": start, "all_end_rel_micros": duration}
        device.node_stats.add(node_name=name, timeline_label=label, **times)
    tagged = {"tag": "batch_2", "run_metadata": metadata.SerializeToString()}
    event_files.write_events(folder, before, event_files.event(tagged_run_metadata=tagged))
    return tb_opgraph.load(folder)


def test_the_step_stats_of_tensorflow_2_0(tmp_path):
    snapshot = step_stats(
        tmp_path,
        ("IteratorGetNextSync", "", 0, 5),
        ("__inference_keras_scratch_graph_720", "", 10, 100),
        ("dense/MatMul", "MatMul", 20, 10),
        ("Adam/gradients/gradients/Fill", "Fill", 30, 1),
        ("Adam/gradients/gradients/dense/MatMul_grad/MatMul", "MatMul", 40, 20),
        ("Adam/Pow", "Pow", 60, 2),
        ("Adam/Adam/update_dense/kernel/ResourceApplyAdam", "ResourceApplyAdam", 70, 30),
    )
    assert [(op.phase, op.layer, op.timing.self_us) for op in snapshot.ops] == [
        ("input", None, 5),
        ("forward", "dense", 10),
        ("backward", None, 1),
        ("backward", "dense", 20),
        ("optimizer", None, 2),
        ("optimizer", None, 30),
    ]
    assert snapshot.steps[0].wall_us == 110


def test_a_call_in_step_stats_does_not_count_its_ops_again(tmp_path):
    call = ("lstm/StatefulPartitionedCall", "StatefulPartitionedCall", 0, 100)
    snapshot = step_stats(tmp_path, call, ("MatMul", "MatMul", 10, 50), ("Tanh", "Tanh", 40, 40))
    assert [(op.timing.total_us, op.timing.self_us) for op in snapshot.ops] == [
        (100, 30),
        (50, 50),
        (40, 40),
    ]


# TensorFlow 2.0 and 2.1, whose tape gives its ops no scope: name, type, phase and layer.
OLD_TAPE_STEP = [
    ("sequential/dense/MatMul", "MatMul", "forward", "dense"),
    ("loss/output_1_loss/Mean", "Mean", "forward", "loss/output_1_loss"),
    ("metrics/accuracy/Sum", "Sum", "other", None),
    ("Tile", "Tile", "backward", None),
    ("BiasAddGrad", "BiasAddGrad", "backward", None),
    ("MatMul_1", "MatMul", "backward", None),
    ("Adam/Pow", "Pow", "optimizer", None),
    ("Adam/Adam/update_2/Read/ReadVariableOp", "ReadVariableOp", "optimizer", None),
    ("Adam/Adam/update_2/ResourceApplyAdam", "ResourceApplyAdam", "optimizer", None),
    ("Adam/Adam/AssignAddVariableOp", "AssignAddVariableOp", "optimizer", None),
]


@pytest.mark.parametrize("lacking", [(), ("BiasAddGrad",), ("BiasAddGrad", "ResourceApplyAdam")])
def test_a_forward_graph_beside_a_step_without_gradient_names(tmp_path, lacking):
    nodes = node("x", "Placeholder"), node("dense/MatMul", "MatMul", "x")
    graph = event_files.graph_event(event_files.graph(*nodes))
    ran = [each for each in OLD_TAPE_STEP if each[1] not in lacking]
    entries = ((name, op_type, 10 * n, 5) for n, (name, op_type, *_) in enumerate(ran))
    snapshot = step_stats(tmp_path, *entries, before=graph)
    timed = [(op.type, op.phase, op.layer) for op in snapshot.ops if op.timing]
    assert timed == [each[1:] for each in ran]
    assert "forward_graph_only" in [finding.code for finding in snapshot.findings]


@pytest.mark.parametrize("kind", ["convolutions", "transformer", "v1_optimizer", "two_rounds"])
def test_a_graph_without_gradient_names_has_the_same_phases(tf, tmp_path, kind):
    from tests.support import steps, truth

    builder = truth.Builder()
    step = tf.function(steps.STEPS[kind](builder), autograph=False)
    graph = step.get_concrete_function().graph.as_graph_def()
    taped = (each for each in graph.node if each.name.startswith("gradient_tape/"))
    names = {each.name: f"{each.op}_{1000 + n}" for n, each in enumerate(taped)}
    for each in graph.node:
        each.name = names.get(each.name, each.name)
        each.input[:] = [re.sub("[^^:]+", lambda m: names.get(m[0], m[0]), t) for t in each.input]
    event_files.write_events(tmp_path, event_files.graph_event(graph))
    ops, right = tb_opgraph.load(tmp_path).ops_by_name, builder.truth.phases
    wrong = [name for name in right if ops[names.get(name, name)].phase != right[name]]
    # Only the pairs, which need names, tell a sum of two losses from a metric.
    assert wrong == (["add"] if kind == "two_rounds" else [])
