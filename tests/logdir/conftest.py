import shutil

import pytest

from tests.support.page_logs import page_logs  # noqa: F401


@pytest.fixture
def run(page_logs, tmp_path):  # noqa: F811
    """A copy of a small traced and profiled training step, as the run `run` of `tmp_path`."""
    return shutil.copytree(page_logs / "two_devices", tmp_path / "run")


@pytest.fixture
def events(run):
    return next(run.glob("*tfevents*"))


@pytest.fixture
def xplane(run):
    return next(run.rglob("*.xplane.pb"))
