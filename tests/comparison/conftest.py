from tests.support.compare_logs import compare_logs, versions  # noqa: F401
