"""Every kind of step, logged by plain TensorFlow, against what was noted as it was built."""

import collections
import re
import shutil

import pytest

import tb_opgraph
from tb_opgraph.tables.derived import layers_of
from tests.support import steps, truth

HEAVY = re.compile("MatMul|Conv|Einsum")
# Keras 2 runs these recurrent layers under the same names, which order only partly tells apart.
SHARED_NAMES = () if steps.KERAS_3 else ("recurrent", "two_rounds_with_loops", "stacked_recurrent")
every_step = pytest.mark.parametrize("kind", steps.STEPS)


@pytest.fixture(scope="module")
def logged(tf, tmp_path_factory):
    known = {}

    def logged(kind):
        if kind not in known:
            logdir = tmp_path_factory.mktemp(kind)
            facts = truth.log_step(steps.STEPS[kind], logdir)
            known[kind] = tb_opgraph.load(logdir), facts
        return known[kind]

    return logged


def op_time(ops):
    return sum(op.timing.self_us for op in ops if op.timing)


def phases_by_layer(snapshot):
    return {name: set(layer.phases) for name, layer in layers_of(snapshot).items()}


@every_step
def test_every_phase_is_right(logged, kind):
    snapshot, facts = logged(kind)
    assert {name: snapshot.ops_by_name[name].phase for name in facts.phases} == facts.phases


@every_step
def test_a_forward_op_is_right_or_null(logged, kind):
    snapshot, facts = logged(kind)
    found = {name: snapshot.ops_by_name[name].forward_op for name in facts.forward_ops}
    given = {name: forward for name, forward in found.items() if forward}
    assert given == {name: facts.forward_ops[name] for name in given}
    assert len(given) >= 0.8 * len(found)
    assert [name for name in found if HEAVY.search(facts.types[name]) and name not in given] == []


@every_step
def test_a_matmul_is_in_the_layer_that_made_it(logged, kind):
    snapshot, facts = logged(kind)
    for name, layer in facts.layers.items():
        if HEAVY.search(facts.types.get(name, "")):
            # A step may put scopes of its own around the model.
            assert f"/{snapshot.ops_by_name[name].layer}".endswith(f"/{layer}"), name


@every_step
def test_a_backward_op_is_in_the_layer_of_its_forward_op(logged, kind):
    snapshot, _ = logged(kind)
    for op in snapshot.ops:
        if op.forward_op and HEAVY.search(op.type):
            assert op.layer is not None
            assert op.layer == snapshot.ops_by_name[op.forward_op].layer
            assert op.name in snapshot.backward_ops[op.forward_op]


@every_step
def test_every_call_is_opened_with_real_edges(logged, kind):
    snapshot, _ = logged(kind)
    ops = snapshot.ops_by_name
    assert len(ops) == len(snapshot.ops)
    callers = {op.name for op in snapshot.ops if re.search("Call$|While$|If$", op.type)}
    assert {op.parent for op in snapshot.ops if op.origin == "graph"} - {None} == callers
    assert all(tensor.rpartition(":")[0] in ops for op in snapshot.ops for tensor in op.inputs)
    assert all(op.inputs for op in snapshot.ops if op.type == "_Arg" and op.parent)


@every_step
def test_no_time_is_lost_or_counted_twice(logged, kind):
    snapshot, facts = logged(kind)
    assert snapshot.profiled_steps == truth.STEPS
    for name, (_, count, total_us) in facts.timed.items():
        if name in facts.types:
            timing = snapshot.ops_by_name[snapshot.ops_by_name[name].fused_into or name].timing
            assert (timing.count, timing.total_us) == (count, pytest.approx(total_us, abs=0.01))
    if kind != "input_and_early_metrics":  # its tf.data stages add rows
        assert op_time(snapshot.ops) == pytest.approx(sum(t[2] for t in facts.timed.values()))
    assert layers_of(snapshot)[""].total.self_us == pytest.approx(op_time(snapshot.ops))


@every_step
def test_matmuls_and_convolutions_are_joined_to_the_graph(logged, kind):
    snapshot, _ = logged(kind)
    outside = [op for op in snapshot.ops if op.origin != "graph" and HEAVY.search(op.type)]
    explained = [name for f in snapshot.findings if f.code == "shared_names" for name in f.ops]
    assert bool(explained) == (kind in SHARED_NAMES)
    assert [op.name for op in outside if op.name not in explained] == []


@every_step
def test_only_variables_without_a_gradient_are_called_so(logged, kind):
    snapshot, facts = logged(kind)
    assert sum(v.status == "no_gradient" for v in snapshot.variables) == facts.without_gradient


@every_step
def test_a_step_whose_phases_are_right_is_not_put_in_doubt(logged, kind):
    snapshot, _ = logged(kind)
    doubts = {"uncertain_phases", "gradients_without_layer"} & {f.code for f in snapshot.findings}
    # Its custom gradients make no op, which no graph can show.
    assert doubts == ({"uncertain_phases"} if kind == "straight_through_then_clipping" else set())


def test_every_trainable_layer_has_all_three_phases(logged):
    snapshot, _ = logged("convolutions")
    own = collections.defaultdict(set)
    for op in snapshot.ops:
        if op.timing:
            own[op.layer].add(op.phase)
    for name in ("conv", "norm", "depthwise", "up", "separable", "head"):
        assert own[f"net/{name}"] == {"forward", "backward", "optimizer"}
    assert all(layer.count("/") <= 1 for layer in own if layer and layer.startswith("net"))
    root = layers_of(snapshot)[""]
    parts = [root.own.self_us, *(child.total.self_us or 0 for child in root.children)]
    assert sum(parts) == pytest.approx(op_time(snapshot.ops))


@pytest.mark.parametrize("kind", ["clipping", "mirrored", "loss_scaling", "compiled_parts"])
def test_an_update_belongs_to_the_variable_that_it_writes(logged, kind):
    snapshot, facts = logged(kind)
    trained = {v.name: v.layer for v in snapshot.variables if v.status == "updated"}
    dense = {facts.layers[name] for name in facts.layers if facts.types.get(name) == "MatMul"}
    assert len(dense) == 2 or kind == "compiled_parts"  # whose model is in a function
    assert {f"{layer}/{weight}" for layer in dense for weight in ("kernel", "bias")} <= set(trained)
    assert len(trained) == (8 if kind == "mirrored" else 4)
    writes = [op for op in snapshot.ops if op.type.startswith("Assign") and op.variable in trained]
    assert {op.variable for op in writes} == set(trained)
    assert all(op.phase == "optimizer" and op.layer == trained[op.variable] for op in writes)


def test_the_norm_of_one_gradient_is_in_its_layer_and_the_global_norm_in_none(logged):
    snapshot, _ = logged("clipping")
    layers = [op.layer for op in snapshot.ops if op.type == "L2Loss"]
    assert layers == ["net/dense", "net/dense", "net/dense_1", "net/dense_1"]
    assert snapshot.ops_by_name["global_norm/global_norm"].layer is None


def test_a_model_that_is_called_again_stays_one_layer(logged):
    for kind, model in (("two_rounds", "critic"), ("recomputation", "first")):
        tree = phases_by_layer(logged(kind)[0])
        assert tree[model] >= {"forward", "backward", "optimizer"}
        assert not [name for name in tree if re.match(rf"{model}_\d|replica", name)]


def test_a_custom_gradient_is_in_the_layer_that_it_differentiates(logged):
    snapshot, _ = logged("custom_gradients")
    last = [op for op in snapshot.ops if op.type == "MatMul" and op.phase == "backward"][-1]
    assert (last.name.startswith("gradient"), last.layer, last.forward_op) == (False, "first", None)


def test_ops_inside_loops_branches_and_calls_are_paired_and_timed(logged):
    snapshot, _ = logged("loops_branches_and_calls")
    matmuls = [op for op in snapshot.ops if op.type == "MatMul" and op.phase == "forward"]
    runs = [(op.layer, op.timing.count // truth.STEPS) for op in matmuls]
    inside_loop = [("loop/choice", 2), ("loop/choice", 1), ("loop/choice/block", 1)]
    assert runs == [*inside_loop, ("twice/block", 1), ("twice/block", 1)]
    for op in matmuls:
        partners = [snapshot.ops_by_name[name] for name in snapshot.backward_ops[op.name]]
        assert [each.type for each in partners].count("MatMul") == 2
    assert snapshot.ops_by_name["loop/while"].fate == "inlined"


def test_stacked_recurrent_layers_each_get_their_own_time(logged):
    snapshot, _ = logged("stacked_recurrent")
    most = collections.Counter()
    for op in snapshot.ops:
        if op.type == "MatMul" and op.timing:
            key = op.layer.split("/")[1], op.phase
            most[key] = max(most[key], op.timing.count // truth.STEPS)
    lengths = {"long": 5, "short": 2}
    assert most == {(n, p): t for n, t in lengths.items() for p in ("forward", "backward")}


def test_the_matmul_of_a_fusion_holds_its_time(logged):
    snapshot, _ = logged("misleading_names")
    ops = {
        op.type: op for op in snapshot.ops if op.layer == "gradients/adam" and op.phase == "forward"
    }
    relu, matmul, bias = ops["Relu"], ops["MatMul"], ops["BiasAdd"]
    assert (matmul.fate, "FusedMatMul" in matmul.ran_as) == ("ran_as", True)
    for member in (relu, bias):
        assert (member.fate, member.fused_into, member.timing) == ("fused", matmul.name, None)
    assert snapshot.ops_by_name["gradient_tape/Tile"].fate == "optimized_away"


def test_replicas_run_on_their_own_devices_and_exchange_gradients(logged):
    snapshot, _ = logged("mirrored")
    tanhs = [(op.layer, op.device[-5:]) for op in snapshot.ops if op.type == "Tanh"]
    assert tanhs == [("net/dense", "CPU:0"), ("net/dense", "CPU:1")]
    routes = {(each.source[-5:], each.destination[-5:]) for each in snapshot.transfers}
    assert routes == {("CPU:0", "CPU:1"), ("CPU:1", "CPU:0")}
    for transfer in snapshot.transfers:
        send, made_by = (
            snapshot.ops_by_name[n] for n in (transfer.op, transfer.tensor.split(":")[0])
        )
        assert (send.origin, send.phase, send.layer) == ("runtime", made_by.phase, made_by.layer)
    assert sum(v.parameters or 0 for v in snapshot.variables) == 4 * 8 + 8 + 8 * 3 + 3


def test_a_finding_names_the_op_that_cuts_the_gradient(logged):
    snapshot, _ = logged("cut_and_frozen")
    frozen, cut = (finding for finding in snapshot.findings if finding.code == "no_gradient")
    assert "frozen/kernel, frozen/bias" in frozen.message
    assert "cuts" not in frozen.message
    assert "cut/kernel, cut/bias" in cut.message
    assert cut.ops[0] == "StopGradient"
    assert "frozen on purpose" in cut.fix


def test_variables_are_named_by_the_part_that_they_play(logged):
    snapshot, _ = logged("fine_tuning")
    of_model = {v.name.removeprefix("net/"): v.status for v in snapshot.variables if v.parameters}
    assert of_model == {
        **dict.fromkeys(["conv/kernel", "conv/bias", "norm/gamma", "norm/beta"], "no_gradient"),
        **dict.fromkeys(["norm/moving_mean", "norm/moving_variance"], "state"),
        **dict.fromkeys(["head/kernel", "head/bias"], "updated"),
    }


def test_a_teacher_that_follows_its_student_has_parameters(logged):
    tree = layers_of(logged("mean_teacher")[0])
    assert tree["teacher"].parameters == tree["student"].parameters == 4 * 8 + 8 + 8 * 3 + 3


def test_an_inference_graph_says_that_it_has_no_backward_pass(logged, tmp_path):
    snapshot, _ = logged("inference")
    assert {op.phase for op in snapshot.ops} == {"input", "forward", "other"}
    assert "no_backward_pass" in {finding.code for finding in snapshot.findings}
    assert {variable.status for variable in snapshot.variables} == {"state"}
    # What else is found in a profile, such as a warm-up, depends on the machine.
    truth.log_step(steps.STEPS["inference"], tmp_path)
    shutil.rmtree(tmp_path / "plugins")
    found = {finding.code for finding in tb_opgraph.load(tmp_path).findings}
    assert found - {"layer_names_inferred"} == {"no_backward_pass", "no_timing"}
