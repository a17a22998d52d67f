import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from tensorboard.plugins.base_plugin import TBContext

from tb_opgraph.logdir import Logdir
from tb_opgraph.plugin import OpGraphPlugin, host


def plugin_for(logdir="", spec=""):
    return OpGraphPlugin(TBContext(logdir=str(logdir), flags=SimpleNamespace(logdir_spec=spec)))


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(host, "ACTIVE_WAIT_SECONDS", 60)


def test_it_becomes_active_when_logs_appear(patient, page_logs, tmp_path):
    plugin = plugin_for(tmp_path)
    assert not plugin.is_active()
    shutil.copytree(page_logs / "profile_only", tmp_path / "run")
    assert plugin.is_active()


def test_it_reads_a_logdir_spec(patient, page_logs):
    assert plugin_for(spec=f"a:{page_logs / 'model'}").is_active()
    assert not plugin_for().is_active()


def test_a_listing_that_hangs_does_not_hold_up_tensorboard(tmp_path, monkeypatch):
    release, listings = threading.Event(), []
    monkeypatch.setattr(
        Logdir, "has_log_files", lambda self: listings.append(self) or release.wait()
    )
    plugin = plugin_for(tmp_path)
    try:
        assert plugin.is_active()
        assert plugin.is_active()
        assert len(listings) <= 1
    finally:
        release.set()


def test_starting_tensorboard_imports_no_analysis():
    code = "import sys, tb_opgraph.plugin; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = ("tensorflow", "fsspec", "regex", "tb_opgraph.analysis", "tb_opgraph.readers")
    assert [name for name in modules if name.startswith(heavy)] == []


def test_it_reads_ahead_once_tensorboard_has_its_routes(tmp_path, monkeypatch):
    has_read = threading.Event()
    monkeypatch.setattr(Logdir, "read_ahead", lambda self: has_read.set())
    plugin_for(tmp_path).get_plugin_apps()
    assert has_read.wait(60)
