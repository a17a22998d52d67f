import pytest

from tests.support.training import assert_nothing_is_left_running, capture_warnings


@pytest.fixture
def logdir(tmp_path):
    return tmp_path / "logs"


@pytest.fixture(autouse=True)
def clean_capture(tf, tmp_path):
    """No test may leave a capture running, or cause a warning that it did not ask for."""
    with capture_warnings() as warned:
        yield
    assert warned == []
    assert_nothing_is_left_running(tf, tmp_path)
