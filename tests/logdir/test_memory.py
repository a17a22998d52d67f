"""The bound on the server's memory, and what is said when the machine's runs out."""

import gc
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from tb_opgraph.logdir import Logdir
from tb_opgraph.model.snapshot import Op
from tb_opgraph.readers import profiles
from tests.support.event_files import graph, graph_event, node, write_events
from tests.support.routes import Routes

STORED = Path(__file__).parents[1] / "compatibility" / "e38b808"
CAPPED = """
import os, resource, sys, tb_opgraph.cli as cli, tb_opgraph.user_paths
used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20), resource.RLIM_INFINITY))
sys.exit(cli.main(["summary", sys.argv[1]]))
"""


def test_what_the_views_derived_from_a_dropped_snapshot_is_freed(tmp_path, monkeypatch):
    monkeypatch.setenv("TB_OPGRAPH_CACHE_MIB", "0")
    for run in "abcd":
        nodes = (node(f"net/layer{n}/Tanh", "Tanh", "x") for n in range(20))
        write_events(tmp_path / run, graph_event(graph(node("x", "Placeholder"), *nodes)))
    logdir = Logdir.at(str(tmp_path))
    routes = Routes(logdir)

    def view(run):
        with loads_ended():
            routes.json("graph", run=run)

    assert ops_left_by(view, "abcd") == 0


@pytest.mark.parametrize("framework", ["tensorflow", "pytorch", "jax", "two_ranks"])
def test_no_op_is_in_a_cycle_which_the_collector_would_never_free(framework):
    def browse(_):
        routes = Routes(Logdir.at(str(STORED / framework / "logdir")))
        with loads_ended():
            for view in ("overview", "ops", "layers", "graph", "timeline", "memory", "export"):
                routes.get(view)
        del routes
        gc.collect()

    assert ops_left_by(browse, range(10)) == 0


@contextmanager
def loads_ended():
    """A load's thread holds its snapshot for a moment after the request is answered."""
    earlier = set(threading.enumerate())
    yield
    for thread in set(threading.enumerate()) - earlier:
        thread.join()


def ops_left_by(action, arguments):
    """The collector does not list ops, but each holds a reference to its class."""
    action(arguments[0])  # It imports modules, which refer to the class too.
    gc.collect()
    before = sys.getrefcount(Op)
    gc.disable()  # in a server it comes as good as never
    try:
        for each in arguments:
            action(each)
        return sys.getrefcount(Op) - before
    finally:
        gc.enable()


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_running_out_of_memory_in_json_is_called_that(tmp_path):
    path = tmp_path / "export.json"
    path.write_bytes(b'{"format": "tb-opgraph", "ops": [%s[1]]}' % (b"[1]," * 6_000_000))
    done = subprocess.run([sys.executable, "-c", CAPPED, path], capture_output=True, text=True)
    assert done.returncode == 2 and f"{path}: out of memory" in done.stderr


def test_a_profile_that_did_not_fit_is_named_and_tried_again(run, xplane):
    logdir = Logdir.at(str(run))
    with mock.patch.object(profiles, "read_profile", side_effect=MemoryError):
        messages = [finding.message for finding in logdir.snapshot(".").findings]
    assert f"{xplane}: out of memory while reading it." in messages
    assert not any("No profile belongs" in message for message in messages)
    logdir.refresh()
    assert logdir.snapshot(".").profiled_steps
