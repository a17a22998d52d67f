"""--logdir_spec, and remote logdirs on fsspec's in-memory file system."""

import collections
import shutil
import sys
from types import SimpleNamespace

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.registry import _registry as REGISTRY
from tensorboard.plugins.base_plugin import TBContext

import tb_opgraph
from tb_opgraph.export.json_export import json_chunks
from tb_opgraph.logdir import Logdir
from tb_opgraph.logdir.runs import roots_of_spec
from tb_opgraph.model.errors import LogError
from tb_opgraph.plugin import OpGraphPlugin, host
from tests.support.event_files import graph_event, small_graph
from tests.support.page_logs import ODD_RUN


@pytest.mark.parametrize(
    ("spec", "roots"),
    [
        ("a:/x,b:y/z,", [("a", "/x"), ("b", "y/z")]),
        ("/x:1,b:memory://y", [("", "/x:1"), ("b", "memory://y")]),
        ("memory://x/,y", [("memory://x", "memory://x/"), ("y", "y")]),
        ("a:x,a:y", [("a:x", "x"), ("a:y", "y")]),
    ],
)
def test_the_forms_of_a_logdir_spec(spec, roots):
    assert roots_of_spec(spec) == roots


def test_a_missing_root_leaves_the_others(run, tmp_path):
    logdir = Logdir.from_spec(f"one:{run},gone:{tmp_path / 'gone'},all:{tmp_path}")
    assert logdir.runs() == ["all/run", "one"]
    assert logdir.snapshot("one").profiled_steps
    assert "gone: No such file" in logdir.findings()[0].message
    assert not Logdir.at(str(tmp_path / "gone")).has_log_files()


@pytest.fixture
def bucket():
    system = fsspec.filesystem("memory")
    yield system
    system.store.clear()
    system.pseudo_dirs[:] = [""]


@pytest.fixture
def calls(monkeypatch):
    counts = collections.Counter()

    def counting(name, method):
        def call(*arguments, **options):
            counts[name] += 1
            return method(*arguments, **options)

        return call

    for name in ("find", "cat_file"):
        monkeypatch.setattr(MemoryFileSystem, name, counting(name, getattr(MemoryFileSystem, name)))
    return counts


def upload(bucket, folder, target):
    for path in folder.rglob("*"):
        if path.is_file():
            bucket.pipe_file(f"{target}/{path.relative_to(folder)}", path.read_bytes())


@pytest.mark.parametrize("name", [ODD_RUN, "a::b"])
def test_a_remote_logdir_reads_like_a_local_one(bucket, run, tmp_path, name):
    shutil.move(run, tmp_path / name)
    upload(bucket, tmp_path, "/logs")
    local, remote = (tb_opgraph.load(path, name) for path in (tmp_path, "memory://logs/"))
    assert b"".join(json_chunks(remote)) == b"".join(json_chunks(local))


def test_a_remote_file_and_a_remote_profile_beside_train(bucket, run, events):
    bucket.pipe_file(f"/logs/train/{events.name}", events.read_bytes())
    upload(bucket, run / "plugins", "/logs/plugins")
    assert tb_opgraph.load("memory://logs/train").profiled_steps
    assert tb_opgraph.load(f"memory://logs/train/{events.name}").name == "step"


def test_one_listing_call_finds_all_runs_and_a_reload_opens_only_what_changed(bucket, run, calls):
    for number in range(20):
        upload(bucket, run, f"/logs/run{number}")
    calls.clear()
    logdir = Logdir.at("memory://logs")
    assert len(logdir.runs()) == 20
    assert calls == {"find": 1}
    logdir.snapshot("run0")
    bucket.pipe_file("/logs/run0/events.out.tfevents.2", graph_event(small_graph()))
    calls.clear()
    logdir.refresh()
    assert "net/dense/MatMul" in logdir.snapshot("run0", "graph").ops_by_name
    assert calls == {"find": 1, "cat_file": 2}


def test_a_failing_store_gives_its_reason_and_recovers(bucket, run, monkeypatch):
    def refuse(*arguments, **options):
        raise RuntimeError("the token has expired")

    upload(bucket, run, "/logs")
    logdir = Logdir.at("memory://logs")
    with monkeypatch.context() as patch:
        patch.setattr(MemoryFileSystem, "find", refuse)
        assert "the token has expired" in logdir.findings()[0].message
    logdir.refresh()
    assert logdir.runs() == ["."]


@pytest.mark.parametrize(("scheme", "package"), [("gs", "gcsfs"), ("s3", "s3fs")])
def test_the_missing_package_is_named(monkeypatch, scheme, package):
    for protocol in {scheme, "gcs", "s3a"}:  # fsspec remembers what another test imported
        monkeypatch.delitem(REGISTRY, protocol, raising=False)
    monkeypatch.setitem(sys.modules, package, None)  # also where it is installed
    monkeypatch.setattr(host, "ACTIVE_WAIT_SECONDS", 60)
    url = f"{scheme}://bucket/logs"
    with pytest.raises(LogError, match=f"pip install {package}"):
        tb_opgraph.load(url)
    assert f"pip install {package}" in Logdir.at(url).findings()[0].message
    assert OpGraphPlugin(TBContext(logdir=url, flags=SimpleNamespace())).is_active()


@pytest.mark.parametrize(
    ("url", "reason"), [("memory://nothing", "No such file"), ("nonsense://a", "not known")]
)
def test_a_url_that_leads_nowhere(url, reason):
    with pytest.raises(LogError, match=f"{url}.*{reason}"):
        tb_opgraph.load(url)
