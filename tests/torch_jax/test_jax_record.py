"""`record` in JAX loops, with every promise of docs/capture.md."""

import base64
import contextlib
import functools
import sys
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tb_opgraph
from tb_opgraph.capture.jax import private
from tests.support import jax_steps
from tests.support.jax_steps import BATCH, Trainer

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def trainer():
    return Trainer(jax_steps.recurrent)


def train(trainer, logdir, count=14, **options):
    for batch in tb_opgraph.record([trainer.batch] * count, logdir, **options):
        trainer.step(batch)
    return tb_opgraph.load(logdir)


def product_runs(snapshot):
    """How often the entry layer's product ran in each step."""
    (row,) = (
        row
        for row, op in enumerate(snapshot.ops)
        if (op.kind, op.phase, op.layer) == ("matmul", "forward", "entry")
    )
    timeline = snapshot.timeline
    kernel = snapshot.ops[row].timing.kernels[0].name
    is_own = np.array([label.kernel == kernel for label in timeline.trace.labels])
    return np.bincount(timeline.trace.step[is_own[timeline.trace.label]]).tolist()


def logged_bytes(logdir):
    return b"".join(path.read_bytes() for path in logdir.rglob("*") if path.is_file())


def test_a_loop_is_logged_without_tensorflow(trainer, tmp_path):
    snapshot = train(trainer, tmp_path, count=24)
    assert "tensorflow" not in sys.modules
    assert (snapshot.framework, snapshot.examples_per_step) == ("jax", BATCH)
    assert product_runs(snapshot) == [1] * 10
    assert len(snapshot.unprofiled_steps_us) == 12
    timed = {(op.layer, op.phase) for op in snapshot.ops if op.timing}
    assert timed >= {
        (layer, phase) for layer in ("entry", "cell") for phase in ("forward", "backward")
    }


@pytest.fixture(scope="module")
def lagging():
    """A step that returns long before its program has run."""
    loss, params, batch = jax_steps.recurrent()

    @jax.jit
    def step(params):
        x = jax.lax.fori_loop(
            0,
            4,
            lambda _, x: jnp.sin(x @ x),
            jnp.full((400, 400), batch.sum()) * params["cell"]["b"][0],
        )
        gradients = jax.grad(loss)(params, batch + x.sum())
        return jax.tree.map(lambda w, g: w - 0.1 * g, params, gradients)

    return step, params


def test_steps_are_whole_though_the_host_runs_ahead(lagging, tmp_path):
    step, params = lagging
    for _ in tb_opgraph.record(range(12), tmp_path):
        params = step(params)
    snapshot = tb_opgraph.load(tmp_path)
    assert product_runs(snapshot) == [1] * 10
    assert [each.name for each in snapshot.steps] == [f"step {n}" for n in range(2, 12)]


@pytest.mark.parametrize(("fails_first", "steps"), [(True, 5), (False, 6)])
def test_an_exception_keeps_the_steps_that_ran_whole(lagging, tmp_path, fails_first, steps):
    step, params = lagging
    with pytest.raises(KeyError):
        for number in tb_opgraph.record(range(12), tmp_path):
            if number < 7 or not fails_first:
                params = step(params)
            if number == 7:
                raise KeyError
    assert product_runs(tb_opgraph.load(tmp_path)) == [1] * steps
    assert not private.is_user_profiling()


def test_training_ends_with_the_same_bits(tmp_path):
    loss, start, batch = jax_steps.without_scopes()

    @functools.partial(jax.jit, donate_argnums=0)
    def step(params, key):
        key, noise = jax.random.split(key)
        gradients = jax.grad(loss)(params, batch + jax.random.normal(noise, batch.shape))
        return jax.tree.map(lambda w, g: w - 0.1 * g, params, gradients), key

    def weights(numbers):
        params, key = jax.tree.map(jnp.copy, start), jax.random.key(0)
        for _ in numbers:
            params, key = step(params, key)
        return [np.asarray(each).tobytes() for each in jax.tree.leaves(params)]

    assert weights(range(25)) == weights(tb_opgraph.record(range(25), tmp_path))


@pytest.mark.parametrize("options", [{"steps": 0}, {"count": 1}])
def test_without_timing_the_program_is_still_logged(trainer, tmp_path, options):
    timed = train(trainer, tmp_path / "timed")
    trainer.step(trainer.batch[:5])  # The newest program is not the loop's.
    snapshot = train(trainer, tmp_path / "graph", **options)

    def figures(snapshot):
        flops = sum(op.step_flops or 0 for op in snapshot.ops)
        return (
            flops,
            [(v.name, v.parameters) for v in snapshot.variables],
            snapshot.memory[0].peak_bytes,
        )

    assert figures(snapshot) == figures(timed)
    assert (snapshot.profiled_steps, snapshot.findings[0].code) == (0, "no_timing")


@pytest.mark.parametrize("steps", [0, 3])
def test_no_captured_array_is_logged_and_sources_can_be_left_out(tmp_path, steps):
    secret = np.arange(1, 33, dtype="f") / 7
    loss, params, batch = jax_steps.without_scopes()
    step = jax.jit(
        jax.grad(lambda params: loss(params, jnp.sin(params["first"]["b"] + batch) * secret))
    )
    for _ in tb_opgraph.record(range(6), tmp_path, steps=steps, sources=False):
        gradients = step(params)
    del gradients
    logged = logged_bytes(tmp_path)
    encoded = logged.partition(b'"program":"')[2].partition(b'"')[0]
    for data in (logged, base64.b64decode(encoded)):
        assert b"dot_general" in data
        assert secret[:4].tobytes() not in data and batch[0, :4].tobytes() not in data
        assert b"jax_steps.py" not in data
    assert not any(op.source for op in tb_opgraph.load(tmp_path).ops)


def test_the_users_profiler_goes_first(trainer, tmp_path):
    with pytest.warns(RuntimeWarning, match="another profiler"), contextlib.ExitStack() as users:
        for number in tb_opgraph.record(range(20), tmp_path / "ours"):
            if number == 4:
                users.enter_context(jax.profiler.trace(str(tmp_path / "users")))
            value = trainer.step()
            if number == 6:
                value.block_until_ready()
                users.close()
    assert product_runs(tb_opgraph.load(tmp_path / "ours")) == [1] * 10
    assert product_runs(tb_opgraph.load(tmp_path / "users")) == [1] * 3


def test_a_function_that_was_compiled_ahead_of_time(tmp_path):
    loss, params, batch = jax_steps.recurrent()
    gradients = jax.jit(jax.grad(loss)).lower(params, batch).compile()
    kept = [gradients(params, batch) for _ in tb_opgraph.record(range(5), tmp_path)]
    assert product_runs(tb_opgraph.load(tmp_path)) == [1] * (len(kept) - 2)


def test_a_loop_over_epochs_logs_once(trainer, tmp_path):
    for _ in range(3):
        train(trainer, tmp_path, count=6, steps=2)
    assert len(list(tmp_path.glob("events.*"))) == 1


def test_a_loader_that_blocks_is_input_and_named_as_the_cause(trainer, tmp_path):
    def batches():
        for _ in range(6):
            time.sleep(0.2)
            yield trainer.batch

    for batch in tb_opgraph.record(batches(), tmp_path, steps=4):
        trainer.step(batch)
    assert tb_opgraph.load(tmp_path).findings[0].code == "input_bound"


def test_each_compilation_has_its_own_shapes(tmp_path):
    loss, params, batch = jax_steps.without_scopes()
    gradients = jax.jit(jax.grad(loss))
    for size in tb_opgraph.record([8, 8, 8, 4], tmp_path):
        kept = gradients(params, batch[:size])
    del kept
    snapshot = tb_opgraph.load(tmp_path)
    forward = sum(op.step_flops or 0 for op in snapshot.ops if op.phase == "forward")
    assert forward == 3 * 2 * 32 * 32 * (8 + 4) // 2
    assert "shapes_varied" in {finding.code for finding in snapshot.findings}
    assert len(snapshot.variables) == 6


def test_a_loop_that_pytorch_feeds_is_jax(trainer, tmp_path):
    import torch

    data = torch.utils.data.TensorDataset(torch.from_numpy(np.tile(trainer.batch, (5, 1, 1))))
    for (batch,) in tb_opgraph.record(torch.utils.data.DataLoader(data, BATCH), tmp_path):
        trainer.step((batch * 2).numpy())
    snapshot = tb_opgraph.load(tmp_path)
    assert (snapshot.framework, snapshot.profiled_steps) == ("jax", 3)


def test_a_change_in_jax_is_one_warning(trainer, tmp_path, monkeypatch):
    monkeypatch.delattr(private.profiler._profiler, "ProfilerSession")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        snapshot = train(trainer, tmp_path)
    assert ["could not start the profiler" in str(each.message) for each in caught] == [True]
    assert snapshot.ops and not snapshot.steps
