"""Records JAX profiles on a GPU: `python record_jax.py FOLDER`. See `record_pytorch.py`."""

import json
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import tb_opgraph

CLOCKED_STEPS, PROFILED_STEPS, WIDTH = 24, 6, 4096


def loss_of(weights, x):
    for name, weight in weights.items():
        with jax.named_scope(name):
            x = jax.nn.gelu(x @ weight)
    return jnp.mean(x.astype("float32") ** 2)


@jax.jit
def train_step(weights, x):
    loss, gradients = jax.value_and_grad(loss_of)(weights, x)
    return jax.tree.map(lambda w, g: w - 0.01 * g, weights, gradients), loss


def step_of(dtype="bfloat16", loader=0.0, log=0.0, from_host=False):
    key = jax.random.key(0)
    weights = {f"dense_{n}": jax.random.normal(key, (WIDTH, WIDTH), dtype) / 64 for n in range(6)}
    x = jax.random.normal(key, (4 * WIDTH, WIDTH), dtype)
    x = np.array(x) if from_host else x

    def step():
        nonlocal weights
        time.sleep(loader)
        weights, loss = train_step(weights, x)
        if log:
            float(loss)
            time.sleep(log)
        return loss

    return step


def clock(folder, step):
    jax.block_until_ready([step() for _ in range(3)])
    start = time.perf_counter()
    jax.block_until_ready([step() for _ in range(CLOCKED_STEPS)])
    step_us = (time.perf_counter() - start) / CLOCKED_STEPS * 1e6
    folder.mkdir(parents=True)
    (folder / "clock.json").write_text(json.dumps({"step_us": round(step_us, 1)}))
    print(folder.name, round(step_us), flush=True)


def record(folder, step, marked):
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(folder, profiler_options=options):
        for number in range(PROFILED_STEPS):
            if marked:
                marker = jax.profiler.StepTraceAnnotation("train", step_num=number)
                with marker, jax.profiler.TraceAnnotation("update"):
                    loss = step()
            else:
                loss = step()
        loss.block_until_ready()


JOBS = {
    "jax_healthy": {},
    "jax_unmarked": {},
    "jax_captured": {},
    "jax_hidden_loader": {"loader": 0.005},
    "jax_slow_loader": {"loader": 0.04},
    "jax_logs_each_step": {"log": 0.01},
    "jax_from_host": {"from_host": True},
    "jax_float32": {"dtype": "float32"},
}

if __name__ == "__main__":
    steps = {Path(sys.argv[1], name): step_of(**job) for name, job in JOBS.items()}
    for folder, step in steps.items():
        clock(folder, step)
    for folder, step in steps.items():
        if folder.name == "jax_captured":
            for _ in tb_opgraph.record(range(120), folder, steps=3, sources=False):
                step()
        else:
            record(folder, step, marked=folder.name != "jax_unmarked")
