import pytest

from tb_opgraph.logdir import Logdir
from tests.support.page_logs import page_logs  # noqa: F401
from tests.support.routes import Routes
from tests.support.simulated_logs import simulated_logs  # noqa: F401


@pytest.fixture(scope="session")
def logdir(page_logs):  # noqa: F811
    return Logdir.at(str(page_logs))


@pytest.fixture(scope="session")
def routes(logdir):
    return Routes(logdir)


@pytest.fixture(scope="session")
def model(logdir):
    return logdir.snapshot("model")


@pytest.fixture(scope="session")
def gpu_routes(simulated_logs):  # noqa: F811
    return Routes(Logdir.at(str(simulated_logs)))
