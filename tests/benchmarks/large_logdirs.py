"""Prints what 500 runs and a 1 GB event file cost, and how honest the cache's sizes are.

    python -m tests.benchmarks.large_logdirs [RUN_FOLDER ...]

For each folder given, the memory that its snapshot really holds is set against the estimate.
"""

import contextlib
import ctypes
import gc
import sys
import tempfile
import time
from pathlib import Path

from tb_opgraph.logdir import Logdir
from tb_opgraph.model.limits import MIB
from tests.support.event_files import (
    graph,
    graph_event,
    image_event,
    node,
    scalar_event,
    write_events,
)
from tests.support.read_counts import counted_reads
from tests.support.routes import Routes

GRAPH = graph_event(graph(*(node(f"net/layer{n}/Tanh", "Tanh") for n in range(1000))))
VIEWS = ["outline", "overview", "ops", "layers", "devices", "graph", "timeline", "memory"]


@contextlib.contextmanager
def measured(work):
    with counted_reads() as read:
        start = time.process_time()
        yield
        seconds = time.process_time() - start
    print(f"  {work:<34}{seconds * 1000:9,.1f} ms of CPU {read.total():>15,} bytes read")


def list_all(logdir):
    assert all(logdir.listing(run).default for run in logdir.runs())


def browse(folder, events):
    logdir = Logdir.at(str(folder))
    with measured("is_active"):
        assert logdir.has_log_files()
    with measured("find the runs"):
        logdir.runs()
    with measured("open the default snapshot"):
        logdir.snapshot(logdir.default_run())
    with measured("list the snapshots of every run"):
        list_all(logdir)
    with events.open("ab") as file:
        file.write(scalar_event(1) * 1000)
    with measured("the same after 1,000 new scalars"):
        logdir.refresh()
        list_all(logdir)


def many_runs(folder):
    print("500 runs, each with a graph of 1,000 ops and 1,000 scalars")
    files = [write_events(folder / f"run{n}", GRAPH, scalar_event(1) * 1000) for n in range(500)]
    browse(folder, files[0])


def large_file(folder):
    print("1 GB of events: 1,000,000 scalars, 10,000 images and one graph")
    events, step = write_events(folder, GRAPH), scalar_event(1) * 100 + image_event(1, 96_000)
    with events.open("ab") as file:
        file.writelines([step] * 10_000)
    browse(folder, events)


def resident_bytes():
    """Linux with glibc only."""
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def memory(folder):
    before, logdir = resident_bytes(), Logdir.at(folder)
    routes = Routes(logdir)
    for view in VIEWS:
        routes.get(view)
    held, estimate = resident_bytes() - before, logdir._snapshots.size
    print(f"{folder}: holds {held / MIB:,.0f} MiB, estimated as {estimate / MIB:,.0f} MiB")


if __name__ == "__main__":
    for run_folder in sys.argv[1:]:
        memory(run_folder)
    for benchmark in () if sys.argv[1:] else (many_runs, large_file):
        with tempfile.TemporaryDirectory() as scratch:
            benchmark(Path(scratch))
