"""Small training steps in plain JAX. Each function returns a loss, its weights and a batch."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import optax

BATCH = 24


def _weights(**shapes):
    random = np.random.default_rng(0)
    return {
        layer: {"w": jnp.asarray(random.normal(0, 0.1, shape), "f"), "b": jnp.zeros(shape[-1])}
        for layer, shape in shapes.items()
    }


def _batch(*shape):
    return np.random.default_rng(1).normal(size=(BATCH, *shape)).astype("f")


def dense(params, name, x):
    with jax.named_scope(name):
        return x @ params[name]["w"] + params[name]["b"]


def without_scopes():
    def loss(params, x):
        for name in ("first", "second", "third"):
            x = jnp.tanh(x @ params[name]["w"] + params[name]["b"])
        return jnp.mean(x**2)

    return loss, _weights(first=(32, 32), second=(32, 32), third=(32, 32)), _batch(32)


def convolutions():
    def loss(params, x):
        for name, stride, padding in (("valid", 1, "VALID"), ("strided", 2, "SAME")):
            with jax.named_scope(name):
                axes = ("NHWC", "HWIO", "NHWC")
                x = jax.lax.conv_general_dilated(
                    x, params[name]["w"], (stride, stride), padding, dimension_numbers=axes
                )
                x = jax.nn.relu(x + params[name]["b"])
        return jnp.mean(dense(params, "scalar", x.mean((1, 2))) ** 2)

    params = _weights(entry=(3, 4), valid=(3, 3, 4, 8), strided=(3, 3, 8, 16), scalar=(16, 1))
    return lambda params, x: loss(params, dense(params, "entry", x)), params, _batch(12, 12, 3)


def attention():
    def loss(params, x):
        with jax.named_scope("block"):
            q, k, v = (dense(params, name, x) for name in ("query", "key", "value"))
            weights = jax.nn.softmax(jnp.einsum("bqd,bkd->bqk", q, k))
            x = jnp.einsum("bqk,bkd->bqd", weights, v)
        return jnp.mean(dense(params, "head", x) ** 2)

    params = _weights(query=(16, 16), key=(16, 16), value=(16, 16), head=(16, 4))
    return loss, params, _batch(16, 16)


def recurrent():
    def loss(params, x):
        def turn(state, x):
            return jnp.tanh(dense(params, "cell", state) + x), None

        x = dense(params, "entry", x).swapaxes(0, 1)
        state, _ = jax.lax.scan(turn, x[0], x)
        return jnp.mean(state**2)

    return loss, _weights(entry=(8, 48), cell=(48, 48)), _batch(7, 8)


def recomputed():
    def loss(params, x):
        block = jax.checkpoint(lambda x: jnp.tanh(dense(params, "block", x)))
        return jnp.mean(dense(params, "head", block(dense(params, "entry", x))) ** 2)

    return loss, _weights(entry=(8, 32), block=(32, 40), head=(40, 4)), _batch(8)


MODELS = (without_scopes, convolutions, attention, recurrent, recomputed)


class Trainer:
    def __init__(self, model, **options):
        loss, self.params, self.batch = model()
        optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-3))
        self.state = optimizer.init(self.params)

        def train_step(params, state, x):
            value, gradients = jax.value_and_grad(loss)(params, x)
            updates, state = optimizer.update(gradients, state, params)
            return optax.apply_updates(params, updates), state, value

        self.function = jax.jit(train_step, **options)

    @property
    def arguments(self):
        return self.params, self.state, self.batch

    def step(self, batch=None):
        batch = self.batch if batch is None else batch
        self.params, self.state, value = self.function(self.params, self.state, batch)
        return value


def profile(step, logdir, steps=3):
    """As a user would, with JAX's own profiler and no wait between the steps."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    jax.block_until_ready(step())
    with jax.profiler.trace(str(logdir), profiler_options=options):
        jax.block_until_ready([step() for _ in range(steps)])


def traced_flops(jaxpr):
    """Of the products in what JAX traced, before XLA saw it. Convolutions are left out."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            inner = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
            total += 2 * inner * equation.outvars[0].aval.size
        if (body := equation.params.get("jaxpr")) is not None:
            total += traced_flops(getattr(body, "jaxpr", body)) * equation.params.get("length", 1)
    return total
