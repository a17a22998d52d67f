import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tb_opgraph
from tb_opgraph.drawing.box_times import box_devices, box_times_us
from tb_opgraph.drawing.build import SCOPE_PHASES, build_hierarchy
from tb_opgraph.drawing.edges import Port, downstream, group_edges, upstream
from tb_opgraph.drawing.first_view import first_groups
from tb_opgraph.drawing.split import MAX_BOXES
from tb_opgraph.frameworks.tensorflow.op_types import kind_of
from tb_opgraph.model.phase import PHASES
from tb_opgraph.model.snapshot import Op, Snapshot, Timing
from tb_opgraph.model.trace import Step
from tb_opgraph.tables.derived import layers_of


@pytest.fixture(scope="module")
def drawn(tf):
    from tests.support import drawn_steps

    return drawn_steps


@pytest.fixture(scope="module")
def training(drawn, tmp_path_factory):
    logdir = tmp_path_factory.mktemp("training")
    drawn.log_training(logdir, drawn.Net(), (2, 4))
    return tb_opgraph.load(logdir)


@pytest.fixture
def forward_of(drawn, tmp_path):
    def forward(function):
        drawn.log_function(tmp_path, function)
        return build_hierarchy(tb_opgraph.load(tmp_path), "forward")

    return forward


def labels(boxes):
    return [box.label for box in boxes]


def edges(group):
    def name(end):
        return f"({end.boxes[0].label})" if isinstance(end, Port) else end.label

    return {(name(source), name(target)) for source, target in group_edges(group)}


def type_edges(hierarchy):
    ops = [box for box in hierarchy.boxes.values() if box.op]
    return {(link.source.type, link.target.type) for box in ops for link in box.incoming}


def test_a_subclassed_model_opens_on_its_layers(training):
    hierarchy = build_hierarchy(training, "forward")
    (net,) = first_groups(hierarchy)
    assert labels(hierarchy.root.children) == ["x", "net", "loss"]
    assert labels(net.children) == ["stem", "first", "second", "head"]
    assert edges(hierarchy.box_of_layer("net/first")) == {
        ("(stem)", "expand"),
        ("expand", "project"),
        ("project", "add"),
        ("(stem)", "add"),
    }
    assert labels(hierarchy.box_of_layer("net/first/expand").children) == [
        "MatMul",
        "BiasAdd",
        "Relu",
    ]


def test_the_backward_pass_runs_the_other_way(training):
    net = build_hierarchy(training, "backward").box_of_layer("net")
    assert {("head", "second"), ("second", "first"), ("first", "stem")} <= edges(net)


def test_the_whole_step_with_plumbing_draws_every_op_once(training):
    hierarchy = build_hierarchy(training, "step", plumbing=True)
    names = [box.op.name for box in hierarchy.root.walk() if box.op]
    assert sorted(names) == sorted(op.name for op in training.ops)
    assert {("Forward", "Backward"), ("Backward", "Optimizer")} <= edges(hierarchy.root)


def test_a_forward_box_bears_its_backward_and_update_cost(training):
    hierarchy = build_hierarchy(training, "forward")
    timed = [op for op in training.ops if op.timing]

    def per_step(ops):
        return pytest.approx(sum(op.timing.self_us for op in ops) / training.profiled_steps)

    block = [op for op in timed if f"{op.layer}/".startswith("net/first/")]
    assert box_times_us(hierarchy.box_of_layer("net/first"), hierarchy, training) == {
        phase: per_step(op for op in block if op.phase == phase)
        for phase in ("forward", "backward", "optimizer")
    }
    matmul = training.ops_by_name["net/head/MatMul"]
    times = box_times_us(hierarchy.box_of_op(matmul), hierarchy, training)
    assert times["backward"] == per_step(op for op in timed if op.forward_op == matmul.name)


def test_a_trace_leaves_out_parallel_branches(tf, forward_of):
    hierarchy = forward_of(lambda x: tf.exp(tf.sin(x)) * tf.cos(x))
    exp = hierarchy.boxes["op:Exp"]
    assert set(labels(upstream(exp))) == {"x", "Sin"}
    assert set(labels(downstream(exp))) == {"mul"}


def test_edges_carry_the_shape_through_plumbing(tf, forward_of):
    def function(x):
        first, second = tf.identity_n([tf.sin(x), tf.transpose(x)])
        return tf.exp(tf.identity(first)), tf.cos(second)

    bundles = group_edges(forward_of(function).root)
    shapes = {(a.type, b.type): bundle.shapes for (a, b), bundle in bundles.items()}
    assert shapes["Sin", "Exp"] == [(2, 4)]
    assert shapes["Transpose", "Cos"] == [(4, 2)]
    assert len(shapes) == 4


def test_each_result_of_a_call_keeps_its_own_source(tf, forward_of):
    def function(x):
        first, second = tf.function(lambda x: (tf.sin(x), tf.cos(x)), autograph=False)(tf.abs(x))
        return tf.exp(first), tf.tanh(second)

    assert type_edges(forward_of(function)) == {
        ("Placeholder", "Abs"), ("Abs", "Sin"), ("Abs", "Cos"), ("Sin", "Exp"), ("Cos", "Tanh"),
    }  # fmt: skip


def test_both_branches_feed_what_follows(tf, forward_of):
    def function(x):
        return tf.exp(tf.cond(tf.reduce_sum(x) > 0, lambda: tf.sin(x), lambda: tf.cos(x)))

    hierarchy = forward_of(function)
    assert {("Sin", "Exp"), ("Cos", "Exp"), ("Greater", "StatelessIf")} <= type_edges(hierarchy)
    assert {"Cos", "Sin"} <= {box.type for box in hierarchy.boxes["op:cond"].walk()}


def test_a_loop_is_a_group_with_a_cycle(tf, forward_of):
    def function(x):
        (x,) = tf.while_loop(lambda x: tf.reduce_sum(x) < 9, lambda x: [tf.cos(tf.sin(x))], [x])
        return tf.exp(x)

    hierarchy = forward_of(function)
    found = type_edges(hierarchy)
    assert {("Placeholder", "Sin"), ("Sin", "Cos"), ("Cos", "Sin"), ("Cos", "Sum")} <= found
    assert {source for source, target in found if target == "Exp"} == {"Cos"}
    assert {"Sin", "Cos", "Less"} <= {box.type for box in hierarchy.boxes["op:while"].walk()}


def test_a_lowered_loop_is_drawn_once(drawn, tmp_path):
    model = drawn.keras.Sequential([drawn.layers.SimpleRNN(2, name="rnn")], name="net")
    drawn.log_training(tmp_path, model, (2, 3, 4))
    snapshot = tb_opgraph.load(tmp_path)
    plain, full = (build_hierarchy(snapshot, "forward", plumbing) for plumbing in (False, True))
    assert "Merge" in {box.type for box in full.root.walk()}
    assert "Merge" not in {box.type for box in plain.root.walk()}
    assert "While" in {box.type for box in plain.box_of_layer("net/rnn").children}


def test_an_lstms_cell_is_in_its_loop_with_the_loops_whole_time(drawn, tmp_path):
    model = drawn.keras.Sequential([drawn.layers.LSTM(2, name="lstm")], name="net")
    drawn.log_training(tmp_path, model, (2, 3, 4))
    snapshot = tb_opgraph.load(tmp_path)
    hierarchy = build_hierarchy(snapshot, "forward")
    (loop,) = (box for box in hierarchy.root.walk() if box.kind == "flow")
    matmuls = [box for box in hierarchy.root.walk() if box.type == "MatMul"]
    assert len(matmuls) == 2
    assert all(loop in box.path() for box in matmuls)
    inside = [op for op in snapshot.ops if f"{op.name}/".startswith(f"{loop.op.name}/")]
    forward_us = sum(op.timing.self_us for op in inside if op.timing and op.phase == "forward")
    assert box_times_us(loop, hierarchy, snapshot)["forward"] == pytest.approx(
        forward_us / snapshot.profiled_steps
    )


def test_the_phases_boxes_bear_every_op_once(training):
    hierarchy, phases = build_hierarchy(training, "step"), layers_of(training)[""].phases
    for box in hierarchy.root.children:
        times = box_times_us(box, hierarchy, training)
        assert times.get(box.phase) == pytest.approx(phases[box.phase].mean_us)


def timed_op(name, kind, us=1.0, **fields):
    fields = {"origin": "profile", "phase": "forward", **fields}
    return Op(name, name, kind, timing=Timing(1, us, us, np.array([us])), **fields)


def test_an_op_that_does_its_work_through_others_is_one_box():
    ops = [
        timed_op("linear", "matmul", 1.0),
        timed_op("linear/product", "matmul", 20.0, parent="linear"),
        timed_op("linear/product/copy", "compute", 300.0, parent="linear/product"),
    ]
    snapshot = Snapshot("run", "nested", ops, steps=[Step("1", None, None)])
    hierarchy = build_hierarchy(snapshot, "forward")
    (box,) = hierarchy.root.children
    assert (box.children, hierarchy.box_of_op(ops[2])) == ([], box)
    assert box_times_us(box, hierarchy, snapshot) == {"forward": 321.0}


def test_an_op_stays_in_sight_for_the_time_of_the_ops_folded_into_it():
    ops = [timed_op(f"add{n}", "compute") for n in range(100)]
    ops += [timed_op("conv", "matmul", 0.0), timed_op("conv/kernel", "matmul", 9.0, parent="conv")]
    assert "conv" in labels(build_hierarchy(Snapshot("run", "wide", ops), "forward").root.children)


def test_input_stages_and_sends_are_one_group_each():
    stages = [timed_op(f"Root::Stage{n}", "data_source", phase="input") for n in range(3)]
    sends = [timed_op(f"send{n}", "copy") for n in range(3)]
    snapshot = Snapshot("run", "profile", [*stages, timed_op("sum", "compute"), *sends])
    boxes = build_hierarchy(snapshot, "forward").root.children
    assert {box.label: labels(box.children) for box in boxes} == {
        "Input pipeline": ["Stage0", "Stage1", "Stage2"],
        "Transfers": ["send0", "send1", "send2"],
        "sum": [],
    }


def test_a_box_names_every_device_that_its_time_was_spent_on():
    ops = [
        timed_op("a/work", "matmul", layer="a", device="/device:GPU:0"),
        timed_op("a/read", "read", layer="a", device="/device:CPU:0"),
        timed_op("update", "write", layer="a", device="/device:GPU:1", phase="optimizer"),
    ]
    snapshot = Snapshot("run", "profile", ops)
    hierarchy = build_hierarchy(snapshot, "forward")
    assert box_devices(hierarchy.box_of_layer("a"), hierarchy, snapshot) == ["GPU:0", "GPU:1"]


def test_many_layers_are_split_by_their_names(drawn, forward_of):
    names = [f"stage{s}_block{b}_conv{c}" for s in (1, 2) for b in range(5) for c in range(8)]
    net = forward_of(drawn.residual_stack(names)).box_of_layer("net")
    assert labels(net.children) == ["stage1…", "stage2…"]
    assert labels(net.children[1].children) == [f"stage2_block{b}…" for b in range(5)]
    assert ("(stage1_block4_conv7)", "stage2_block0_conv3") in edges(net.children[1].children[0])


def test_counted_layers_are_split_between_skip_edges(drawn, forward_of):
    names = [f"dense_{number}" for number in range(100)]
    net = forward_of(drawn.residual_stack(names)).box_of_layer("net")
    assert [label for part in net.children for label in labels(part.children)] == names
    assert net.children[0].label == "dense_0 … dense_39"
    assert all(bundle.tensor_count == 1 for bundle in group_edges(net).values())


def test_layers_stay_in_sight_among_many_loose_ops(tf, forward_of):
    def function(x):
        for name in ("first", "second"):
            for _ in range(70):
                x = tf.sin(x)
            with tf.name_scope(name):
                x = tf.cos(x)
        return x

    root = forward_of(function).root
    assert labels(root.children) == ["x … Sin_69", "first", "Sin_70 … Sin_139", "second"]


def test_keras_json_alone_is_drawn_as_layers(drawn, tmp_path):
    drawn.log_keras_json(tmp_path, drawn.branching_model())
    (net,) = first_groups(build_hierarchy(tb_opgraph.load(tmp_path), "forward"))
    assert edges(net) == {
        ("x", "left"), ("x", "right"), ("left", "join"), ("right", "join"), ("join", "out"),
    }  # fmt: skip


def test_keras_json_takes_its_times_from_a_profile(tf, drawn, tmp_path):
    model = drawn.branching_model()
    drawn.log_keras_json(tmp_path, model)
    step = tf.function(lambda: model(tf.random.normal((2, 4))), autograph=False)
    step()
    drawn.profile(tmp_path / "train", step)
    snapshot = tb_opgraph.load(tmp_path)
    hierarchy = build_hierarchy(snapshot, "forward")
    left = hierarchy.box_of_layer("net/left")
    assert (left.type, [link.target.label for link in left.outgoing]) == ("Dense", ["join"])
    assert box_times_us(left, hierarchy, snapshot)["forward"] > 0


def test_a_long_chain_needs_no_recursion_and_no_large_group():
    kinds = ["Identity"] * 3000 + ["Sin"] * 3000
    ops = [
        Op(f"n{n}", kind, kind_of(kind), phase="forward", inputs=[f"n{n - 1}:0"])
        for n, kind in enumerate(kinds)
    ]
    hierarchy = build_hierarchy(Snapshot("run", "chain", ops), "forward")
    assert max(len(box.children) for box in hierarchy.boxes.values()) <= MAX_BOXES
    assert sum(box.kind == "op" for box in downstream(hierarchy.boxes["op:n3000"])) == 2999


def test_without_edges_the_costliest_ops_stay_in_sight():
    ops = [
        Op(f"n{n}", "Sin", origin="profile", phase="forward", timing=Timing(1, n, n, np.array([n])))
        for n in range(200)
    ]
    root = build_hierarchy(Snapshot("run", "profile", ops), "forward").root
    assert labels(root.children) == [*(f"n{n}" for n in range(176, 200)), "176 cheaper ones"]
    assert sum(box.kind == "op" for box in root.walk()) == 200


NAMES = ["a", "b", "c", "a/x", "a/body/y", "a/body/y/z", "b/then/x", "missing"]
DAMAGED_OPS = st.lists(
    st.builds(
        Op,
        name=st.sampled_from(NAMES[:-1]),
        type=st.sampled_from(["Sin", "While", "If", "Identity", "IdentityN", "_Arg", "_Retval"]),
        parent=st.none() | st.sampled_from(NAMES),
        phase=st.sampled_from(PHASES[1:3]),
        layer=st.sampled_from([None, "", "n", "n/m", "/n", "n//m", "a"]),
        inputs=st.lists(st.sampled_from([*(f"{name}:0" for name in NAMES), "a", "b:x", "c:7"])),
    ),
    unique_by=lambda op: op.name,
)


@given(DAMAGED_OPS, st.sampled_from(list(SCOPE_PHASES)), st.booleans())
def test_cycles_and_dangling_edges_still_give_a_tree(ops, scope, plumbing):
    hierarchy = build_hierarchy(Snapshot("run", "damaged", ops), scope, plumbing)
    assert list(hierarchy.root.walk()) == list(hierarchy.boxes.values())
    holders = {op.parent for op in ops}
    for op in ops:
        if op.type == "Sin" and op.phase in SCOPE_PHASES[scope] and op.name not in holders:
            assert hierarchy.box_of_op(op).path()[0] is hierarchy.root
    for group in hierarchy.boxes.values():
        for source, target in group_edges(group):
            assert source is not target
            assert all(isinstance(end, Port) or end.parent is group for end in (source, target))
