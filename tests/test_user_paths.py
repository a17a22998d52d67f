"""What PATH can be, and what opening it leaves untouched."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import tb_opgraph
from tb_opgraph.export.json_export import json_chunks
from tb_opgraph.model.errors import LogError
from tests.support.event_files import graph, graph_event, node, write_events
from tests.support.page_logs import ODD_RUN, STEPS, page_logs  # noqa: F401


@pytest.fixture
def run(page_logs):  # noqa: F811
    return page_logs / "two_devices"


def test_several_runs_need_a_choice(run):
    with pytest.raises(LogError, match=r"holds 6 runs with snapshots: 'graph_only'.*--run"):
        tb_opgraph.load(run.parent)
    with pytest.raises(LogError, match=r"no run 'gone'\. Its runs: 'graph_only'"):
        tb_opgraph.load(run.parent, "gone")
    with pytest.raises(LogError, match=r"no snapshot 'gone'\. Its snapshots: 'step \+"):
        tb_opgraph.load(run, snapshot="gone")
    assert tb_opgraph.load(run.parent, f"./{ODD_RUN}/").run == ODD_RUN


@pytest.mark.parametrize("name", ["..", "../model", "/", "plugins/../.."])
def test_a_run_cannot_be_outside_the_logdir(run, name):
    with pytest.raises(LogError, match="has no run"):
        tb_opgraph.load(run, name)


def test_a_single_file_or_a_profiles_folder(run, tmp_path):
    events, xplane = next(run.glob("*tfevents*")), next(run.rglob("*.xplane.pb"))
    for path in (events, shutil.copy(events, tmp_path / "renamed")):
        snapshot = tb_opgraph.load(path)
        assert (snapshot.name, snapshot.profiled_steps) == ("step", 0)
    for path in (xplane, xplane.parent, xplane.parent.parent):
        snapshot = tb_opgraph.load(path)
        assert snapshot.profiled_steps == STEPS
        assert "graph" not in {op.origin for op in snapshot.ops}


def test_an_event_file_that_quotes_an_export_is_an_event_file(tmp_path):
    quoting = node("c", "Const") | {"attr": {"text": {"s": b'{"format": "tb-opgraph"}'}}}
    assert len(tb_opgraph.load(write_events(tmp_path, graph_event(graph(quoting)))).ops) == 1


def test_an_export_knows_its_run(run, tmp_path):
    (path := tmp_path / "step.json").write_bytes(b"".join(json_chunks(tb_opgraph.load(run))))
    assert tb_opgraph.load(path, ".").profiled_steps == STEPS
    with pytest.raises(LogError, match=r"is an export of run '\.', not of 'train'"):
        tb_opgraph.load(path, "train")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "is empty"),
        (b"loss,step\n", "is no event file, graph.pbtxt, profile or tb-opgraph export"),
        (json.dumps({"loss": 1}).encode(), "is no event file"),
        (None, "No such file"),
    ],
)
def test_a_file_that_is_no_log(tmp_path, content, reason):
    if content is not None:
        (tmp_path / "other").write_bytes(content)
    with pytest.raises(LogError, match=f"other.*{reason}"):
        tb_opgraph.load(tmp_path / "other")


def test_a_pipe_is_refused_instead_of_awaited(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(LogError, match="is a pipe"):
        tb_opgraph.load(tmp_path / "pipe")


def test_viewing_writes_nothing_and_imports_no_tensorflow(run):
    def state():
        return {path: path.stat().st_mtime_ns for path in [run, *run.rglob("*")]}

    before = state()
    code = "import sys, tb_opgraph; print(tb_opgraph.load(sys.argv[1]).run, *sys.modules)"
    name, *modules = subprocess.check_output([sys.executable, "-c", code, run], text=True).split()
    assert name == "."
    assert not {"tensorflow", "keras", "fsspec"} & set(modules)
    assert state() == before


def test_a_run_with_only_keras_layers_is_no_rival(run, tmp_path):
    from tests.support import drawn_steps

    drawn_steps.log_keras_json(tmp_path, drawn_steps.branching_model())
    assert tb_opgraph.load(tmp_path).run == "train"
    shutil.copytree(run, tmp_path / "step")
    assert tb_opgraph.load(tmp_path).run == "step"
