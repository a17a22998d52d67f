"""What a capture costs the training, beside torch.profiler and beside no capture.

.venv-torch-jax/bin/python -m tests.benchmarks.capture_cost
"""

import json
import subprocess
import sys
import tempfile

from tests.benchmarks.measuring import cost, heading, medians, row

# It prints its longest pause in seconds, and the MiB that it added.
LARGE_MODEL = """
import json, resource, statistics, sys, time, torch, tb_opgraph
from torch import nn, profiler

torch.set_num_threads(1)
model = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 2, 64, batch_first=True), 30)
adam, x = torch.optim.Adam(model.parameters()), torch.randn(4, 8, 32)

def step():
    adam.zero_grad()
    model(x).sum().backward()
    adam.step()

def with_their_profiler(numbers, logdir):
    schedule = profiler.schedule(wait=1, warmup=1, active=10, repeat=1)
    save = profiler.tensorboard_trace_handler(logdir)
    options = {"record_shapes": True, "profile_memory": True}
    with profiler.profile(schedule=schedule, on_trace_ready=save, **options) as profile:
        for number in numbers:
            yield number
            profile.step()

step()
before, ticks = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, [time.perf_counter()]
wrap = tb_opgraph.record if sys.argv[1] == "ours" else with_their_profiler
for _ in wrap(range(300), sys.argv[2]):
    step()
    ticks.append(time.perf_counter())
ticks.append(time.perf_counter())
steps = [later - earlier for earlier, later in zip(ticks, ticks[1:])]
added = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
print(json.dumps([max(steps) - statistics.median(steps), added / 1024]))
"""

# It prints the microseconds that a capture adds to a step. Blocks with and without it take turns,
# and the step's 10 ms are a matmul that leaves the processor's caches cold, as a real one does.
HISTORY = """
import json, statistics, sys, time, torch, tb_opgraph

torch.set_num_threads(1)
model, x = torch.nn.Linear(1024, 1024), torch.randn(96, 1024)

def step_us(numbers):
    # Without the time of the step's own ops, which varies by far more than a capture adds.
    for number in numbers:
        if number == 40:
            began, inside = time.process_time(), 0.0
        start = time.thread_time()
        model(x).sum().backward()
        while time.thread_time() < start + 0.01:
            pass
        if number >= 40:
            inside += time.thread_time() - start
        idle.step()
        if number == 339:
            outside = time.process_time() - began - inside
    return outside * 1e6 / 300

idle = torch.optim.SGD([torch.ones(1, requires_grad=True)])

def captured(logdir):
    if sys.argv[1] == "record":
        return step_us(tb_opgraph.record(range(340), logdir))
    with tb_opgraph.watch(logdir):
        return step_us(range(340))

added = [captured(f"{sys.argv[2]}/{turn}") - step_us(range(340)) for turn in range(5)]
print(json.dumps(statistics.median(added)))
"""


def measured(script, *arguments):
    with tempfile.TemporaryDirectory() as logdir:
        command = [sys.executable, "-c", script, *arguments, logdir]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return json.loads(printed.splitlines()[-1])


if __name__ == "__main__":
    ours, theirs = (medians(measured(LARGE_MODEL, who) for _ in range(3)) for who in ("ours", ""))
    heading("Longest pause, added memory", "`record`", "`torch.profiler`, 10 steps", "Ratio")
    ratios = f"{ours[0] / theirs[0]:.2f} of the pause, {ours[1] / theirs[1]:.2f} of the memory"
    row("30 layers, 28,000 ops a step", cost(*ours), cost(*theirs), ratios)
    heading("History, outside the profiled steps", "Added to a step of 10 ms", "Share")
    for driver in ("record", "watch"):
        added_us = measured(HISTORY, driver)
        row(f"`{driver}`, beside no capture", f"{added_us:.0f} µs", f"{added_us / 10_000:.1%}")
