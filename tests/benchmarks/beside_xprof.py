"""`tb-opgraph summary` and XProf's table of ops in turn, each as a whole process."""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.measuring import (
    cost,
    heading,
    lead,
    medians,
    peak_with_children,
    row,
    whole_process,
)

XPROF = (
    "import sys; from xprof.convert.raw_to_tool_data import xspace_to_tool_data; "
    "assert xspace_to_tool_data([sys.argv[1]], 'framework_op_stats', {})[0]"
)
TURNS = 7


def our_summary(run, measure=whole_process):
    return measure(Path(sys.executable).with_name("tb-opgraph"), "summary", run)


def xprof_table(python, run):
    """On a copy, because XProf leaves a cache beside the profile."""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(next(run.rglob("*.xplane.pb")), folder)
        return whole_process(python, "-c", XPROF, copy)


def command_line(logs, python):
    heading("Log", "Ours", "XProf", "Ratio")
    # Once unmeasured, so that both sides have their bytecode and their files in the page cache.
    our_summary(logs / "long"), xprof_table(python, logs / "long")
    for name in ("long", "densenet201", "transformer"):
        turns = [
            (*our_summary(logs / name), *xprof_table(python, logs / name)) for _ in range(TURNS)
        ]
        seconds, mib, *theirs = medians(turns)
        mib = max(mib, our_summary(logs / name, peak_with_children))
        speedup = statistics.median(turn[2] / turn[0] for turn in turns)
        row(f"`{name}`", cost(seconds, mib), cost(*theirs), lead(speedup, mib, theirs[1]))
