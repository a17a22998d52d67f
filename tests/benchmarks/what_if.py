"""What `what_if` predicts for a step without one of its layers, beside a wall clock.

    python -m tests.benchmarks.what_if

It runs the cases of the frameworks that are installed, and needs an idle machine.
"""

import contextlib
import importlib.util
import io
import statistics
import tempfile

import tb_opgraph
from tests.benchmarks.measuring import heading, row, timed

ROWS, WIDTH = 512, 512
# How many matmuls each layer has.
DEPTHS = {"deep": 6, "shallow": 2}


def tensorflow_step(left_out, is_parallel):
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    depths = {name: depth for name, depth in DEPTHS.items() if name != left_out}
    weights = {name: [tf.Variable(tf.eye(WIDTH)) for _ in range(n)] for name, n in depths.items()}
    flat, batch = tf.nest.flatten(weights), tf.Variable(tf.ones((ROWS, WIDTH)))

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            x, loss = batch, 0.0
            for name, own in weights.items():
                x = batch if is_parallel else x
                with tf.name_scope(name):
                    for weight in own:
                        x = tf.tanh(x @ weight)
                loss += tf.reduce_mean(x)
        for weight, gradient in zip(
            [batch, *flat], tape.gradient(loss, [batch, *flat]), strict=True
        ):
            weight.assign_sub(1e-3 * gradient)

    return step


def pytorch_step(left_out):
    import torch

    def layer(depth):
        return torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(depth)))

    model = torch.nn.Sequential()
    for name, depth in DEPTHS.items():
        if name != left_out:
            model.add_module(name, layer(depth))
    optimizer = torch.optim.Adam(model.parameters())
    batch = torch.ones(ROWS, WIDTH, requires_grad=True)

    def step():
        optimizer.zero_grad()
        model(batch).mean().backward()
        optimizer.step()

    return step


def jax_step(left_out):
    import jax

    eye, batch = jax.numpy.eye(WIDTH), jax.numpy.ones((ROWS, WIDTH))
    state = [{name: [eye] * depth for name, depth in DEPTHS.items() if name != left_out}, batch]

    def loss(state):
        weights, x = state
        for name, own in weights.items():
            with jax.named_scope(name):
                for weight in own:
                    x = jax.numpy.tanh(x @ weight)
        return x.mean()

    update = jax.jit(lambda s: jax.tree.map(lambda w, g: w - 1e-3 * g, s, jax.grad(loss)(s)))

    def step():
        state[:] = jax.block_until_ready(update(state))

    return step


CASES = {
    "TensorFlow, in a row": ("tensorflow", lambda left_out: tensorflow_step(left_out, False)),
    "TensorFlow, side by side": ("tensorflow", lambda left_out: tensorflow_step(left_out, True)),
    "PyTorch": ("torch", pytorch_step),
    "JAX": ("jax", jax_step),
}


def clocked_ms(*steps):
    """In turns, since a machine's speed drifts."""
    turns = [[timed(step) for step in steps] for _ in range(60)][10:]
    return [statistics.median(column) * 1000 for column in zip(*turns, strict=True)]


def captured(step):
    with tempfile.TemporaryDirectory() as logdir, contextlib.redirect_stdout(io.StringIO()):
        for _ in tb_opgraph.record(range(30), logdir):
            step()
        return tb_opgraph.load(logdir)


def main():
    heading("Step", "Without the layer", "Predicted share of the step", "By the clock")
    for title, (package, make) in CASES.items():
        if importlib.util.find_spec(package):
            snapshot = captured(make(None))
            for name in DEPTHS:
                answer = tb_opgraph.what_if(snapshot, layers={name: 0})
                before, after = clocked_ms(make(None), make(name))
                row(
                    title,
                    name,
                    f"{answer.predicted_us / answer.step_us:.2f}",
                    f"{after / before:.2f}",
                )


if __name__ == "__main__":
    main()
