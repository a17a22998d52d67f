"""Layers, weights, the batch and memory of real JAX models, beside what the models say."""

import os
import subprocess
import sys
import textwrap

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx

import tb_opgraph
from tb_opgraph.tables.derived import layers_of
from tests.support.jax_steps import profile

pytestmark = pytest.mark.filterwarnings("error:tb-opgraph")
X = np.ones((6, 8), "f")


def capture(logdir, step, batch=X):
    for each in tb_opgraph.record([batch] * 4, logdir, steps=1):
        step(each)
    return tb_opgraph.load(logdir)


def own_parameters(snapshot):
    layers = layers_of(snapshot).items()
    return {name: layer.own_parameters for name, layer in layers if layer.own_parameters}


def flops(snapshot, phase):
    layers = layers_of(snapshot).items()
    found = {
        name: each.own_phases[phase].flops for name, each in layers if phase in each.own_phases
    }
    return {name: count for name, count in found.items() if count}


class Block(nnx.Module):
    def __init__(self, rngs):
        self.norm = nnx.LayerNorm(8, rngs=rngs)
        self.up, self.down = nnx.Linear(8, 16, rngs=rngs), nnx.Linear(16, 8, rngs=rngs)

    def __call__(self, x):
        hidden = jnp.sin(self.up(self.norm(x)))
        return x + self.down(hidden)


class Net(nnx.Module):
    def __init__(self, is_scanned):
        rngs = nnx.Rngs(0)
        self.is_scanned = is_scanned
        self.entry, self.drop = nnx.BatchNorm(8, rngs=rngs), nnx.Dropout(0.1, rngs=nnx.Rngs(1))
        self.head = nnx.Linear(8, 2, rngs=rngs)
        if is_scanned:
            self.blocks = nnx.vmap(lambda key: Block(nnx.Rngs(key)))(jax.random.split(rngs(), 3))
        else:
            self.blocks = nnx.List([Block(rngs), Block(rngs)])

    def __call__(self, x):
        x = self.drop(self.entry(x))
        if self.is_scanned:
            return self.head(
                nnx.scan(lambda x, block: block(x), out_axes=nnx.Carry)(x, self.blocks)
            )
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def update(model, optimizer, x):
    optimizer.update(model, nnx.grad(lambda model: jnp.cos(model(x)).mean())(model))


def nnx_training(is_scanned=False):
    model = Net(is_scanned)
    return model, nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param)


def parameters_by_module(model):
    counts = {}
    for path, weight in nnx.to_flat_state(nnx.state(model, nnx.Param)):
        layer = "/".join(map(str, path[:-1]))
        counts[layer] = counts.get(layer, 0) + weight.size
    return counts


@pytest.mark.parametrize("is_scanned", [False, True])
def test_the_layers_of_nnx_are_its_modules(tmp_path, is_scanned):
    (model, optimizer), step = nnx_training(is_scanned), nnx.jit(update)
    snapshot = capture(tmp_path, lambda x: step(model, optimizer, x))
    assert own_parameters(snapshot) == parameters_by_module(model)
    blocks, turns = (["blocks"], 3) if is_scanned else (["blocks/0", "blocks/1"], 1)
    products = {
        f"{block}/{name}": turns * 2 * 6 * 8 * 16 for block in blocks for name in ("up", "down")
    }
    assert flops(snapshot, "forward") == {**products, "head": 2 * 6 * 8 * 2}
    assert flops(snapshot, "backward") == {k: 2 * n for k, n in flops(snapshot, "forward").items()}
    assert {op.layer for op in snapshot.ops if op.type == "sin"} - {None} == set(blocks)
    assert {op.layer for op in snapshot.ops if op.type == "rsqrt"} == {
        "entry", *(f"{block}/norm" for block in blocks)
    }  # fmt: skip
    assert {note.path: note.type for note in snapshot.layer_notes}[f"{blocks[0]}/up"] == "Linear"
    (memory,) = snapshot.memory
    assert memory.layers["head"].at_peak_bytes["optimizer"] == 2 * 4 * 18
    assert memory.optimizer_bytes == 4 + 2 * 4 * sum(parameters_by_module(model).values())


def test_a_plain_profile_of_nnx_has_the_layers_that_its_arguments_name(tmp_path):
    model, optimizer = nnx_training()
    step, (structure, state) = nnx.jit(update), nnx.split((model, optimizer))

    @jax.jit
    def pure(state, x):
        update(*(both := nnx.merge(structure, state)), x)
        return nnx.state(both)

    profile(lambda: pure(state, X), tmp_path / "named")
    assert own_parameters(tb_opgraph.load(tmp_path / "named")) == parameters_by_module(model)
    # This step returns nothing, so the profile waits for the new weights.
    profile(lambda: (step(model, optimizer, X), nnx.state(model)), tmp_path / "bare")
    bare = tb_opgraph.load(tmp_path / "bare")
    assert layers_of(bare).keys() == {""}
    assert [each.fix for each in bare.findings if each.code == "no_layers" and "record" in each.fix]


def test_two_nnx_models_go_by_their_arguments(tmp_path):
    student, teacher = Block(nnx.Rngs(0)), Block(nnx.Rngs(1))
    optimizer = nnx.Optimizer(student, optax.sgd(0.1), wrt=nnx.Param)

    @nnx.jit
    def distil(student, teacher, optimizer, x):
        optimizer.update(student, nnx.grad(lambda m: (m(x) * teacher(x)).mean())(student))

    snapshot = capture(tmp_path, lambda x: distil(student, teacher, optimizer, x))
    sizes = parameters_by_module(student).items()
    assert own_parameters(snapshot) == {
        f"{m}/{k}": n for m in ("student", "teacher") for k, n in sizes
    }
    assert {v.layer.partition("/")[0] for v in snapshot.variables if v.status == "updated"} == {
        "student"
    }


def test_the_layers_of_equinox_are_its_fields(tmp_path):
    model = equinox.nn.MLP(8, 2, 16, 1, key=jax.random.key(0))

    @equinox.filter_jit
    def descend(model, x):
        gradients = equinox.filter_grad(lambda model: jnp.cos(jax.vmap(model)(x)).mean())(model)
        return equinox.apply_updates(model, jax.tree.map(lambda each: -0.1 * each, gradients))

    snapshot = capture(tmp_path, lambda x: descend(model, x))
    assert own_parameters(snapshot) == {"layers/0": 9 * 16, "layers/1": 17 * 2}
    assert flops(snapshot, "forward") == {"layers/0": 2 * 6 * 8 * 16, "layers/1": 2 * 6 * 16 * 2}


def descending(loss, params, *frozen):
    @jax.jit
    def step(params, frozen, x):
        return jax.tree.map(lambda w, g: w - 0.1 * g, params, jax.grad(loss)(params, x, *frozen))

    return lambda x: step(params, frozen, x)


@pytest.mark.filterwarnings("ignore:SelfAttention")
def test_linens_scanned_blocks_keep_their_parameters_and_methods_are_no_layers(tmp_path):
    class Layer(linen.Module):
        @linen.compact
        def __call__(self, x, _):
            x = linen.SelfAttention(1, use_bias=False, name="attention")(x)
            return jnp.sin(linen.Dense(8, name="dense")(x)), None

    class Stack(linen.Module):
        @linen.compact
        def __call__(self, x):
            embed = linen.Embed(5, 8, name="embed")
            blocks = linen.scan(Layer, {"params": 0}, split_rngs={"params": True}, length=3)
            return embed.attend(blocks(name="blocks")(embed(x), None)[0])

    tokens = np.ones((6, 4), "i")
    params = jax.jit(Stack().init)(jax.random.key(0), tokens)
    step = descending(lambda params, x: jnp.cos(Stack().apply(params, x)).mean(), params)
    snapshot = capture(tmp_path, step, tokens)
    assert own_parameters(snapshot) == {
        "Stack/embed": 40,
        "Stack/blocks/dense": 3 * 72,
        **{f"Stack/blocks/attention/{name}": 3 * 64 for name in ("query", "key", "value", "out")},
    }
    assert flops(snapshot, "forward").keys() == {
        *own_parameters(snapshot),
        "Stack/blocks/attention",
    }
    assert snapshot.memory[0].layers["Stack/blocks"].held_for_backward_bytes > 0


def test_a_batch_norms_statistics_are_neither_parameters_nor_the_batch(tmp_path):
    model = linen.Sequential([linen.Dense(4), linen.BatchNorm(use_running_average=False)])
    variables = model.init(jax.random.key(0), X)

    def loss(params, statistics, x):
        y, new = model.apply({"params": params, "batch_stats": statistics}, x, mutable=True)
        return jnp.cos(y).mean(), new["batch_stats"]

    step = jax.jit(jax.grad(loss, has_aux=True))
    profile(lambda: step(variables["params"], variables["batch_stats"], X), tmp_path)
    snapshot = tb_opgraph.load(tmp_path)
    assert (layers_of(snapshot)[""].parameters, snapshot.examples_per_step) == (9 * 4 + 2 * 4, 6)
    assert snapshot.memory[0].weights_bytes == sum(x.nbytes for x in jax.tree.leaves(variables))


def weights(**shapes):
    return {name: {"w": jnp.full(shape, 0.1)} for name, shape in shapes.items()}


def adapted(params, x, base):
    merged = base["entry"]["w"] + params["down"]["w"] @ params["up"]["w"]
    return jnp.cos(x @ merged).mean()


def on_backbone(params, x, base):
    return jnp.cos(jnp.tanh(x @ base["entry"]["w"]) @ params["down"]["w"]).mean()


def transposed_base(params, x, base):
    return jnp.cos(
        jnp.tanh(x @ params["down"]["w"] @ params["up"]["w"]) @ base["entry"]["w"].T
    ).mean()


@pytest.mark.parametrize(
    ("loss", "batch"), [(adapted, 6), (on_backbone, 6), (on_backbone, 8), (transposed_base, 6)]
)
def test_frozen_weights_in_an_argument_of_their_own_are_weights(tmp_path, loss, batch):
    step = descending(loss, weights(down=(8, 2), up=(2, 8)), weights(entry=(8, 8)))
    profile(lambda: step(np.ones((batch, 8), "f")), tmp_path)
    snapshot = tb_opgraph.load(tmp_path)
    assert (own_parameters(snapshot)["entry"], snapshot.examples_per_step) == (64, batch)
    assert [op.name for op in snapshot.ops if op.phase == "input"] == ["x"]
    assert flops(snapshot, "forward")["entry"] == 2 * batch * 64
    assert snapshot.memory[0].layers["entry"].at_peak_bytes["weights"] == 4 * 64


def test_weights_that_the_step_closes_over_are_in_its_memory_and_are_named(tmp_path):
    frozen = jax.random.normal(jax.random.key(0), (8, 4096))

    def loss(params, x):
        return (jnp.tanh(x @ params["entry"]["w"]) @ frozen).max()

    snapshot = capture(tmp_path, descending(loss, weights(entry=(8, 8))), np.ones((1, 8), "f"))
    assert "closed_over_arrays" in {each.code for each in snapshot.findings}
    assert snapshot.memory[0].peak_bytes > frozen.nbytes


def test_targets_that_are_multiplied_are_no_weights(tmp_path):
    def loss(params, x, targets):
        return jax.nn.logsumexp(x @ params["entry"]["w"] @ targets.T, 1).mean()

    snapshot = capture(tmp_path, descending(loss, weights(entry=(8, 4)), jnp.ones((6, 4))))
    assert own_parameters(snapshot) == {"entry": 32}


def recurrent(params, x):
    def turn(state, x):
        return jnp.tanh((x + state) @ params["cell"]["w"]), None

    return jax.lax.scan(turn, jnp.zeros(x.shape[1:]), x)[0].mean()


def test_a_scan_over_the_first_axis_is_over_time_or_over_batches(tmp_path):
    params, x = weights(cell=(8, 8)), np.ones((7, 4, 8), "f")

    @jax.jit
    def accumulating(params, x):
        gradient = jax.grad(lambda params, x: jnp.cos(x @ params["cell"]["w"]).mean())
        each = jax.lax.map(lambda x: gradient(params, x), x)
        return jax.tree.map(lambda w, g: w - g.mean(0), params, each)

    for name, step, examples, at_once in (
        ("time first", descending(recurrent, params), 4, 4),
        ("batch first", descending(lambda p, x: recurrent(p, x.swapaxes(0, 1)), params), 7, 7),
        ("stack", lambda x: accumulating(params, x), 28, 4),
    ):
        snapshot = capture(tmp_path / name, step, x)
        assert (snapshot.examples_per_step, snapshot.memory[0].batch) == (examples, at_once), name


def contrastive(params, x):
    z = x @ params["entry"]["w"]
    return jax.nn.logsumexp(z @ z.T, 1).mean()


@pytest.mark.parametrize(
    "loss", [contrastive, lambda params, x: jnp.cos(jnp.sin(x @ params["entry"]["w"])).mean()]
)
def test_the_batch_that_fits_has_that_plan(tmp_path, loss):
    step = descending(loss, weights(entry=(32, 48)))
    small, large = (
        capture(tmp_path / str(batch), step, np.ones((batch, 32), "f")).memory[0]
        for batch in (100, 600)
    )
    assert small.largest_batch(large.peak_bytes) == pytest.approx(600, rel=0.1)


ON_FOUR_DEVICES = """
    import sys, jax, numpy, tb_opgraph
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    def step(params, x):
        return params - jax.grad(lambda w: jax.numpy.cos(x @ w).mean())(params)

    params, x = numpy.ones((8, 16), "f"), numpy.ones((24, 8), "f")
    by_rows = NamedSharding(Mesh(numpy.array(jax.devices()), "d"), PartitionSpec("d"))
    for name, function, params, x in (
        ("mapped", jax.pmap(step), numpy.stack([params] * 4), x.reshape(4, 6, 8)),
        ("sharded", jax.jit(step), *jax.device_put((params, x), by_rows)),
    ):
        for x in tb_opgraph.record([x] * 4, f"{sys.argv[1]}/{name}", steps=1):
            params = function(params, x)
"""


def test_several_devices_have_all_parameters_and_examples_and_each_holds_its_part(tmp_path):
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    command = [sys.executable, "-c", textwrap.dedent(ON_FOUR_DEVICES), tmp_path]
    subprocess.run(command, env=environment, check=True)
    for name, held in (("mapped", 8 * 16), ("sharded", 2 * 16)):
        snapshot = tb_opgraph.load(tmp_path / name)
        assert (layers_of(snapshot)[""].parameters, snapshot.examples_per_step) == (8 * 16, 24)
        assert (snapshot.memory[0].weights_bytes, snapshot.memory[0].batch) == (4 * held, 6)
