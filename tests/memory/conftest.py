from tests.support.memory_logs import memory_logs  # noqa: F401
