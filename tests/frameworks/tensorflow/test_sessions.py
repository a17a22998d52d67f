"""TensorFlow 1 graphs, in which set-up, summaries and savers stand beside the step."""

import numpy as np
import pytest

import tb_opgraph
from tests.support.truth import Builder


def build(tf, part, resources):
    v1 = tf.compat.v1

    def dense(x, name, size):
        with v1.variable_scope(name, use_resource=resources) as scope, part("other"):
            kernel = v1.get_variable("kernel", (x.shape[1], size))
        with v1.name_scope(scope.original_name_scope), part("forward"):
            return tf.tanh(tf.matmul(x, kernel))

    x = v1.placeholder(tf.float32, (None, 4), name="x")
    hidden = dense(x, "first", 8)
    with tf.device("/cpu:1"):
        logits = dense(hidden, "second", 2)
    with part("forward"), tf.device("/gpu:7"):
        loss = tf.reduce_mean(tf.square(logits), name="loss")
    with part("other"):
        v1.summary.scalar("loss", loss)
        counter = v1.train.get_or_create_global_step()
    with v1.name_scope("train"):
        optimizer = v1.train.AdamOptimizer()
        with part("backward"):
            pairs = optimizer.compute_gradients(loss)
        with part("optimizer"):
            train = optimizer.apply_gradients(pairs, counter)
    with part("other"):
        tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), 0), tf.float32), name="accuracy")
        v1.train.Saver()
    return x, train


@pytest.fixture(scope="module", params=[False, True], ids=["references", "resources"])
def session_run(request, tf, tmp_path_factory):
    v1, part, logdir = tf.compat.v1, Builder(), tmp_path_factory.mktemp("session")
    config = v1.ConfigProto(device_count={"CPU": 2}, allow_soft_placement=True)
    options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE, output_partition_graphs=True)
    with tf.Graph().as_default() as graph, v1.Session(config=config) as session:
        x, train = build(tf, part, request.param)
        session.run(v1.global_variables_initializer())
        with v1.summary.FileWriter(str(logdir), graph) as writer:
            for number in range(3):
                metadata = v1.RunMetadata()
                session.run(train, {x: np.ones((5, 4))}, options, metadata)
                writer.add_run_metadata(metadata, f"step{number}")
    return tb_opgraph.load(logdir), part.truth, metadata


def test_phases_are_right_and_the_set_up_of_slots_is_other(session_run):
    snapshot, facts, _ = session_run
    for name, phase in facts.phases.items():
        op = snapshot.ops_by_name[name]
        if op.type not in ("VariableV2", "VarHandleOp"):
            sets_up = "Initializer" in name or "IsInitialized" in name
            is_first_value = (
                op.type.startswith("Assign")
                and name.endswith("/Assign")
                and "train/Adam/" not in name
            )
            assert op.phase == ("other" if sets_up or is_first_value else phase), name


def test_variables_keep_their_names_and_own_their_updates(session_run):
    snapshot, _, _ = session_run
    updated = {v.name: (v.layer, v.parameters) for v in snapshot.variables if v.status == "updated"}
    assert updated == {"first/kernel": ("first", 32), "second/kernel": ("second", 16)}
    assert {v.status for v in snapshot.variables} == {"updated", "state"}
    updates = [(op.variable, op.layer) for op in snapshot.ops if "ApplyAdam" in op.type]
    assert updates == [("first/kernel", "first"), ("second/kernel", "second")]


def test_step_stats_give_times_and_devices(session_run):
    snapshot, _, metadata = session_run
    assert snapshot.profiled_steps == 3
    gradient = snapshot.ops_by_name["train/gradients/second/MatMul_grad/MatMul_1"]
    assert (gradient.forward_op, gradient.layer, gradient.timing.count) == (
        "second/MatMul",
        "second",
        3,
    )
    stats = {
        n.node_name: (d.device, n) for d in metadata.step_stats.dev_stats for n in d.node_stats
    }
    device, node = stats["second/Tanh"]
    tanh = snapshot.ops_by_name["second/Tanh"]
    assert (tanh.device, tanh.requested_device) == (device, "/device:CPU:1")
    assert tanh.timing.step_self_us[-1] == pytest.approx(node.all_end_rel_micros, abs=1)


def test_an_op_that_ran_elsewhere_is_a_finding(session_run):
    snapshot, _, _ = session_run
    (finding,) = (each for each in snapshot.findings if each.code == "placed_elsewhere")
    assert "asked for GPU:7 and ran on CPU:0" in finding.message
    assert all(
        snapshot.ops_by_name[name].requested_device == "/device:GPU:7" for name in finding.ops
    )


def test_old_loops_and_branches_are_no_layers_and_averages_serve_their_weight(tf, tmp_path):
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            with v1.variable_scope("rnn", use_resource=False):
                kernel = v1.get_variable("kernel", (3, 3))

                def body(x):
                    return tf.cond(x[0, 0] > 0, lambda: x @ kernel, lambda: x + 1)

                last = v1.while_loop(lambda x: x[0, 0] < 9, body, [tf.ones((2, 3))])
            v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(last))
            v1.train.ExponentialMovingAverage(0.9).apply([kernel])
            v1.summary.FileWriter(str(tmp_path), graph).close()
    finally:
        v1.enable_control_flow_v2()
    ops = tb_opgraph.load(tmp_path).ops
    work = [(op.phase, op.layer) for op in ops if op.type in ("MatMul", "AssignSub")]
    assert work == [(p, "rnn") for p in ("forward", "backward", "backward", "optimizer")]
    assert "forward" not in {op.phase for op in ops if "ExponentialMovingAverage" in op.name}


def test_a_layer_called_save_is_no_saver(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        with v1.variable_scope("save"):
            x = v1.placeholder(tf.float32, (2, 4))
            tf.tanh(tf.matmul(x, v1.get_variable("kernel", (4, 4))))
        v1.train.Saver()
        v1.summary.FileWriter(str(tmp_path), graph).close()
    ops = tb_opgraph.load(tmp_path).ops
    assert [op.phase for op in ops if op.type in ("MatMul", "Tanh")] == ["forward", "forward"]
    assert {op.phase for op in ops if op.name.startswith("save_1/")} == {"other"}
