"""Us beside Holistic Trace Analysis, on a long trace of PyTorch and on many ranks.

.venv-torch-jax/bin/python -m tests.benchmarks.beside_pytorch_analysis --hta-python PYTHON
"""

import argparse
import subprocess
import sys
from pathlib import Path

from tests.benchmarks.measuring import cost, heading, lead, medians, row, whole_process

LOAD = "import sys; from hta.trace_analysis import TraceAnalysis as T; T(trace_dir=sys.argv[1])"
# In a process of its own, as a child's peak memory counts that of its parent. 160 steps of 4,000
# small ops are 260 MB.
RECORD = """
import sys, torch
from torch import nn, profiler

blocks = (nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.ReLU()) for _ in range(20))
model = nn.Sequential(*blocks, nn.Linear(16, 10))
adam = torch.optim.Adam(model.parameters())
schedule = profiler.schedule(wait=0, warmup=2, active=160, repeat=1)
save = profiler.tensorboard_trace_handler(sys.argv[1])
with profiler.profile(schedule=schedule, on_trace_ready=save, record_shapes=True) as profile:
    for _ in range(162):
        adam.zero_grad()
        nn.functional.cross_entropy(model(torch.ones(2, 16)), torch.arange(2)).backward()
        adam.step()
        profile.step()
"""

# 6,600 events on each rank, 900 MB in all. Rank 426 has a slow loader.
SIMULATE = """
import pathlib, sys
from tests.support.gpu_simulator import Training, write_traces

job = Training(ranks=640, layers=100, slow_loaders={426: 300_000}, clock_gap_us=2000)
write_traces(job, pathlib.Path(sys.argv[1]))
"""
# With what the summary must say.
LOGS = {"torch_long": (RECORD, "step"), "ranks640": (SIMULATE, "wait for rank 426")}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hta-python", required=True, help="a Python with HolisticTraceAnalysis")
    parser.add_argument("--logs", type=Path, default=Path(".bench"), help="written if missing")
    parser.add_argument("--only", choices=LOGS, nargs="+", default=LOGS)
    options = parser.parse_args()
    heading("PyTorch traces", "`tb-opgraph summary`", "Holistic Trace Analysis loads them", "Ratio")
    for name in options.only:
        folder, (script, answer) = options.logs / name, LOGS[name]
        if not folder.exists():
            subprocess.run([sys.executable, "-c", script, folder], check=True)
        summary = sys.executable, "-m", "tb_opgraph", "summary", folder
        assert answer in subprocess.check_output(summary, text=True)
        ours = medians(whole_process(*summary) for _ in range(3))
        theirs = whole_process(options.hta_python, "-c", LOAD, folder)
        size = f"`{name}`, {sum(file.stat().st_size for file in folder.iterdir()) / 1e6:,.0f} MB"
        row(size, cost(*ours), cost(*theirs), lead(theirs[0] / ours[0], ours[1], theirs[1]))
