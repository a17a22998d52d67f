"""Records the files in `traces/`, so that `make test` reads real traces without PyTorch.

    .venv-torch-jax/bin/python -m tests.readers.pytorch.record_traces

`expected.json` gets what PyTorch itself says of them.
"""

import gzip
import json
import shutil
import tempfile
from pathlib import Path

import torch
from torch import nn, profiler
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.flop_counter import FlopCounterMode

import tb_opgraph

FOLDER = Path(__file__).with_name("traces")
STEPS, BATCH = 3, 4


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3, stride=2)
        self.block = nn.Sequential(nn.Conv2d(4, 4, 1), nn.ReLU(), nn.Conv2d(4, 4, 1))
        self.head = nn.Linear(36, 2)

    def forward(self, x):
        x = checkpoint(self.block, self.stem(x), use_reentrant=False)
        return self.head(x.flatten(1))


def training(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)

    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        nn.utils.clip_grad_value_(model.parameters(), 1.0)
        optimizer.step()
        loss.item()

    return step


def loader(count):
    return DataLoader(TensorDataset(torch.randn(count * BATCH, 3, 8, 8)), BATCH)


def save(name, profile):
    """Without the names of this machine and its files."""
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        trace = json.loads(Path(folder, "trace.json").read_text())
    events = [
        e for e in trace["traceEvents"] if ".py" not in e["name"] and " at 0x" not in e["name"]
    ]
    kept = {key: trace[key] for key in ("schemaVersion", "deviceProperties")}
    text = json.dumps(kept | {"traceEvents": events}, indent=1)
    (FOLDER / f"{name}.pt.trace.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


def record_modules():
    model = Net()
    step = training(model)
    with FlopCounterMode(display=False) as counter:
        step(torch.randn(BATCH, 3, 8, 8))
    with profiler.profile(
        schedule=profiler.schedule(wait=0, warmup=1, active=STEPS, repeat=1),
        on_trace_ready=lambda profile: save("modules", profile),
        record_shapes=True,
        profile_memory=True,
        with_stack=True,
    ) as profile:
        for (x,) in loader(STEPS + 1):
            step(x)
            profile.step()
    # With stacks, PyTorch leaves Python's own calls out of an op's self time.
    ops = {row.key: [row.count, row.cpu_time_total] for row in profile.key_averages()}
    names = ("aten::addmm", "aten::convolution_backward", "aten::threshold_backward", "aten::relu")
    return {"flops": counter.get_total_flops(), "ops": {name: ops[name] for name in names}}


def record_two_optimizers():
    """With no step markers, no loader and no modules."""
    generator, critic = nn.Linear(4, 4), nn.Linear(4, 1)
    optimizers = [torch.optim.SGD(model.parameters(), 0.1) for model in (critic, generator)]
    with profiler.profile() as profile:
        for _ in range(STEPS):
            for optimizer, through in zip(optimizers, (torch.detach, torch.tanh), strict=True):
                critic(through(generator(torch.randn(BATCH, 4)))).mean().backward()
                optimizer.step()
                optimizer.zero_grad()
    save("two_optimizers", profile)


def record_compiled():
    """The last batch is short, and is compiled for."""
    step = training(torch.compile(nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2))))
    with profiler.profile(
        schedule=profiler.schedule(wait=0, warmup=1, active=STEPS, repeat=1),
        on_trace_ready=lambda profile: save("compiled", profile),
    ) as profile:
        for size in (4, 4, 4, 2):
            step(torch.randn(size, 8))
            profile.step()


def record_capture():
    step, folder = training(Net()), FOLDER / "capture"
    for (x,) in tb_opgraph.record(loader(12), folder, steps=STEPS, sources=False):
        step(x)
    next(folder.glob("events*")).rename(folder / "events.out.tfevents.0.host.opgraph")
    trace = next(folder.rglob("*.gz"))
    trace.rename(trace.with_name("host.pt.trace.json.gz"))


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    (FOLDER / "expected.json").write_text(json.dumps(record_modules(), indent=2) + "\n")
    record_two_optimizers()
    record_compiled()
    record_capture()
