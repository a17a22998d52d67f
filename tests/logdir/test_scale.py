"""Large logdirs cost only what is asked of them. Work is counted in bytes and calls."""

import gzip
import json
import os
import time
from unittest import mock

import pytest

import tb_opgraph
from tb_opgraph import building
from tb_opgraph.logdir import Logdir, catalog, items, pairing
from tb_opgraph.readers.chrome import trace as chrome_trace
from tests.support import profiles
from tests.support.event_files import (
    EVENTS,
    graph,
    graph_event,
    image_event,
    node,
    scalar_event,
    small_graph,
    write_events,
)
from tests.support.read_counts import counted_reads


@pytest.fixture
def many_runs(tmp_path):
    for number in range(500):
        write_events(tmp_path / f"run{number}", graph_event(small_graph()), scalar_event(0))
    return Logdir.at(str(tmp_path))


def test_finding_runs_opens_no_file_and_being_active_stops_at_the_first(many_runs):
    with counted_reads() as read, mock.patch.object(os, "scandir", wraps=os.scandir) as scandir:
        assert many_runs.has_log_files()
        assert scandir.call_count == 2
        assert len(many_runs.runs()) == 500
    assert not read


def test_listing_analyses_no_graph_and_a_reload_reads_nothing_old(many_runs):
    with mock.patch.object(building, "explain_rank") as analyse:
        assert all(many_runs.listing(run).default for run in many_runs.runs())
    analyse.assert_not_called()
    with counted_reads() as read:
        many_runs.refresh()
        assert all(many_runs.listing(run).default for run in many_runs.runs())
    assert not read


def test_the_default_run_is_chosen_from_the_newest_few(many_runs, tmp_path):
    with counted_reads() as read:
        assert many_runs.default_run()
    assert read[EVENTS] < 40 * (tmp_path / "run0" / EVENTS).stat().st_size


def test_images_are_skipped_and_a_reload_reads_only_what_is_new(tmp_path):
    steps = [scalar_event(step) * 10 + image_event(step, 500_000) for step in range(60)]
    path = write_events(tmp_path, *steps[:30], graph_event(small_graph()), *steps[30:])
    logdir = Logdir.at(str(tmp_path))
    with counted_reads() as read:
        first = logdir.snapshot(".")
    assert read[EVENTS] < path.stat().st_size / 5
    new = scalar_event(60) * 100 + graph_event(small_graph("second"), wall_time=1.8e9)
    with path.open("ab") as file:
        file.write(new)
    with counted_reads() as read:
        logdir.refresh()
        assert logdir.snapshot(".", "graph") is first
        assert "second/dense/MatMul" in logdir.snapshot(".").ops_by_name
    assert len(new) <= read[EVENTS] < len(new) + 500


def test_a_request_from_before_a_reload_does_not_start_the_reading_over(tmp_path):
    path, logdir = write_events(tmp_path, graph_event(small_graph())), Logdir.at(str(tmp_path))
    before = logdir._catalog()
    with path.open("ab") as file:
        file.write(scalar_event(1))
    logdir.refresh()
    logdir.listing(".")
    with counted_reads() as read:
        assert before.plans(".").plans
    assert not read


def test_a_reload_does_not_read_an_unsupported_profile_again(tmp_path):
    (tmp_path / "local.trace").write_bytes(b"\x0a\x00")
    logdir = Logdir.at(str(tmp_path))
    first = logdir.listing(".")
    with counted_reads() as read:
        logdir.refresh()
        assert logdir.listing(".") == first
    assert first.findings and not read


def test_listing_and_opening_parse_a_record_once(run):
    with mock.patch.object(items, "read_contents", wraps=items.read_contents) as parse:
        assert tb_opgraph.load(run).profiled_steps
    assert parse.call_count == 1


def test_large_constants_count_towards_the_cache_bound(tmp_path, monkeypatch):
    monkeypatch.setenv("TB_OPGRAPH_CACHE_MIB", "8")
    weights = {"value": {"tensor": {"dtype": 1, "tensor_content": bytes(4 << 20)}}}
    for run in "ab":
        write_events(tmp_path / run, graph_event(graph(node("c", "Const") | {"attr": weights})))
    logdir = Logdir.at(str(tmp_path))
    first = logdir.snapshot("a")
    assert logdir.snapshot("a") is first
    logdir.snapshot("b")
    assert logdir.snapshot("a") is not first


@pytest.mark.parametrize("models", [1, 40])
def test_each_of_many_trainings_is_matched_with_few_graphs(tmp_path, models):
    """Their profiles have no start time, so the folders' names date them."""
    for number in range(40):
        layer, start = f"net{number % models}/dense/MatMul", 1.7e9 + 60 * number
        names = [layer, f"gradient_tape/{layer}"]
        step = graph_event(graph(*(node(name, "MatMul") for name in names)), wall_time=start)
        write_events(tmp_path, step, name=f"events.out.tfevents.{start:.0f}")
        session = time.strftime("plugins/profile/%Y_%m_%d_%H_%M_%S", time.gmtime(start + 3605))
        (tmp_path / session).mkdir(parents=True)
        ran = [profiles.event(f"{name}:MatMul", 5 * n, 4) for n, name in enumerate(names)]
        data = profiles.xspace({"/host:CPU": {"main": ran}})
        (tmp_path / session / "host.xplane.pb").write_bytes(data)
    with (
        mock.patch.object(pairing, "match", wraps=pairing.match) as match,
        mock.patch.object(catalog, "folder_times", wraps=pairing.folder_times) as dating,
    ):
        found = Logdir.at(str(tmp_path)).listing(".").snapshots
    assert len(found) == 40 and found[0].name == "graph (40) + 2023_11_14_23_52_25"
    assert (match.call_count, dating.call_count) == (40, 1)


def test_listing_and_opening_read_and_parse_a_json_trace_once(tmp_path):
    named = {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "/host:CPU"}}
    ran = {"ph": "X", "pid": 1, "name": "net/dense/MatMul:MatMul", "ts": 0, "dur": 5}
    data = gzip.compress(json.dumps({"traceEvents": [named, ran]}).encode())
    (tmp_path / "host.trace.json.gz").write_bytes(data)
    logdir = Logdir.at(str(tmp_path))
    logdir.listing(".")
    with counted_reads() as read, mock.patch.object(chrome_trace, "read_slices") as parse:
        assert logdir.snapshot(".").profiled_steps
    assert not read and not parse.called
