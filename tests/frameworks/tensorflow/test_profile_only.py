"""A profile alone, against what the same step's graph says."""

import shutil

import pytest

import tb_opgraph
from tb_opgraph.frameworks.tensorflow.op_types import is_heavy
from tb_opgraph.model.optimizer_names import optimizer_in


@pytest.mark.parametrize("kind", ["convolutions", "transformer", "clipping", "v1_optimizer"])
def test_names_alone_place_every_matmul_and_most_of_the_rest(tf, tmp_path, kind):
    from tests.support import steps, truth

    truth.log_step(steps.STEPS[kind], tmp_path / "both")
    shutil.copytree(tmp_path / "both" / "plugins", tmp_path / "alone" / "plugins")
    both, alone = (tb_opgraph.load(tmp_path / name) for name in ("both", "alone"))
    assert {(op.origin, op.evidence) for op in alone.ops} == {("profile", "name")}
    assert "no_graph" in [finding.code for finding in alone.findings]
    pairs = [(op, both.ops_by_name[op.name]) for op in alone.ops if op.name in both.ops_by_name]
    heavy = [(op, right) for op, right in pairs if is_heavy(op.type)]
    assert heavy
    assert [(op.phase, op.layer) for op, _ in heavy] == [(r.phase, r.layer) for _, r in heavy]
    assert sum(op.phase == right.phase for op, right in pairs) >= 0.85 * len(pairs)
    assert all(op.forward_op in (None, right.forward_op) for op, right in pairs)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("RMSprop", {}), ("AdamW", {}), ("SGD", {"name": "sgd_10_1"}), ("Adam", {"name": "fast"})],
)
def test_an_optimizer_is_no_layer_whatever_its_scope_is_called(tf, tmp_path, kind, options):
    from tests.support import training

    model = training.sequential(tf)
    model.compile(getattr(tf.keras.optimizers, kind)(**options), "mse")
    training.fit(model, tmp_path)
    (profile,) = tmp_path.rglob("*.xplane.pb")
    both, alone = tb_opgraph.load(tmp_path), tb_opgraph.load(profile)
    updates = [op for op in both.ops if op.phase == "optimizer" and op.layer and op.timing]
    found = [alone.ops_by_name[op.name] for op in updates if not op.is_plumbing]
    assert found and {(op.phase, op.layer) for op in found} == {("optimizer", None)}


@pytest.mark.parametrize("jit_compile", [False, True])
def test_the_scopes_of_functions_and_loops_neither_hide_nor_add_a_layer(tf, tmp_path, jit_compile):
    from tests.support import training

    layers = tf.keras.layers
    stack = [
        layers.Reshape((1, training.HIDDEN, 1)),
        layers.SeparableConv2D(2, 1),
        layers.Conv2DTranspose(2, 1),
        layers.Reshape((training.HIDDEN, 2)),
        layers.GRU(3),
    ]
    model = training.compiled(tf, training.sequential(tf, *stack), jit_compile=jit_compile)
    training.fit(model, tmp_path)
    (profile,) = tmp_path.rglob("*.xplane.pb")
    both, alone = tb_opgraph.load(tmp_path), tb_opgraph.load(profile)
    assert {op.layer for op in alone.ops} <= {op.layer for op in both.ops}
    assert {f"net/{stack[place].name}" for place in (1, 2, 4)} <= {op.layer for op in alone.ops}


def test_each_optimizer_of_keras_is_known_by_its_scope(tf):
    kinds = [each for each in vars(tf.keras.optimizers).values() if isinstance(each, type)]
    kinds = [kind for kind in kinds if "Optimizer" not in kind.__name__]
    assert len(kinds) > 8
    for kind in kinds:
        assert optimizer_in(f"cond/{kind().name}_1/Sqrt") == kind.__name__


def test_a_validation_step_in_the_same_profile_keeps_its_time_apart(tf, tmp_path):
    from tests.support import steps, truth

    model, x = steps.dense_net(), steps.normal(2, 4)
    train = tf.function(steps.train(truth.Builder(), model, x), autograph=False)

    @tf.function(autograph=False)
    def validate():
        return model(x)

    truth.trace(tmp_path, train)
    validate()
    truth.profile(tmp_path, lambda: (train(), validate(), validate()))
    ops = tb_opgraph.load(tmp_path).ops_by_name
    tanhs = [ops[op.fused_into or name] for name, op in ops.items() if name.endswith("/Tanh")]
    counts = [(op.origin, op.timing.count) for op in tanhs]
    assert counts == [("graph", truth.STEPS), ("profile", 2 * truth.STEPS)]


def test_a_second_round_is_not_taken_for_recomputation(tf, tmp_path):
    """The generator first runs without gradients, and again once the critic's have begun."""
    from tests.support import steps, truth

    facts = truth.log_step(steps.STEPS["two_rounds"], tmp_path)
    (profile,) = tmp_path.rglob("*.xplane.pb")
    phases = {op.name: op.phase for op in tb_opgraph.load(profile).ops if op.kind == "matmul"}
    assert phases == {name: facts.phases[name] for name in phases}
