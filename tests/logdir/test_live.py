"""A logdir that is being written."""

import contextlib
import os
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from tb_opgraph.logdir import Logdir
from tb_opgraph.model import limits
from tb_opgraph.plugin.routes import JSON_ROUTES
from tests.support.event_files import graph_event, scalar_event, small_graph, write_events
from tests.support.routes import Routes


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def reloaded(logdir):
    logdir.refresh()
    return logdir.listing(".")


def test_a_half_written_record_is_picked_up_whole(tmp_path):
    whole = write_events(tmp_path, graph_event(small_graph())).read_bytes()
    path, logdir = write_events(tmp_path), Logdir.at(str(tmp_path))
    path.write_bytes(b"")
    for offset in range(len(whole)):
        assert not reloaded(logdir).snapshots
        append(path, whole[offset : offset + 1])
    listing = reloaded(logdir)
    assert ([info.name for info in listing.snapshots], listing.findings) == (["graph"], [])


def test_a_record_whose_bytes_arrive_late_is_read_again(tmp_path):
    """A network file system can show a file's new size before its new data."""
    data = graph_event(small_graph())
    write_events(tmp_path, data[:30] + bytes(len(data) - 30))
    logdir = Logdir.at(str(tmp_path))
    assert [finding.code for finding in logdir.listing(".").findings] == ["damaged_file"]
    write_events(tmp_path, data, scalar_event(1))
    assert reloaded(logdir).findings == []
    assert len(logdir.snapshot(".").ops) == 2


def test_a_half_written_profile_is_picked_up_whole(run, xplane):
    whole, logdir = xplane.read_bytes(), Logdir.at(str(run))
    xplane.write_bytes(whole[:1000])
    assert not logdir.snapshot(".").profiled_steps
    xplane.write_bytes(whole)
    assert reloaded(logdir).findings == []
    assert logdir.snapshot(".", "step").profiled_steps


def test_a_link_to_a_profile_survives_the_arrival_of_its_graph(run, events, tmp_path):
    shutil.move(events, tmp_path / "later")
    logdir = Logdir.at(str(run))
    name = logdir.snapshot(".").name
    shutil.move(tmp_path / "later", events)
    logdir.refresh()
    assert logdir.snapshot(".", name).name == f"step + {name}"


def test_a_replaced_file_is_read_anew(tmp_path):
    logdir = Logdir.at(str(tmp_path))
    for time, scope in enumerate(["first", "other", "much_longer", "short"]):
        write_events(tmp_path, graph_event(small_graph(scope), wall_time=1.7e9 + time))
        assert len(reloaded(logdir).snapshots) == 1
        assert f"{scope}/dense/MatMul" in logdir.snapshot(".").ops_by_name


def test_new_scalars_do_not_make_a_new_snapshot(run, events):
    logdir, scalar = Logdir.at(str(run)), scalar_event(0)
    whole = logdir.snapshot(".")
    seen = set()
    for data in (scalar, scalar[:5], scalar[5:] + scalar[:20], scalar[20:]):
        append(events, data)
        logdir.refresh()
        seen.add(logdir.snapshot("."))
    assert len(seen - {whole}) == 1  # the one that reports the cut


def test_eight_clients_while_runs_are_written(run, events, xplane, tmp_path, monkeypatch):
    monkeypatch.setenv(limits.CACHE_SIZE.variable, "2")
    logdir, writing = Logdir.at(str(tmp_path)), threading.Event()
    routes = Routes(logdir)
    op = logdir.snapshot("run").ops[-1].name
    parameters = {"op": op, "q": "MatMul", "layer": "encoder", "name": "compute", "factor": 0.5}

    def write():
        for number in range(8):
            for source in (events, xplane):
                target = tmp_path / f"live{number}" / source.relative_to(run)
                target.parent.mkdir(parents=True, exist_ok=True)
                content = source.read_bytes()
                for offset in range(0, len(content), step := len(content) // 3 + 1):
                    append(target, content[offset : offset + step])
                    append(events, scalar_event(number))
                    routes.json("refresh")

    def ask(seed):
        choose, answers = random.Random(seed).choice, []
        while writing.is_set() or len(answers) < 40:
            name, route = choose(routes.json("runs")["runs"]), choose([*JSON_ROUTES, "export"])
            listing = routes.json("snapshots", run=name)
            if listing["default"] and not route.startswith("compar") and route != "kernel":
                response = routes.get(route, run=name, snapshot=listing["default"], **parameters)
                # Only what needs timing can be missing: the run's profile is not there yet.
                assert response.status_code == 200 or (
                    route in ("timeline", "what_if", "roofline")
                    and response.status_code < 500
                    and name != "run"
                ), (route, response.text)
                assert logdir._snapshots.size <= limits.CACHE_SIZE.value
                answers.append(route)
        return answers

    writing.set()
    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(ask, seed) for seed in range(8)]
        try:
            write()
        finally:
            writing.clear()
        assert {"export", "ops", "graph"} <= {r for client in clients for r in client.result()}
    logdir.refresh()
    for name in logdir.runs():
        assert logdir.listing(name).findings == []
        assert logdir.snapshot(name).profiled_steps == logdir.snapshot("run").profiled_steps


def test_a_live_file_is_asked_for_its_size_and_not_its_folders_listing(events, run, monkeypatch):
    """On Windows a listing has the size that an open file had when it was last closed."""
    scandir, stale = os.scandir, os.stat_result([0] * 10)

    @contextlib.contextmanager
    def stale_listing(path):
        with scandir(path) as entries:
            listed = [mock.Mock(wraps=entry, path=entry.path) for entry in entries]
        for entry in listed:
            entry.name, entry.stat = os.path.basename(entry.path), lambda: stale
        yield listed

    monkeypatch.setattr(os, "scandir", stale_listing)
    assert Logdir.at(str(run)).listing(".").default.has_graph
