"""Every fix of PyTorch and JAX runs as it is printed, and leaves alone what it says it does."""

import copy
import time
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest
import torch
from torch import nn
from torch.utils import data

import tb_opgraph
from tb_opgraph.analysis.diagnosis.advice import READ_AHEAD, Setup
from tb_opgraph.frameworks import memory_advice
from tb_opgraph.frameworks.pytorch.speed import ADVICE as PYTORCH
from tb_opgraph.frameworks.xla.speed import ADVICE as JAX
from tb_opgraph.model.capture import OptimizerNote
from tests.support.fixes import apply, finding_of, printed_code

NEEDS_A_GPU = "torch.cuda.", "bf16_compress_hook", 'implementation="cudnn"'
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def on_a_cpu(parameters):
    """Keras picks its backend once in a process, so the tests on TensorFlow run its fix."""
    return [p for p in parameters if not any(w in p.values[0] for w in (*NEEDS_A_GPU, "keras"))]


@pytest.fixture
def one_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("code", on_a_cpu(printed_code(PYTORCH, memory_advice("pytorch"))))
def test_a_fix_of_pytorch_runs(code, request):
    model, table = nn.Conv2d(2, 2, 1), nn.Embedding(4, 2)
    x, y = torch.randn(4, 2, 3, 3), torch.randn(4, 2, 3, 3)
    if "no_sync" in code or "comm_hook" in code:
        request.getfixturevalue("one_rank")
        model = nn.parallel.DistributedDataParallel(model)
    names = {
        **dict.fromkeys(("model", "layer", "backbone"), model),
        **dict.fromkeys(("x", "query", "key", "value"), x),
        "optimizer": torch.optim.Adam([*model.parameters(), table.weight]),
        "loader": data.DataLoader(data.TensorDataset(x, y), 2),
        "dataset": SimpleNamespace(),
        **dict.fromkeys(("batches", "micro_batches"), ((x, y),) * 2),
        "loss_fn": nn.functional.mse_loss,
        "loss": nn.Linear(3, 1)(x).sum() if "comm_hook" in code else model(x).sum(),
        "parameter": nn.Parameter(y.clone()),
        "table": table,
        "running_loss": torch.zeros(()),
        "step": 0,
        "device": "cpu",
    }
    if "no_sync" in code:
        names["loss"].backward()
    try:
        exec(code, names)
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.compiler.set_stance("default")


@pytest.mark.parametrize("code", on_a_cpu(printed_code(JAX, memory_advice("jax"))))
def test_a_fix_of_jax_runs(code):
    x = jnp.ones((2, 3))
    names = {
        **dict.fromkeys(("train_step", "function", "backbone", "layer", "loss_fn"), jnp.sum),
        **dict.fromkeys(("x", "table", "row_gradients"), x),
        **dict.fromkeys(("weights", "gradients"), (x,)),
        "batches": iter([(x, x)]),
        "dataset": SimpleNamespace(),
        "ids": jnp.arange(2),
        "loss": x.sum(),
        "rate": 0.1,
        "step": 0,
    }
    before = {name: value for name, value in jax.config.values.items() if name in code}
    try:
        jax.vmap(lambda _: exec(code, names) or 0, axis_name="batch")(x)
    finally:
        for name, value in before.items():
            jax.config.update(name, value)


class Stream(data.IterableDataset):
    def __iter__(self):
        return map(Table().__getitem__, range(len(Table())))


class Table(data.Dataset):
    pause = 0.0

    def __len__(self):
        return 60

    def __getitem__(self, number):
        time.sleep(self.pause)
        return torch.full((4,), float(number))


def traced(folder, loader, step):
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=0, warmup=1, active=4, repeat=1)
    ) as on:
        for _, x in zip(range(5), loader, strict=False):
            step(x)
            on.step()
    on.export_chrome_trace(str(folder / "host.pt.trace.json"))
    return tb_opgraph.load(folder)


@pytest.mark.parametrize("kind", [Stream, Table])
@pytest.mark.parametrize("is_captured", [True, False])
def test_workers_read_each_example_once_and_in_order(tmp_path, monkeypatch, kind, is_captured):
    model, loader = nn.Linear(4, 1), data.DataLoader(kind(), 2)
    expected = torch.cat(list(loader))
    monkeypatch.setattr(Table, "pause", 0.02)
    if is_captured:
        for x in tb_opgraph.record(loader, tmp_path, steps=3):
            model(x).sum().backward()
        snapshot = tb_opgraph.load(tmp_path)
    else:
        snapshot = traced(tmp_path, loader, lambda x: model(x).sum().backward())
    monkeypatch.undo()
    apply(finding_of(snapshot, "input_bound").fix, loader=loader)
    assert loader.num_workers == (1 if kind is Stream else 8)
    assert torch.equal(torch.cat(list(loader)), expected)


def test_reading_ahead_keeps_the_batches():
    assert list(apply(READ_AHEAD, batches=range(5))["batches"]) == list(range(5))


def fix(code, variant="", **setup):
    return PYTORCH.fix(code, variant, Setup(**setup))


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
def test_a_fused_update_keeps_the_optimizer_and_its_settings(kind):
    first = nn.Linear(4, 4)
    for model in (first, fused := copy.deepcopy(first)):
        groups = [{"params": [model.weight], "weight_decay": 0.5}, {"params": [model.bias]}]
        optimizer = kind(groups, 0.1)
        if model is fused:
            notes = [OptimizerNote(kind.__name__, is_fused=False)]
            apply(fix("unfused_optimizer", optimizers=notes), optimizer=optimizer)
        for _ in range(3):
            model(torch.ones(4)).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(first.state_dict(), fused.state_dict())


def test_no_sync_exchanges_once(one_rank):
    model, exchanges = nn.parallel.DistributedDataParallel(nn.Linear(2, 2)), []

    def count(_, bucket):
        exchanges.append(bucket.index())
        (done := torch.futures.Future()).set_result(bucket.buffer())
        return done

    model.register_comm_hook(None, count)
    ddp = {"data_parallel": "DistributedDataParallel", "distributed_backend": "gloo"}
    text = fix("communication_bound", "all_reduce", exchanging_passes=3, **ddp)
    batches = [(torch.ones(2), torch.ones(2))] * 3
    apply(text, model=model, micro_batches=batches, loss_fn=nn.functional.mse_loss)
    assert exchanges == [0]
    assert "compress_hook" not in text
    assert "no_sync" not in fix("communication_bound", "all_reduce", exchanging_passes=1, **ddp)


@pytest.mark.parametrize(
    ("make", "advised", "absent"),
    [
        (lambda w: torch.optim.SGD(w, 0.1), "torch.optim.SGD fused=True", "Adam"),
        (lambda w: torch.optim.Adam(w, fused=True), "torch.compile(", "fused"),
        (lambda w: torch.optim.RMSprop(w), "torch.compile(", "optim"),
        (None, "torch.compile(", "optim"),
    ],
)
def test_a_plain_trace_gets_only_the_advice_that_fits_its_optimizer(
    tmp_path, make, advised, absent
):
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(300)))
    optimizer = make and make(model.parameters())

    def step(x):
        with torch.set_grad_enabled(bool(make)):
            loss = model(x).sum()
        if make:
            loss.backward()
            optimizer.step()

    text = finding_of(traced(tmp_path, [torch.ones(4)] * 5, step), "eager_overhead").fix
    assert advised in text
    assert absent not in text


def test_nothing_that_is_done_already_is_advised():
    assert "torch.compile(" not in fix("eager_overhead", is_compiled=True)
    done = {"on_accelerator": True, "is_compiled": True, "replays_graphs": True}
    assert "reduce-overhead" not in fix("eager_overhead", **done)
    assert "pin_memory" not in fix("transfer_bound", copies_from_pinned_memory=True)
    ddp = {"data_parallel": "DistributedDataParallel", "distributed_backend": "nccl"}
    assert "bf16_compress_hook" in fix("communication_bound", "all_reduce", **ddp)
    assert "hook" not in fix("communication_bound", "all_reduce", exchanges_halves=True, **ddp)
