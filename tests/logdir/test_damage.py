"""Damage, limits and a failing file system cost only what they touch, and are named."""

import contextlib
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tb_opgraph
from tb_opgraph.logdir import Logdir, files
from tb_opgraph.model import limits
from tb_opgraph.model.errors import LogError
from tests.support.event_files import (
    event,
    graph,
    graph_event,
    node,
    scalar_event,
    small_graph,
    write_events,
)


def about(path, snapshot):
    return [finding.code for finding in snapshot.findings if path.name in finding.message]


def has_graph(snapshot):
    return any(op.origin == "graph" for op in snapshot.ops)


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x04
    path.write_bytes(content)


@contextlib.contextmanager
def refusing(path):
    """Permissions do not bind root, as whom CI runs."""

    def open_but_one(name, mode):
        if name == str(path):
            raise PermissionError(13, "Permission denied")
        return open(name, mode)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "open", open_but_one, raising=False)
        yield


@given(st.data())
def test_a_cut_file_gives_all_before_the_cut(tmp_path_factory, data):
    last = graph_event(small_graph("second"))
    folder = tmp_path_factory.mktemp("cut")
    kept = data.draw(st.integers(1, len(last) - 1))
    path = write_events(folder, graph_event(small_graph("first")), last[:kept])
    snapshot = tb_opgraph.load(folder)
    assert "first/dense/MatMul" in snapshot.ops_by_name
    assert about(path, snapshot) == ["cut_file"]


def test_no_flipped_byte_of_a_graph_is_shown_or_goes_unreported(tmp_path):
    last = graph_event(small_graph("second"), wall_time=1.8e9)
    for offset in range(-len(last), 0):
        path = write_events(tmp_path, graph_event(small_graph("first")), last)
        flip(path, offset)
        snapshot = tb_opgraph.load(tmp_path)
        assert list(snapshot.ops_by_name) == ["x", "first/dense/MatMul"]
        assert about(path, snapshot) == ["damaged_file"], offset


def test_a_corrupt_trace_leaves_the_profile(run, events):
    flip(events, events.stat().st_size // 2)
    snapshot = tb_opgraph.load(run)
    assert snapshot.profiled_steps and not has_graph(snapshot)
    assert about(events, snapshot) == ["damaged_file"]


def test_records_behind_a_corrupt_one_are_read_and_many_failures_are_one_finding(tmp_path):
    path = write_events(tmp_path, *[event(graph_def=b"\x0a\x7f")] * 50, graph_event(small_graph()))
    snapshot = tb_opgraph.load(tmp_path)
    assert has_graph(snapshot) and about(path, snapshot) == ["damaged_file"]
    assert "49 more" in snapshot.findings[0].message


@pytest.mark.parametrize("kept", [0, 1000])
def test_a_broken_profile_leaves_the_graph(run, xplane, kept):
    xplane.write_bytes(xplane.read_bytes()[:kept])
    snapshot = tb_opgraph.load(run)
    assert has_graph(snapshot) and not snapshot.profiled_steps
    assert about(xplane, snapshot) == ["damaged_file"]


def test_a_broken_profile_under_the_parent_folder_is_named_in_the_run(run, xplane, tmp_path):
    xplane.write_bytes(b"\xff")
    shutil.move(run / "plugins", tmp_path)
    assert about(xplane, tb_opgraph.load(tmp_path)) == ["damaged_file"]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("events.out.tfevents.1", b"", "is empty"),
        ("events.out.tfevents.1", b"<html>Access denied</html>", "is no event file"),
        ("events.out.tfevents.1", bytes(100), "is corrupt from byte 0"),
        ("graph.pbtxt", b"", "is empty"),
        ("graph.pbtxt", b'node { name: "a', "not a readable text GraphDef"),
        ("graph.pbtxt", b"a {" * 5000, "not a readable text GraphDef"),
        ("host.xplane.pb", b"", "is empty"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_run_says_why_and_leaves_the_others(run, tmp_path, name, content, reason):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / name).write_bytes(content)
    assert tb_opgraph.load(tmp_path).run == Logdir.at(str(tmp_path)).default_run() == "run"
    for path in (tmp_path / "broken", tmp_path / "broken" / name):
        with pytest.raises(LogError, match=f"{name}.*{reason}"):
            tb_opgraph.load(path)


def test_companion_files_are_no_damage(run, events, xplane):
    for name in (f"._{events.name}", f".{events.name}.crc", f"{events.name}.profile-empty"):
        (run / name).write_bytes(b"not records at all")
    xplane.with_name(f"._{xplane.name}").write_bytes(b"\xff")
    os.mkfifo(run / "events.out.tfevents.pipe")
    assert Logdir.at(str(run)).listing(".").findings == []


@pytest.mark.parametrize("part", ["events", "xplane"])
def test_an_unreadable_file_is_read_once_it_can_be(run, request, part):
    path, logdir = request.getfixturevalue(part), Logdir.at(str(run))
    with refusing(path):
        assert about(path, logdir.snapshot(".")) == ["unreadable_file"]
    logdir.refresh()
    snapshot = logdir.snapshot(".")
    assert has_graph(snapshot) and snapshot.profiled_steps and not about(path, snapshot)


def test_a_profile_that_fails_only_while_loading_is_not_kept_as_broken(run, xplane):
    logdir = Logdir.at(str(run))
    logdir.listing(".")
    logdir._profile_reader._listed.discard(lambda _: True)
    with refusing(xplane):
        snapshot = logdir.snapshot(".")
    assert has_graph(snapshot) and about(xplane, snapshot) == ["unreadable_file"]
    logdir.refresh()
    assert logdir.snapshot(".").profiled_steps


def test_an_unreadable_folder_is_named(run, tmp_path, monkeypatch):
    (tmp_path / "private").mkdir()
    scandir = os.scandir

    def refuse_private(path):
        if str(path).endswith("private"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse_private)
    logdir = Logdir.at(str(tmp_path))
    assert logdir.runs() == ["run"]
    assert logdir.findings()[0].message.endswith("private: Permission denied")


def test_files_that_vanish_after_the_listing(run, events, tmp_path):
    logdir = Logdir.at(str(tmp_path))
    assert logdir.runs() == ["run"]
    shutil.rmtree(run)
    with pytest.raises(LogError, match=f"{events.name}: No such file"):
        logdir.snapshot("run")
    logdir.refresh()
    assert logdir.runs() == []


def test_links_are_followed_but_not_in_circles(run, tmp_path):
    logs = tmp_path / "logs"
    write_events(logs / "own", scalar_event(0))
    write_events(tmp_path / "beside", scalar_event(0))
    links = {"own/self": ".", "own/up": "../..", "latest": "own", "ping": "pong", "pong": "ping"}
    for name, target in {**links, "linked": run, "events.out.tfevents.gone": "nowhere"}.items():
        (logs / name).symlink_to(target)
    assert Logdir.at(str(logs)).runs() == ["linked", "own"]
    with pytest.raises(LogError, match="ping: Too many levels of symbolic links"):
        tb_opgraph.load(logs / "ping")


def test_a_file_past_the_limit_is_not_read(run, xplane):
    os.truncate(xplane, 3 << 30)
    (finding,) = (f for f in tb_opgraph.load(run).findings if f.code == "over_limit")
    assert xplane.name in finding.message and "TB_OPGRAPH_MAX_FILE_MIB" in finding.message


@pytest.mark.parametrize(
    ("variable", "name"),
    [
        ("TB_OPGRAPH_MAX_FILE_MIB", "events.out.tfevents.1"),
        ("TB_OPGRAPH_MAX_OPS", "events.out.tfevents.1"),
        ("TB_OPGRAPH_MAX_PBTXT_MIB", "graph.pbtxt"),
    ],
)
def test_limits_name_their_variable_and_can_be_raised(tmp_path, monkeypatch, variable, name):
    large = graph(node("a", "Const"), node("b" * (1 << 20), "Relu", "a"))
    write_events(tmp_path, graph_event(large), name=name)
    if name == "graph.pbtxt":
        (tmp_path / name).write_text(str(small_graph()) + "\n#" + "." * (1 << 20))
    monkeypatch.setenv(variable, "1")
    with pytest.raises(LogError, match=f"{name}.*over the limit of 1 .*{variable}"):
        tb_opgraph.load(tmp_path)
    monkeypatch.setenv(variable, "lots")
    with pytest.raises(LogError, match=f"{variable} must be a whole number"):
        tb_opgraph.load(tmp_path)
    monkeypatch.setenv(variable, "2")
    assert len(tb_opgraph.load(tmp_path).ops) == 2


def test_the_manual_lists_every_limit_with_its_default():
    manual = (Path(__file__).parents[2] / "docs" / "logs.md").read_text(encoding="utf-8")
    shared = [each for each in vars(limits).values() if isinstance(each, limits.Limit)]
    for limit in shared:
        assert f"| `{limit.variable}` | {limit.default} |" in manual
