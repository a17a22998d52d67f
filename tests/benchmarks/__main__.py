"""`make bench`: us beside XProf and the Graphs tab, on the same files."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from tests.benchmarks import beside_graphs_tab, beside_xprof, without_peer

# In this order: a child's peak memory counts its parent's, which the pages raise.
PARTS = {
    "command-line": lambda logs, options: beside_xprof.command_line(logs, options.xprof_python),
    "pages": lambda logs, _: beside_graphs_tab.pages(logs / "densenet201"),
    "growth": lambda logs, _: without_peer.growth(logs),
    "costs": lambda logs, _: without_peer.costs(logs),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--xprof-python", required=True, help="a Python that has XProf")
parser.add_argument("--logs", type=Path, default=Path(".bench"), help="written if missing")
parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
options = parser.parse_args()
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
subprocess.run([sys.executable, "-m", "tests.benchmarks.workloads", options.logs], check=True)
for part in options.only:
    PARTS[part](options.logs.resolve(), options)
