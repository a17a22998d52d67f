"""Logs that tests/gpu/record_*.py wrote on an H100 or H200, each with a wall clock's step time."""

import functools
import json
from pathlib import Path

import tb_opgraph

GPU_LOGS = Path(__file__).parents[1] / "gpu" / "logs"


@functools.cache
def on_a_gpu(job):
    return tb_opgraph.load(GPU_LOGS / job)


def clocked_us(job):
    return json.loads((GPU_LOGS / job / "clock.json").read_text())["step_us"]
