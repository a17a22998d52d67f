"""What the benchmarks share. They print Markdown tables, as docs/performance.md has them."""

import os
import statistics
import subprocess
import time


def whole_process(*command):
    """Seconds and peak MiB."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{command} failed"
    return time.perf_counter() - start, usage.ru_maxrss / 1024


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
