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
