"""What a plain profile of JAX gives, checked against what JAX traced and compiled."""

import inspect
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import tb_opgraph
from tests.support import jax_steps
from tests.support.jax_steps import BATCH, MODELS, Trainer, dense, profile, traced_flops


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    found = {}

    def get(model):
        if model not in found:
            trainer, logdir = Trainer(model), tmp_path_factory.mktemp(model.__name__)
            profile(trainer.step, logdir)
            found[model] = trainer, tb_opgraph.load(logdir)
        return found[model]

    return get


def load(step, logdir):
    profile(step, logdir)
    return tb_opgraph.load(logdir)


def flops_by(snapshot, key):
    flops = Counter()
    for op in snapshot.ops:
        flops[key(op)] += op.step_flops or 0
    return +flops


def codes(snapshot):
    return {finding.code for finding in snapshot.findings}


@pytest.mark.parametrize("model", MODELS)
def test_a_profile_alone_gives_the_graph(profiled, model):
    _, snapshot = profiled(model)
    assert (snapshot.framework, snapshot.profiled_steps) == ("jax", 3)
    assert snapshot.examples_per_step == BATCH
    seen = set()
    for op in snapshot.ops:
        assert {tensor.rpartition(":")[0] for tensor in op.inputs} <= seen
        assert op.name not in seen and op.outputs
        seen.add(op.name)
    assert not [op.name for op in snapshot.ops if op.phase == "other"]


@pytest.mark.parametrize("model", MODELS)
def test_variables_are_the_arguments_that_hold_state(profiled, model):
    trainer, snapshot = profiled(model)
    weights = {
        (f"params/{layer}/{name}", array.size)
        for layer, arrays in trainer.params.items()
        for name, array in arrays.items()
    }
    assert {(v.name, v.parameters) for v in snapshot.variables if v.status == "updated"} == weights
    assert len(snapshot.variables) == len(jax.tree.leaves((trainer.params, trainer.state)))
    for variable in snapshot.variables:
        if variable.name.endswith("/w"):
            assert variable.layer.rpartition("/")[2] == variable.name.split("/")[-2]


@pytest.mark.parametrize("model", MODELS)
def test_each_backward_product_is_paired_within_its_layer(profiled, model):
    _, snapshot = profiled(model)
    products = [op for op in snapshot.ops if op.flops and op.phase == "backward"]
    assert products
    for op in products:
        forward = snapshot.ops_by_name[op.forward_op]
        assert (forward.phase, forward.layer, forward.flops) == ("forward", op.layer, op.flops)


# On a CPU, XLA takes a recomputation out again.
@pytest.mark.parametrize("model", [each for each in MODELS if each is not jax_steps.recomputed])
def test_flops_are_those_that_jax_traced(profiled, model):
    trainer, snapshot = profiled(model)
    traced = traced_flops(trainer.function.trace(*trainer.arguments).jaxpr.jaxpr)
    assert flops_by(snapshot, lambda op: op.type)["dot_general"] == traced


def test_each_gradient_of_a_convolution_has_its_flops(profiled):
    _, snapshot = profiled(jax_steps.convolutions)
    flops = flops_by(snapshot, lambda op: (op.layer, op.phase))
    for layer, forward in (("valid", 10 * 10 * 9 * 4 * 8), ("strided", 5 * 5 * 9 * 8 * 16)):
        assert flops[layer, "forward"] == 2 * BATCH * forward
        assert flops[layer, "backward"] == 4 * BATCH * forward


def test_layers_are_the_scopes_that_the_model_opened(profiled):
    def layers(model):
        return {op.layer for op in profiled(model)[1].ops} - {None}

    assert layers(jax_steps.attention) == {
        "block", "block/query", "block/key", "block/value", "head",
    }  # fmt: skip
    assert layers(jax_steps.recurrent) == {"entry", "cell"}
    assert layers(jax_steps.recomputed) == {"entry", "block", "head"}
    assert layers(jax_steps.without_scopes) == {"first", "second", "third"}


@pytest.mark.parametrize(
    ("model", "donates"), [(jax_steps.convolutions, False), (jax_steps.recurrent, True)]
)
def test_memory_is_what_the_compiler_planned(profiled, tmp_path, model, donates):
    if donates:
        trainer = Trainer(model, donate_argnums=(0, 1))
        snapshot = load(trainer.step, tmp_path)
    else:
        trainer, snapshot = profiled(model)
    plan = trainer.function.lower(*trainer.arguments).compile().memory_analysis()
    results = plan.output_size_in_bytes - plan.alias_size_in_bytes
    (memory,) = snapshot.memory
    assert memory.peak_bytes == plan.argument_size_in_bytes + results + plan.temp_size_in_bytes
    assert memory.weights_bytes == sum(each.nbytes for each in jax.tree.leaves(trainer.params))
    assert memory.optimizer_bytes == sum(each.nbytes for each in jax.tree.leaves(trainer.state))
    assert memory.held_for_backward_bytes > 0


def test_a_source_is_the_line_that_computes_the_op(profiled):
    _, snapshot = profiled(jax_steps.recurrent)
    lines, first = inspect.getsourcelines(dense)
    products = {(op.source.file, op.source.line) for op in snapshot.ops if op.flops}
    assert products == {(jax_steps.__file__, first + len(lines) - 1)}
    assert {op.source.function for op in snapshot.ops if op.phase == "optimizer" and op.source} == {
        "train_step"
    }


@pytest.mark.parametrize("update", ["optax", "compiled", "op by op"])
def test_an_update_outside_the_gradients_program_is_the_optimizer(tmp_path, update):
    loss, params, x = jax_steps.recomputed()
    gradients, adam = jax.jit(jax.grad(loss)), optax.adam(1e-3)
    state = adam.init(params)

    def descend(params, gradients):
        return jax.tree.map(lambda w, g: w - 0.1 * g, params, gradients)

    apply = {
        "optax": jax.jit(lambda params, gradients: adam.update(gradients, state)),
        "compiled": jax.jit(descend),
        "op by op": descend,
    }[update]
    snapshot = load(lambda: apply(params, gradients(params, x)), tmp_path)
    assert snapshot.profiled_steps == 3
    assert {op.phase for op in snapshot.ops if op.name.startswith("jit_")} == {"optimizer"}
    assert sum(variable.status == "updated" for variable in snapshot.variables) == 6


def test_a_branch_that_is_not_taken_has_no_flops_and_a_callback_is_python(tmp_path):
    _, params, x = jax_steps.recomputed()

    @jax.jit
    def step(params, x):
        x = jax.pure_callback(np.abs, jax.ShapeDtypeStruct(x.shape, x.dtype), x)
        x = dense(params, "entry", x)
        taken, other = (lambda: x.sum()), (lambda: dense(params, "block", x).sum())
        return jax.lax.cond(jnp.isfinite(x[0, 0]), taken, other)

    snapshot = load(lambda: step(params, x), tmp_path)
    assert flops_by(snapshot, lambda op: op.layer) == {"entry": 2 * BATCH * 8 * 32}
    assert [op.timing.count for op in snapshot.ops if op.kind == "python"] == [3]
    assert "no_backward_pass" in codes(snapshot)


def test_a_step_without_jit_is_given_no_phases(tmp_path):
    loss, params, x = jax_steps.without_scopes()
    snapshot = load(lambda: jax.grad(loss)(params, x), tmp_path)
    assert {op.phase for op in snapshot.ops if op.timing} == {"other"}
    assert "no_phases" in codes(snapshot)


def test_the_trace_json_alone_gives_times_and_names_the_better_file(tmp_path):
    profile(Trainer(jax_steps.recomputed).step, tmp_path)
    snapshot = tb_opgraph.load(next(tmp_path.rglob("*.trace.json.gz")))
    assert (snapshot.framework, snapshot.profiled_steps) == ("jax", 3)
    assert "no_graph" in codes(snapshot)
    assert not [f.fix for f in snapshot.findings if "tf." in f.fix or "jit_compile" in f.fix]


def test_two_updates_in_one_step_leave_the_models_forward(tmp_path):
    _, params, x = jax_steps.recomputed()

    def score(params, x):
        return jnp.tanh(dense(params, "head", dense(params, "block", x))).mean()

    @jax.jit
    def gan(params, key):
        key, draw = jax.random.split(key)
        noise = jax.random.normal(draw, x.shape)
        fake = dense(params, "entry", noise)
        for loss in (lambda p: score(p, fake), lambda p: -score(p, dense(p, "entry", 2 * noise))):
            params = jax.tree.map(lambda w, g: w - 0.1 * g, params, jax.grad(loss)(params))
        return params, key

    key = jax.random.key(0)
    snapshot = load(lambda: gan(params, key), tmp_path)
    assert {op.layer for op in snapshot.ops} == {None, "entry", "block", "head"}
    assert {op.phase for op in snapshot.ops if op.flops} == {"forward", "backward"}
    assert sum(variable.status == "updated" for variable in snapshot.variables) == 6


def test_two_programs_keep_their_weights_of_one_name_apart(tmp_path):
    x = jnp.ones((BATCH, 8))
    small, large = ({"entry": {"w": jnp.ones((8, n)), "b": jnp.ones(n)}} for n in (4, 16))
    gradients = jax.jit(jax.grad(lambda params, x: jnp.tanh(dense(params, "entry", x)).sum()))
    snapshot = load(lambda: (gradients(small, x), gradients(large, x)), tmp_path)
    assert sorted(variable.parameters for variable in snapshot.variables) == [4, 16, 32, 128]
    assert {op.variable for op in snapshot.ops} == {None, *(v.name for v in snapshot.variables)}
