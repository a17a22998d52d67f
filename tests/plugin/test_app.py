import gc
import itertools
import os
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tb_opgraph.logdir import Logdir
from tb_opgraph.plugin.routes import JSON_ROUTES
from tests.support.page_logs import ODD_RUN, STEPS
from tests.support.routes import Routes

ROUTES = sorted({*JSON_ROUTES, "export"} - {"refresh"})
VIEW_ROUTES = ["outline", "overview", "ops", "op_choices", "layers", "devices", "export"]
PARAMETERS = [
    "snapshot", "step", "q", "regex", "op", "layer", "phase", "type", "device", "finding", "sort",
    "order", "group", "open", "columns", "offset", "limit", "locate", "plumbing", "format",
]  # fmt: skip
VALUES = ["", "0", "1", "-1", "1e3", "²", "9" * 30, "type", "name", "self", "net", "[", "\0", ".."]


@pytest.mark.parametrize("route", VIEW_ROUTES)
@pytest.mark.parametrize("run", ["graph_only", "profile_only", "markup", ODD_RUN])
def test_every_view_answers_for_every_kind_of_snapshot(routes, run, route):
    assert routes.json(route, run=run)


@pytest.mark.parametrize(
    ("route", "parameters", "status", "reason"),
    [
        ("nothing", {}, 404, "nothing"),
        ("ops", {"run": "gone"}, 404, "gone"),
        ("ops", {"run": "../page_logs/model"}, 404, "../page_logs/model"),
        ("ops", {"snapshot": "../two_devices"}, 404, "../two_devices"),
        ("ops", {"step": 4}, 404, "no step 4"),
        ("ops", {"step": -1}, 400, "whole number"),
        ("ops", {"limit": 1001}, 400, "at most 1000"),
        ("ops", {"phase": "sideways"}, 400, "one of input, forward"),
        ("ops", {"sort": "outputs"}, 400, "'sort'"),
        ("ops", {"columns": "colour"}, 400, "colour"),
        ("ops", {"q": "(", "regex": 1}, 400, "Not a regular expression"),
        ("ops", {"q": "a " * 21}, 400, "20 words"),
        ("ops", {"finding": 99}, 404, "no finding 99"),
        ("op", {}, 400, "'op' is missing"),
        ("op", {"op": "gone"}, 404, "no op 'gone'"),
        ("layer", {"layer": "gone"}, 404, "no layer 'gone'"),
        ("export", {"format": "xml"}, 400, "json, csv"),
    ],
)
def test_a_bad_request_gets_a_reason(routes, route, parameters, status, reason):
    response = routes.get(route, **{"run": "model", **parameters})
    assert response.status_code == status
    assert reason in response.json["error"]


@settings(max_examples=400)
@given(
    st.sampled_from(ROUTES),
    st.sampled_from(["two_devices", "graph_only", "scalars", "", "\0", "/"]),
    st.dictionaries(st.sampled_from(PARAMETERS), st.sampled_from(VALUES) | st.text(), max_size=3),
)
def test_no_parameters_give_a_500(routes, route, run, parameters):
    response = routes.get(route, run=run, **parameters)
    assert response.status_code < 500, response.text


def test_the_page_is_served_and_revalidated(routes):
    first = routes.once("index.js")
    again = routes.client.get("/index.js", headers={"If-None-Match": first.headers["ETag"]})
    assert (first.mimetype, again.status_code) == ("text/javascript", 304)


def test_a_slow_load_reports_progress_blocks_nothing_and_runs_once(page_logs, monkeypatch):
    logdir = Logdir.at(str(page_logs))
    load, release, slow_loads = logdir.snapshot, threading.Event(), []

    def slow_for_model(run, name, progress, rank):
        if run == "model" and not release.is_set():
            slow_loads.append(run)
            progress("Reading the profile", 0.5)
            release.wait()
        return load(run, name, progress)

    monkeypatch.setattr(logdir, "snapshot", slow_for_model)
    routes = Routes(logdir)
    try:
        with ThreadPoolExecutor() as pool:
            waiting = list(pool.map(lambda name: routes.once(name, run="model"), ["ops", "layers"]))
        assert [response.status_code for response in waiting] == [202, 202]
        assert routes.once("ops", run="model").json == {
            "stage": "Reading the profile",
            "fraction": 0.5,
        }
        assert routes.json("outline", run="two_devices")["op_count"] > 0
    finally:
        release.set()
    assert routes.json("outline", run="model")["op_count"] > 0
    assert slow_loads == ["model"]


def test_what_routes_derive_does_not_keep_a_snapshot_alive(page_logs):
    logdir = Logdir.at(str(page_logs))
    routes = Routes(logdir)
    before = set(threading.enumerate())
    for route in ROUTES:
        for step in ("", 1):
            routes.get(route, run="two_devices", step=step, q="a", op="decoder/project").close()
    snapshot = weakref.ref(logdir.snapshot("two_devices"))
    for thread in set(threading.enumerate()) - before:
        thread.join()
    del logdir, routes
    gc.collect()
    assert snapshot() is None


def test_refresh_finds_new_runs_and_keeps_the_revision_of_old_ones(page_logs, tmp_path):
    shutil.copytree(page_logs / "graph_only", tmp_path / "first")
    routes = Routes(Logdir.at(str(tmp_path)))
    revision = routes.json("outline", run="first")["revision"]
    shutil.copytree(page_logs / "two_devices", tmp_path / "second")
    routes.json("refresh")
    assert routes.json("runs")["runs"] == ["first", "second"]
    assert routes.json("outline", run="first")["revision"] == revision


def test_a_folder_name_that_is_not_utf8_is_a_run_like_any_other(page_logs, tmp_path):
    for name in ("good", os.fsdecode(b"caf\xe9")):
        shutil.copytree(page_logs / "graph_only", tmp_path / name)
    routes = Routes(Logdir.at(str(tmp_path)))
    runs = routes.json("runs")["runs"]
    assert len(runs) == 2
    assert [routes.json("outline", run=run)["run"] for run in runs] == runs


def test_eight_clients_get_no_error_while_logs_grow(page_logs, tmp_path, monkeypatch):
    monkeypatch.setenv("TB_OPGRAPH_CACHE_MIB", "0")
    source, live = page_logs / "two_devices", tmp_path / "live"
    shutil.copytree(page_logs / "graph_only", live)
    routes, written = Routes(Logdir.at(str(tmp_path))), threading.Event()

    def ask(first):
        statuses = set()
        for count in itertools.count(first):
            routes.json("refresh")
            response = routes.get(VIEW_ROUTES[count % len(VIEW_ROUTES)], run="live")
            statuses.add((response.status_code, bool(response.data)))
            if written.is_set():
                break
        return statuses

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(ask, first) for first in range(8)]
        try:
            for path in sorted(path for path in source.rglob("*") if path.is_file()):
                data, copy = path.read_bytes(), live / path.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                for start in range(0, len(data), piece := len(data) // 4 + 1):
                    with copy.open("ab") as file:
                        file.write(data[start : start + piece])
                    routes.json("outline", run="live")
        finally:
            written.set()
    assert set().union(*(client.result() for client in clients)) == {(200, True)}
    routes.json("refresh")
    assert len(routes.json("outline", run="live")["steps"]) == STEPS
