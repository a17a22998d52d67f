"""What real PyTorch and JAX logs say of FLOPs, bytes and recomputation, against sums by hand."""

import jax
import jax.numpy as jnp
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import tb_opgraph

STEPS = 3


def traced(folder, step):
    step()
    with torch.profiler.profile(record_shapes=True) as profiler:
        for number in range(STEPS):
            with torch.profiler.record_function(f"ProfilerStep#{number}"):
                step()
    profiler.export_chrome_trace(str(folder / "host.pt.trace.json"))
    return tb_opgraph.load(folder)


def flops(snapshot, phase):
    return sum(op.step_flops or 0 for op in snapshot.ops if op.phase == phase)


def model_flops(snapshot):
    return sum((op.step_flops or 0) * (1 - op.recomputed_share) for op in snapshot.ops)


@pytest.mark.parametrize("is_causal", [False, True])
def test_fused_attention(tmp_path, is_causal):
    x = torch.randn(2, 3, 32, 8, requires_grad=True)
    attend = functional.scaled_dot_product_attention
    snapshot = traced(tmp_path, lambda: attend(x, x, x, is_causal=is_causal).sum().backward())
    product = 2 * 2 * 3 * 32 * 32 * 8
    assert (flops(snapshot, "forward"), flops(snapshot, "backward")) == (2 * product, 5 * product)
    assert model_flops(snapshot) == pytest.approx(6 * product)
    assert {bool(op.attrs.get("is_causal")) for op in snapshot.ops if op.flops} == {is_causal}


def test_a_fused_lstm_has_the_flops_of_its_cells(tmp_path):
    lstm, x = nn.LSTM(8, 16, 2, batch_first=True), torch.randn(4, 5, 8)
    snapshot = traced(tmp_path, lambda: lstm(x)[0].sum().backward())
    assert flops(snapshot, "forward") == 2 * 4 * 5 * 4 * 16 * ((8 + 16) + (16 + 16))
    assert not any(op.has_uncounted_flops for op in snapshot.ops)


@pytest.mark.parametrize("reentrant", [False, True])
def test_mfu_leaves_out_what_a_checkpoint_repeats(tmp_path, monkeypatch, reentrant):
    monkeypatch.setenv("TB_OPGRAPH_PEAKS", '{"CPU": {"float32": 1e13}}')
    block = nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh())
    x, product = torch.randn(4, 16, requires_grad=True), 2 * 4 * 16 * 16
    snapshot = traced(
        tmp_path, lambda: checkpoint(block, x, use_reentrant=reentrant).sum().backward()
    )
    assert flops(snapshot, "backward") == 6 * product
    assert snapshot.mfu == pytest.approx(6 * product / 1e7 / snapshot.step_us, rel=1e-3)


def test_a_gradient_penalty_is_no_recomputation(tmp_path):
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh()), torch.randn(4, 8, requires_grad=True)

    def step():
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        slope.square().sum().backward()

    assert not any(op.recomputed_share for op in traced(tmp_path, step).ops)


def test_bytes_are_those_of_the_inputs_and_the_result(tmp_path):
    x, row = torch.randn(6, 10), torch.randn(10, dtype=torch.float64)
    snapshot = traced(tmp_path, lambda: (x + row, x > 0, x.relu_(), x @ x.T, x.softmax(1), x.T))
    moved = {op.type: op.bytes_moved for op in snapshot.ops if op.bytes_moved}
    assert moved == {
        "aten::add": x.nbytes + row.nbytes + (x + row).nbytes,
        "aten::gt": x.nbytes + x.numel(),
        "aten::relu_": 2 * x.nbytes,
        "aten::mm": 2 * x.nbytes + 6 * 6 * 4,
        "aten::_softmax": 2 * x.nbytes,
    }


def profiled(folder, step, *arguments):
    jax.block_until_ready(step(*arguments))
    with jax.profiler.trace(folder):
        for _ in range(STEPS):
            jax.block_until_ready(step(*arguments))
    return tb_opgraph.load(folder)


@pytest.mark.parametrize("groups", [1, 4, 32])
def test_each_gradient_of_a_grouped_convolution_in_jax_has_the_forward_flops(tmp_path, groups):
    def loss(w, x):
        axes = "NHWC", "HWIO", "NHWC"
        y = jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, axes, groups)
        return jnp.sum(y**2)

    w, x = jnp.ones((3, 3, 32 // groups, 32)), jnp.ones((8, 16, 16, 32))
    snapshot = profiled(tmp_path, jax.jit(jax.grad(loss, (0, 1))), w, x)
    assert [op.flops for op in snapshot.ops if op.flops] == [2 * 8 * 16 * 16 * w.size] * 3


def test_jax_tells_what_a_checkpoint_repeats(tmp_path):
    def loss(w, x):
        return jnp.sum(jax.checkpoint(lambda x: jnp.tanh(x @ w))(x) ** 2)

    w, x = jnp.ones((64, 64)), jnp.ones((32, 64))
    snapshot = profiled(tmp_path, jax.jit(jax.value_and_grad(loss)), w, x)
    assert model_flops(snapshot) == 2 * 2 * 32 * 64 * 64
    assert {op.flops_dtype for op in snapshot.ops if op.flops} == {"float32"}
