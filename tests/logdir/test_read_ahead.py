"""What is read when TensorBoard starts, before the tab is opened."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tb_opgraph.logdir
from tb_opgraph.logdir import Logdir, files
from tb_opgraph.model import limits
from tests.support.event_files import graph_event, small_graph, write_events
from tests.support.read_counts import counted_reads


def test_the_default_snapshot_then_opens_without_reading(run, tmp_path):
    logdir = Logdir.at(str(tmp_path))
    logdir.read_ahead()
    with counted_reads() as reads:
        logdir.refresh()
        assert logdir.snapshot(logdir.default_run()).profiled_steps
    assert reads == {}


def test_older_runs_are_left_alone(run, tmp_path):
    older = write_events(tmp_path / "older", graph_event(small_graph()))
    older = older.rename(older.with_name("older.tfevents"))
    os.utime(older, (1, 1))
    with counted_reads() as reads:
        Logdir.at(str(tmp_path)).read_ahead()
    assert reads and older.name not in reads


def test_logs_that_come_later_are_seen_by_the_first_request(run, tmp_path):
    logdir = Logdir.at(str(tmp_path))
    logdir.read_ahead()
    shutil.copytree(run, tmp_path / "later")
    assert logdir.runs() == ["later", "run"]


@pytest.mark.parametrize(
    ("allowed_mib", "name", "size"),
    [
        ("0", "more.tfevents", 0),
        ("4", "more.tfevents", 4 << 20),
        ("4", "graph.pbtxt", 1 << 20),
        # The run's profile may belong to this one, so that listing the run can read it.
        ("4", "below/more.tfevents", 4 << 20),
    ],
)
def test_nothing_is_read_of_logs_over_the_bound(run, monkeypatch, allowed_mib, name, size):
    monkeypatch.setenv(limits.READ_AHEAD.variable, allowed_mib)
    (run / name).parent.mkdir(exist_ok=True)
    (run / name).write_bytes(bytes(size))
    os.utime(run / name, (1, 1))
    with counted_reads() as reads:
        Logdir.at(str(run)).read_ahead()
    assert reads == {}


def test_a_remote_logdir_is_not_even_listed(monkeypatch):
    walked = []
    monkeypatch.setattr(files, "walk", lambda root: walked.append(root) or ())
    Logdir.at("memory://logs").read_ahead()
    assert walked == []


def test_a_request_joins_the_load_and_follows_its_progress(run, monkeypatch):
    began, loads, stages = threading.Event(), [], []
    load, logdir = tb_opgraph.logdir.load_snapshot, Logdir.at(str(run))

    def load_once_joined(*arguments):
        loads.append(arguments)
        began.set()
        while sum(map(len, logdir._watchers.values())) < 2:
            threading.Event().wait(0.01)
        return load(*arguments)

    monkeypatch.setattr(tb_opgraph.logdir, "load_snapshot", load_once_joined)
    with ThreadPoolExecutor() as pool:
        pool.submit(logdir.read_ahead)
        assert began.wait(60)
        logdir.snapshot(".", progress=lambda stage, fraction: stages.append(stage))
    assert len(loads) == 1
    assert "Analysing the step" in stages
