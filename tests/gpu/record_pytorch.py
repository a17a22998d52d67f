"""Records PyTorch traces and captures on a GPU: `python record_pytorch.py FOLDER [JOB ...]`.

Each job is first timed by a wall clock with no profiler, which goes into its `clock.json`.
Most jobs differ from another in one thing, so that a pair shows what a fix really saves.
"""

import json
import multiprocessing
import sys
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile, schedule

import tb_opgraph

CLOCKED_STEPS, PROFILED_STEPS = 24, 5


class Block(nn.Module):
    def __init__(self, job):
        super().__init__()
        width, self.job = job["width"], job
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        if self.job.get("written_attention"):
            mixed = (q @ k.transpose(-1, -2) / 8).softmax(-1) @ v
        else:
            mixed = functional.scaled_dot_product_attention(q, k, v)
        x = x + mixed.transpose(1, 2).flatten(2)
        if self.job.get("item"):
            x.abs().max().item()
            spin(0.002)
        h = self.up(x)
        if self.job.get("written_gelu"):
            return x + self.down(0.5 * h * (1 + torch.tanh(0.7978845608 * (h + 0.044715 * h**3))))
        return x + self.down(functional.gelu(h))


class Batches(torch.utils.data.Dataset):
    def __init__(self, batch, pause):
        self.batch, self.pause = batch, pause

    def __len__(self):
        return 1000

    def __getitem__(self, _):
        time.sleep(self.pause)
        return self.batch


def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def model_and_batch(job):
    if not job.get("images"):
        blocks = [Block(job) for _ in range(job["layers"])]
        return nn.Sequential(*blocks), torch.randn(job["batch"], job["length"], 16)
    layers = [nn.Conv2d(3, 128, 3, padding=1)]
    for _ in range(job["layers"]):
        layers += [nn.BatchNorm2d(128), nn.ReLU(), nn.Conv2d(128, 128, 3, padding=1)]
    return nn.Sequential(*layers), torch.randn(128, 3, 64, 64)


def step_of(job):
    torch.backends.cuda.matmul.allow_tf32 = job.get("tf32", False)
    model, batch = model_and_batch(job)
    if not job.get("images"):
        model.insert(0, nn.Linear(16, job["width"]))
    if job.get("wide_input"):
        model[0], batch = nn.Linear(4096, job["width"]), torch.randn(*batch.shape[:2], 4096)
    model.cuda()
    if job.get("channels_last"):
        model.to(memory_format=torch.channels_last)
    options = job.get("optimizer", {"fused": True})
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, capturable="graph" in job, **options)
    if job.get("ddp"):
        torch.distributed.init_process_group(
            "nccl", store=torch.distributed.HashStore(), rank=0, world_size=1
        )
        model = nn.parallel.DistributedDataParallel(model)
    if job.get("compile"):
        model = torch.compile(model)
    batch = batch if job.get("pageable") else batch.pin_memory()
    batches = iter(torch.utils.data.DataLoader(Batches(batch, job.get("loader", 0)), None))
    side = torch.cuda.Stream()

    def fetch():
        if not job.get("side_stream"):
            return next(batches).to("cuda", non_blocking=not job.get("pageable"))
        with torch.cuda.stream(side):
            x = next(batches).to("cuda", non_blocking=True)
        torch.cuda.current_stream().wait_stream(side)
        x.record_stream(torch.cuda.current_stream())
        return x

    def loss_of(x):
        with torch.autocast("cuda", torch.bfloat16, not job.get("float32"), cache_enabled=False):
            return model(x).float().square().mean()

    def train(x=None):
        optimizer.zero_grad()
        for _ in range(job.get("accumulate", 1)):
            with torch.profiler.record_function("forward"):
                loss = loss_of(fetch() if x is None else x)
            loss.backward()
        optimizer.step()
        if job.get("log"):
            loss.item()
            spin(job["log"])
        if job.get("empty_cache"):
            torch.cuda.empty_cache()

    if job.get("decode"):
        return torch.no_grad()(lambda: loss_of(batch[:, :1].cuda()).item())
    if not job.get("graph"):
        return train
    x, graph = fetch(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(side):
        train(x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        train(x)
    return graph.replay


def record(folder, job):
    step = step_of(job)
    for _ in range(5):
        step()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CLOCKED_STEPS):
        step()
    torch.cuda.synchronize()
    step_us = (time.perf_counter() - start) / CLOCKED_STEPS * 1e6
    folder.mkdir(parents=True)
    (folder / "clock.json").write_text(json.dumps({"step_us": round(step_us, 1)}))
    print(folder.name, round(step_us), flush=True)
    if "capture" in job:
        for _ in tb_opgraph.record(range(120), folder, steps=3, sources=False):
            step()
        return
    config = torch._C._profiler._ExperimentalConfig(enable_cuda_sync_events="sync_events" in job)
    with profile(
        activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA],
        schedule=None if "unmarked" in job else schedule(wait=1, warmup=2, active=PROFILED_STEPS),
        record_shapes=True,
        with_stack="stack" in job,
        experimental_config=config,
    ) as profiler:
        for _ in range(PROFILED_STEPS + (0 if "unmarked" in job else 3)):
            step()
            profiler.step()
    profiler.export_chrome_trace(str(folder / "host.pt.trace.json.gz"))


LARGE = {"width": 2048, "layers": 3, "batch": 16, "length": 1024}
SMALL = {"width": 128, "layers": 6, "batch": 4, "length": 64}
# Its host is faster than its GPU, but not with the profiler on.
MEDIUM = {"width": 1024, "layers": 3, "batch": 4, "length": 512, "float32": True, "capture": True}
JOBS = {
    "captured_small": SMALL | {"layers": 3, "capture": True},
    "captured_float32": MEDIUM,
    "captured_tf32": MEDIUM | {"tf32": True},
    "healthy": LARGE,
    "with_modules": LARGE | {"stack": True},
    "unmarked": LARGE | {"unmarked": True},
    "hidden_loader": LARGE | {"loader": 0.008},
    "slow_loader": LARGE | {"loader": 0.05},
    "item_in_each_layer": LARGE | {"item": True, "layers": 3, "stack": True},
    "logs_each_step": LARGE | {"log": 0.01},
    "empties_the_cache": LARGE | {"empty_cache": True},
    "accumulates": LARGE | {"accumulate": 3, "unmarked": True},
    "wide_input": LARGE | {"wide_input": True},
    "pageable_copy": LARGE | {"wide_input": True, "pageable": True},
    "side_stream": LARGE | {"wide_input": True, "side_stream": True},
    "sync_events": LARGE | {"wide_input": True, "side_stream": True, "sync_events": True},
    "ddp": LARGE | {"ddp": True},
    "float32": LARGE | {"float32": True},
    "tf32": LARGE | {"float32": True, "tf32": True},
    "written_attention": LARGE | {"written_attention": True},
    "written_gelu": LARGE | {"written_gelu": True},
    "written_gelu_compiled": LARGE | {"written_gelu": True, "compile": True},
    "short_batch": LARGE | {"batch": 4},
    "foreach_optimizer": LARGE | {"batch": 4, "optimizer": {}},
    "looping_optimizer": LARGE | {"batch": 4, "optimizer": {"foreach": False}},
    "small": SMALL,
    "small_in_a_graph": SMALL | {"graph": True},
    "decodes": SMALL | {"decode": True, "unmarked": True},
    "channels_first": {"images": True, "layers": 4},
    "channels_last": {"images": True, "layers": 4, "channels_last": True},
}

if __name__ == "__main__":
    import torch._dynamo  # An optimizer imports it, which takes seconds in each process.

    # A process for each job, since the profiler leaves CUDA slower than it found it.
    for name in sys.argv[2:] or JOBS:
        job = multiprocessing.get_context("fork").Process(
            target=record, args=(Path(sys.argv[1], name), JOBS[name])
        )
        job.start()
        job.join()
