"""The bound on the server's memory, and what is said when the machine's runs out."""

import gc
import subprocess
import sys
from unittest import mock

import pytest

from tb_opgraph.logdir import Logdir
from tb_opgraph.model.snapshot import Op
from tb_opgraph.readers import profiles
from tests.support.event_files import graph, graph_event, node, write_events
from tests.support.routes import Routes

CAPPED = """
import os, resource, sys, tb_opgraph.cli as cli, tb_opgraph.user_paths
used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20), resource.RLIM_INFINITY))
sys.exit(cli.main(["summary", sys.argv[1]]))
"""


def test_what_the_views_derived_from_a_dropped_snapshot_is_freed(tmp_path, monkeypatch):
    monkeypatch.setenv("TB_OPGRAPH_CACHE_MIB", "0")
    for run in "abcd":
        nodes = (node(f"freed_{run}/layer{n}/Tanh", "Tanh", "x") for n in range(20))
        write_events(tmp_path / run, graph_event(graph(node("x", "Placeholder"), *nodes)))
    logdir = Logdir.at(str(tmp_path))
    routes = Routes(logdir)
    gc.disable()  # in a server it comes as good as never
    try:
        for run in "abcd":
            routes.json("graph", run=run)
        alive = {each.name[:7] for each in gc.get_objects() if type(each) is Op}
    finally:
        gc.enable()
    # The request before the last may still have held its snapshot.
    assert "freed_d" in alive and not alive & {"freed_a", "freed_b"}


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
