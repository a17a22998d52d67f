"""Which graph, notes and profile make a capture's snapshot."""

import json
import shutil

import pytest

import tb_opgraph
from tb_opgraph.logdir import Logdir
from tb_opgraph.model.errors import LogError
from tests.support import profiles
from tests.support.event_files import event, graph_event, small_graph, write_events


def write_capture(run, name, graph, wall_time=1.7e9, **notes):
    value = {
        "tag": "opgraph/notes",
        "metadata": {"plugin_data": {"plugin_name": "opgraph"}},
        "tensor": {"string_val": [json.dumps({"version": 1, **notes}).encode()]},
    }
    graphs = [graph_event(graph, wall_time=wall_time)] if graph else []
    summary = event(wall_time, summary={"value": [value]})
    write_events(run, *graphs, summary, name=f"events.out.tfevents.1.{name}.opgraph")


def write_profile(run, session, host="host"):
    path = run / "plugins" / "profile" / session / f"{host}.xplane.pb"
    path.parent.mkdir(parents=True, exist_ok=True)
    events = [profiles.event("net/dense/MatMul:MatMul", 0, 10)]
    path.write_bytes(profiles.xspace({"/host:CPU": {"main": events}}))


def test_workers_that_share_a_profile_are_one_snapshot_with_the_lowest_ones_graph(tmp_path):
    for worker, name in enumerate("cab"):
        graph = small_graph("other" if worker else "net")
        write_capture(tmp_path, name, graph, 1.7e9 + worker, profile="shared", worker=worker)
        write_profile(tmp_path, "shared", f"worker{worker}")
    (info,) = Logdir.at(str(tmp_path)).listing(".").snapshots
    snapshot = tb_opgraph.load(tmp_path)
    assert info.name == "graph + shared" and len(snapshot.ranks) == 3
    assert snapshot.ops_by_name["net/dense/MatMul"].origin == "graph"
    assert "newest_unusable" not in profiles.codes(snapshot)


def test_a_plain_clock_stays_with_the_profile_that_its_capture_names(tmp_path):
    write_capture(tmp_path, "a", small_graph(), profile="own", unprofiled_steps_us=[7])
    for session in ("own", "foreign"):
        write_profile(tmp_path, session)
    assert tb_opgraph.load(tmp_path, snapshot="graph + own").unprofiled_step_us == 7
    assert tb_opgraph.load(tmp_path, snapshot="graph + foreign").unprofiled_step_us is None


def test_notes_without_a_graph_go_with_their_profile(tmp_path):
    write_capture(tmp_path, "a", None, profile="own", unprofiled_steps_us=[7])
    write_profile(tmp_path, "own")
    assert tb_opgraph.load(tmp_path).unprofiled_step_us == 7
    shutil.rmtree(tmp_path / "plugins")
    with pytest.raises(LogError, match="neither a graph with ops nor a profile") as refusal:
        tb_opgraph.load(tmp_path)
    assert "tb_opgraph." not in str(refusal.value)
