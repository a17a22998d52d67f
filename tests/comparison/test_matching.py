"""What was changed in a model is what the comparison shows."""

from collections import defaultdict
from pathlib import Path

import pytest
from msgspec.structs import replace

from tb_opgraph import LogError, Snapshot, compare, load
from tb_opgraph.comparison.matching.traits import natural_key
from tb_opgraph.model.comparison import TABLES
from tb_opgraph.tables.comparison.wording import describe
from tests.support import training
from tests.support.compare_logs import INSERTIONS, STEPS


@pytest.fixture
def diff(versions):
    return lambda a, b: compare(versions[a], versions[b])


def dense_layers(snapshot):
    return [op.layer for op in snapshot.ops if op.type == "MatMul" and op.phase == "forward"]


def edited(rows, status=None):
    return [row for row in rows if row.status != "same" and status in (None, row.status)]


def codes(comparison):
    return [finding.code for finding in comparison.findings]


@pytest.mark.parametrize("runs", [("base", "again"), ("mixed_base", "mixed_again")])
def test_a_model_built_twice_shows_no_structural_change(diff, runs):
    comparison = diff(*runs)
    assert any(row.a != row.b for row in comparison.layers)
    for table in (comparison.ops, comparison.layers, comparison.blocks, comparison.phases):
        assert table and not edited(table)
    assert "no structural change" in comparison.summary


@pytest.mark.parametrize("run", INSERTIONS)
def test_an_inserted_layer_is_added_and_nothing_is_removed(diff, versions, run):
    comparison, a, b = diff("base", run), versions["base"], versions[run]
    kept = dense_layers(b)
    new = kept.pop(INSERTIONS[run][1])
    assert {row.a: row.b for row in comparison.layers} == {
        None: new,
        **dict(zip(dense_layers(a), kept, strict=True)),
    }
    assert not edited(comparison.ops, "removed")
    added = {row.b for row in edited(comparison.ops, "added") if row.in_model}
    own = {op.name for op in b.ops if op.layer == new and op.origin == "graph"}
    assert {b.ops_by_name[name].phase for name in added} == {"forward", "backward", "optimizer"}
    # The op that all gradients pass through is filed under the first layer.
    assert {b.ops_by_name[name].type for name in own - added} <= {"IdentityN"}
    # The layer that was first now has to pass a gradient on.
    others = [b.ops_by_name[name] for name in added - own]
    assert [(op.layer, op.type) for op in others] == [(kept[0], "MatMul")] * (run == "front")


def test_shape_arithmetic_that_moves_to_an_inserted_layer_is_not_removed(diff):
    comparison = diff("norms_1", "norms_2")
    assert [row.b.rpartition("/")[2] for row in edited(comparison.layers, "added")] == ["new"]
    assert not [row for row in edited(comparison.ops, "removed") if row.in_model]


def test_backward_and_optimizer_ops_follow_their_forward_op_and_variable(diff, versions):
    a, b = versions["base"], versions["front"]
    comparison = diff("base", "front")
    partners = {row.a: row.b for row in comparison.ops if row.a and row.in_model}
    layers = {row.a: row.b for row in comparison.layers}
    renumbered = 0
    for x, y in ((a.ops_by_name[x], b.ops_by_name[y]) for x, y in partners.items()):
        assert partners.get(x.forward_op) == y.forward_op
        assert x.attrs.get("transpose_a") == y.attrs.get("transpose_a")
        if x.phase == "optimizer" and x.layer:
            assert y.variable == x.variable.replace(x.layer, layers[x.layer])
            renumbered += x.name.rpartition("/")[2] != y.name.rpartition("/")[2]
    assert renumbered > 10


def test_a_widened_layer_shows_changed_shapes(diff, versions):
    comparison = diff("base", "wide")
    first, widened, last = dense_layers(versions["wide"])
    layers = {row.b: describe(row.changes) for row in comparison.layers}
    assert layers == {
        first: "",
        widened: "bias 16 → 64; kernel 16×16 → 16×64",
        last: "kernel 16×4 → 64×4",
    }
    assert {row.status for row in comparison.ops} == {"same", "changed"}
    changed = [row for row in edited(comparison.ops) if row.layer == widened]
    assert {row.phase for row in changed} == {"forward", "backward", "optimizer"}
    assert {"MatMul", "BiasAdd"} <= {row.type for row in changed}


def test_a_moved_layer_shows_a_changed_device(diff):
    comparison = diff("base", "moved")
    (layer,) = edited(comparison.layers)
    assert layer.b.endswith("/last")
    assert "device CPU:0 → CPU:1" in describe(layer.changes)
    ops = [row for row in edited(comparison.ops) if row.in_model]
    assert {change.aspect for row in ops for change in row.changes} == {"device"}
    assert {row.status for row in ops} == {"changed"}
    assert [row.b for row in edited(comparison.devices, "added")] == ["CPU:1"]


def test_a_larger_batch_changes_the_input_and_is_not_taken_for_drift(diff):
    comparison = diff("base", "batch")
    inputs = [describe(row.changes) for row in edited(comparison.ops) if row.phase == "input"]
    assert inputs == ["output 8×10 → 32×10"]
    assert not edited(comparison.ops, "added")
    assert "drift" not in {row.time.verdict for row in comparison.ops}


def test_another_activation_is_a_changed_type(diff):
    changes = {describe(row.changes) for row in edited(diff("base", "tanh").ops) if row.in_model}
    assert changes == {"type Relu → Tanh", "type ReluGrad → TanhGrad"}


def test_an_activation_of_many_ops_changes_its_layer_and_adds_none(diff, versions):
    (layer,) = edited(diff("base", "gelu").layers)
    assert (layer.status, layer.b) == ("changed", dense_layers(versions["gelu"])[-1])


def test_a_layers_row_has_its_two_passes(diff, versions):
    for row in diff("base", "wide").layers:
        for phase in ("forward", "backward"):
            ops = [op for op in versions["wide"].ops if (op.layer, op.phase) == (row.b, phase)]
            total = sum(op.timing.self_us for op in ops if op.timing)
            assert getattr(row, phase).b_us == pytest.approx(total / STEPS, abs=0.01)


def test_layers_are_found_inside_a_new_block(diff, versions):
    comparison = diff("base", "nested")
    expected = zip(dense_layers(versions["base"]), dense_layers(versions["nested"]), strict=True)
    assert {(row.a, row.b) for row in comparison.layers} == set(expected)
    assert not [row for row in edited(comparison.ops) if row.in_model]
    assert len(edited(comparison.blocks, "added")) == 1


def test_a_layer_in_one_branch_does_not_mix_up_equal_branches(diff, versions):
    comparison = diff("towers", "taller_tower")
    (layer,) = edited(comparison.layers)
    left = sorted(dense_layers(versions["taller_tower"]), key=lambda name: (len(name), name))[:3]
    assert layer.status == "added" and layer.b in left
    assert {row.status for row in comparison.ops if row.in_model} == {"same", "added"}


def test_layers_that_changed_places_have_changed_inputs(diff):
    comparison = diff("norm_first", "relu_first")
    assert {row.status for row in comparison.layers} == {"changed"}
    for row in comparison.layers:
        assert "input" in {change.aspect for change in row.changes}


def test_a_profile_compares_with_a_graph_by_timed_op(diff, versions):
    comparison = diff("base", "base_profile")
    assert (comparison.level, comparison.time_level) == ("timed_ops", "timed_ops")
    assert codes(comparison) == ["no_graph"]
    assert len(comparison.ops) == sum(bool(op.timing) for op in versions["base"].ops)
    ops = versions["base"].ops_by_name
    assert all(row.a in (row.b, ops[row.b].fused_into) for row in comparison.ops)
    assert {row.status for row in comparison.ops} == {"same"}
    # Only the graph knows the layers of optimizer ops, so neither side counts them.
    assert [row.time.delta_us for row in comparison.layers] == [0, 0, 0]


@pytest.mark.parametrize("run", ["base", "backbone", "relu_layers"])
def test_a_step_against_its_own_profile_shows_no_change(diff, run):
    comparison = diff(run, f"{run}_profile")
    rows = [row for name in TABLES for row in comparison.table(name)]
    assert rows and not [row for row in rows if row.has_changed or row.time.delta_us]


def test_an_old_export_against_its_own_logdir_shows_no_change():
    """The export has each fusion's time on the op that lends it its name."""
    stored = Path(__file__).parents[1] / "compatibility" / "version_1"
    comparison = compare(stored / "export.json", stored / "logdir")
    assert any(op.ran_as and op.kind != "matmul" for op in load(stored / "export.json").ops)
    rows = [row for name in TABLES for row in comparison.table(name)]
    assert not [row for row in rows if row.has_changed or row.time.delta_us]
    assert all((row.time.a_us is None) == (row.time.b_us is None) for row in comparison.ops)


def test_two_profiles_show_an_inserted_layer_and_say_what_is_in_doubt(diff):
    comparison = diff("base_profile", "middle_profile")
    assert [row.status for row in edited(comparison.layers)] == ["added"]
    assert "paired_by_order" in codes(comparison)


def test_an_eager_step_compares_with_a_graph_by_layer(diff):
    comparison = diff("base", "eager")
    assert (comparison.level, comparison.ops) == ("layers", [])
    assert "eager_and_graph" in codes(comparison)
    assert sorted(row.status for row in comparison.layers) == ["changed", "changed", "same"]
    assert all(row.time.a_us and row.time.b_us for row in comparison.layers)


def test_an_eager_profile_compares_by_op_type(diff):
    comparison = diff("base", "eager_profile")
    assert comparison.level == "op_types"
    assert comparison.ops == comparison.layers == comparison.phases == []
    assert any(row.a == row.b and row.time.delta_us is not None for row in comparison.op_types)


def test_times_of_xla_compare_by_layer(diff):
    comparison = diff("base", "xla")
    if "xla_and_graph" not in codes(comparison):
        pytest.skip("this TensorFlow times no XLA op on a CPU")
    assert (comparison.level, comparison.time_level) == ("ops", "layers")
    assert {row.time.delta_us for row in comparison.ops} == {None}
    assert [row.status for row in comparison.layers] == ["same"] * 3
    assert all(row.time.verdict for row in comparison.layers)


@pytest.fixture
def xla_program(compare_logs, versions):
    """The graph that a profile alone has, from what XLA compiled."""
    if not versions["xla"].execution.compiler:
        pytest.skip("this TensorFlow times no XLA op on a CPU")
    return load(next((compare_logs / "xla").rglob("*.xplane.pb")))


def test_what_xla_left_out_of_its_program_was_not_removed_from_the_model(versions, xla_program):
    comparison = compare(versions["xla"], xla_program)
    assert (comparison.level, comparison.causes) == ("layers", [])
    assert [row.status for row in comparison.layers] == ["same"] * 3


def test_xla_may_order_the_ops_of_one_model_in_any_way(xla_program):
    ops, places = list(xla_program.ops), defaultdict(list)
    for place, op in enumerate(ops):
        if op.phase != "forward":
            places[op.type, op.phase, op.layer].append(place)
    for alike in places.values():
        for place, other in zip(alike, reversed(alike), strict=True):
            ops[place] = xla_program.ops[other]
    comparison = compare(xla_program, replace(xla_program, ops=ops))
    assert comparison.level == "ops" and not edited(comparison.ops)


def test_xla_may_run_parallel_branches_in_any_order(tf, tmp_path):
    layers = tf.keras.layers
    for run, order in (("a", 1), ("b", -1)):
        x = tf.keras.Input((training.FEATURES,))
        branches = [layers.Dense(width, activation="tanh") for width in (3, 4, 6)]
        joined = layers.Concatenate()([layer(x) for layer in branches[::order]])
        model = tf.keras.Model(x, layers.Dense(training.CLASSES)(joined))
        training.fit(training.compiled(tf, model, jit_compile=True), tmp_path / run)
    a, b = (load(next((tmp_path / run).rglob("*.xplane.pb"))) for run in "ab")
    partners = {row.a: row.b for row in compare(a, b).layers}
    one, other = (sorted(dense_layers(side), key=natural_key) for side in (a, b))
    assert len(one) == 4 and [partners[layer] for layer in one] == other


def test_a_side_without_timing_has_no_difference_in_time(diff):
    comparison = diff("base", "tanh")
    assert comparison.time_level is None and codes(comparison) == ["no_timing"]
    times = [comparison.op_time, *(row.time for row in comparison.layers)]
    assert all(t.a_us and (t.b_us, t.delta_us, t.verdict) == (None, None, None) for t in times)


def test_a_snapshot_without_ops_is_refused(versions):
    with pytest.raises(LogError, match=r"B .* holds no ops"):
        compare(versions["base"], Snapshot("run", "layers", []))
