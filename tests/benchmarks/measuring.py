"""What the benchmarks share. They print Markdown tables, as docs/performance.md has them."""

import contextlib
import os
import re
import statistics
import subprocess
import time
from pathlib import Path


def whole_process(*command):
    """Seconds and peak MiB."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{command} failed"
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def peak_with_children(*command):
    """MiB of a process and its forks together, with shared pages counted once. Looking slows it."""

    def mib(pid, fields):
        found = re.findall(rf"^(?:{fields}):\s*(\d+)", _proc(pid, "smaps_rollup"), re.MULTILINE)
        return sum(map(int, found)) / 1024

    peak = 0.0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            children = _proc(process.pid, f"task/{process.pid}/children").split()
            own = sum(mib(child, "Private_Clean|Private_Dirty") for child in children)
            peak = max(peak, mib(process.pid, "Rss") + own)
    return peak


def _proc(pid, name):
    with contextlib.suppress(OSError):  # it has just ended
        return Path(f"/proc/{pid}/{name}").read_text()
    return ""


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def medians(samples):
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def heading(*columns):
    print()
    row(*columns)
    print("|" + "---|" * len(columns))


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def cost(seconds, mib):
    return f"{seconds:.2f} s, {mib:,.0f} MiB"


def lead(speedup, mib, their_mib):
    return f"{speedup:.1f} times as fast, in {mib / their_mib:.2f} of the memory"
