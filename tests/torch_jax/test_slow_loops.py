"""Planted causes in PyTorch and JAX loops get each framework's own fix."""

import itertools
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn

import tb_opgraph

WAIT_S = 0.15


@pytest.fixture
def one_thread():
    """On a busy machine, threads that wait for each other make any op slow."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def causes(logdir, batches, step):
    for batch in tb_opgraph.record(itertools.islice(batches, 10), logdir, steps=3):
        step(batch)
    findings = tb_opgraph.load(logdir).findings
    return {each.code: each for each in findings if each.saves_us is not None}


def torch_step(model, optimizer=torch.optim.SGD):
    optimizer = optimizer(model.parameters(), lr=1e-3)

    def step(x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    return step


def jax_step(loss=lambda weights, x: jnp.sum(jnp.tanh(x @ weights))):
    state = [jnp.ones((8, 8))]
    update = jax.jit(lambda weights, x: weights - 0.01 * jax.grad(loss)(weights, x))

    def step(x):
        state[0] = update(state[0], x).block_until_ready()

    return step


def test_a_slow_dataset_of_pytorch(tmp_path):
    class Slow(torch.utils.data.IterableDataset):
        def __iter__(self):
            while True:
                time.sleep(WAIT_S / 2)
                yield torch.ones(8)

    loader = torch.utils.data.DataLoader(Slow(), batch_size=2)
    finding = causes(tmp_path, loader, torch_step(nn.Linear(8, 8)))["input_bound"]
    assert "num_workers" in finding.fix
    assert finding.saves_us > 0.8 * WAIT_S * 1e6


class SlowImages(torch.utils.data.Dataset):
    def __len__(self):
        return 60

    def __getitem__(self, index):
        time.sleep(WAIT_S)
        return torch.ones(2, 8)


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize("wrap", [lambda loader: loader, iter], ids=["plain", "hidden"])
def test_workers_that_cannot_keep_up_with_the_step(tmp_path, wrap):
    loader = torch.utils.data.DataLoader(SlowImages(), batch_size=None, num_workers=3)
    step = torch_step(nn.Linear(8, 8))
    for number, batch in enumerate(tb_opgraph.record(wrap(loader), tmp_path, steps=3)):
        time.sleep(0 if number else 3 * WAIT_S)  # As a first step that compiles.
        step(batch)
    snapshot = tb_opgraph.load(tmp_path)
    assert snapshot.step_us > 0.7 * WAIT_S / 3 * 1e6
    assert "input_bound" in [finding.code for finding in snapshot.findings]


@pytest.mark.parametrize("framework", ["pytorch", "jax"])
def test_python_between_the_steps(tmp_path, framework):
    is_jax = framework == "jax"
    step, x = (
        (jax_step(), jnp.ones((2, 8)))
        if is_jax
        else (torch_step(nn.Linear(8, 8)), torch.ones(2, 8))
    )
    found = causes(tmp_path, itertools.repeat(x), lambda x: (step(x), time.sleep(WAIT_S)))
    assert found["host_bound"].saves_us > 0.8 * WAIT_S * 1e6
    assert ("float(loss)" if is_jax else "loss.item()") in found["host_bound"].fix


def test_new_shapes_make_jax_compile_again(tmp_path):
    batches = (np.ones((size, 8), "float32") for size in itertools.count(2))
    assert "jax.jit" in causes(tmp_path, batches, jax_step())["recompiled"].fix


def test_a_host_callback_of_jax(tmp_path):
    def loss(weights, x):
        x = jax.pure_callback(lambda x: time.sleep(WAIT_S) or x, x, x)
        return jnp.sum(x @ weights)

    found = causes(tmp_path, itertools.repeat(jnp.ones((2, 8))), jax_step(loss))
    assert found["python_op"].saves_us > 0.8 * WAIT_S * 1e6


def test_float64_in_pytorch(tmp_path):
    step = torch_step(nn.Linear(1024, 1024).double())
    found = causes(tmp_path, itertools.repeat(torch.ones(512, 1024).double()), step)
    assert "model.float()" in found["float64"].fix


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.usefixtures("one_thread")
def test_a_table_of_pytorch(tmp_path, sparse):
    step = torch_step(nn.Sequential(nn.Embedding(200_000, 64, sparse=sparse), nn.Linear(64, 4)))
    found = causes(tmp_path, itertools.repeat(torch.arange(32)), step)
    assert ("dense_embedding_update" in found) != sparse
