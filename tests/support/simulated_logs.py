"""Simulated GPUs for the page's tests: one with a backlog, and a job with a straggler."""

import pytest

from tests.support.gpu_simulator import Training, write_traces

ONE_GPU = Training()
LATE_RANK = 5
JOB = Training(ranks=8, slow_loaders={LATE_RANK: 30_000.0}, clock_gap_us=40_000.0)


@pytest.fixture(scope="session")
def simulated_logs(tmp_path_factory):
    """Runs: one_gpu and job."""
    logs = tmp_path_factory.mktemp("simulated_logs")
    write_traces(ONE_GPU, logs / "one_gpu")
    write_traces(JOB, logs / "job")
    return logs
