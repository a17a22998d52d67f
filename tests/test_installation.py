"""The package as a user gets it: built, and installed where there is no TensorFlow and no Node."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.support.tensorboard_server import tensorboard

ROOT = Path(__file__).resolve().parents[1]
STORED_RUN = ROOT / "tests" / "compatibility" / "version_1" / "logdir"


def call(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(params=["wheel", "git"])
def requirement(request, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    if request.param == "git":
        return f"git+{ROOT.as_uri()}"
    for name in call("git", "ls-files", "-z", cwd=ROOT).strip("\0").split("\0"):
        if name.startswith("tb_opgraph/") or "/" not in name:
            (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / "source" / name)
    # By way of the source archive, which must be whole too.
    call(sys.executable, "-m", "build", "--installer=uv", tmp_path / "source", "-o", tmp_path)
    return next(tmp_path.glob("*.whl"))


def test_the_tab_and_the_export_work_in_an_empty_environment(requirement, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    python = tmp_path / "env" / "bin" / "python"
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    call(sys.executable, "-m", "uv", "pip", "install", "--python", python, requirement)
    assert "tensorflow" not in call(sys.executable, "-m", "uv", "pip", "freeze", "--python", python)
    export = json.loads(call(python.with_name("tb-opgraph"), "export", STORED_RUN))
    assert {op["phase"] for op in export["ops"] if op["timing"]} >= {"forward", "backward"}
    with tensorboard("--logdir", STORED_RUN, python=python) as url:
        plugin = json.load(urlopen(f"{url}data/plugins_listing"))["opgraph"]
        assert (plugin["enabled"], plugin["tab_name"]) == (True, "Op Graph")
        for name in ("index.js", "index.css", "layout_worker.js"):
            served = urlopen(f"{url}data/plugin/opgraph/{name}").read()
            assert served.strip()
        assert json.load(urlopen(f"{url}data/plugin/opgraph/export?run=.")) == export
