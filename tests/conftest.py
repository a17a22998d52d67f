import os
import pathlib
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

REAL_LOGS = pathlib.Path(__file__).resolve().parents[2] / "shared" / "real_logs"


@pytest.fixture(autouse=True)
def _no_terminal_width(monkeypatch):
    """Importing readline exports COLUMNS, which pytest's workers then inherit."""
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture(autouse=True, scope="session")
def _ctrl_c_interrupts():
    """A shell that runs the tests in the background has them ignore the signal."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def real_logs():
    """Logdirs that other people made, which the project does not ship."""
    if not REAL_LOGS.is_dir():
        pytest.skip("needs third-party logdirs in ../shared/real_logs")
    return REAL_LOGS


def _with_two_cpus():
    import tensorflow

    cpu = tensorflow.config.list_physical_devices("CPU")[0]
    logical = [tensorflow.config.LogicalDeviceConfiguration()] * 2
    tensorflow.config.set_logical_device_configuration(cpu, logical)
    return tensorflow


def pytest_collection_finish():
    """Devices cannot be set after TensorFlow's first op, whichever test runs that."""
    if "tensorflow" in sys.modules:
        _with_two_cpus()


@pytest.fixture(scope="session")
def tf():
    """TensorFlow with two logical CPUs."""
    return _with_two_cpus()
