"""Work on a second core. Threads would take turns, as most of the work is Python's."""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Result = TypeVar("Result")


def can_fork() -> bool:
    """Elsewhere, and beside other threads, a fork is not safe."""
    is_safe = sys.platform == "linux" and threading.active_count() == 1
    return is_safe and len(os.sched_getaffinity(0)) > 1


class Forked:
    """Does jobs in a child process, one after the other. A fork has all modules and arguments
    already, which a new interpreter would take longer to load than the jobs take."""

    def __init__(self, jobs: Sequence[Callable[[], Any]]) -> None:
        reading, writing = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                # Whoever reads our output must not wait for the child too.
                for descriptor in (reading, 1, 2):
                    os.close(descriptor)
                with open(writing, "wb") as pipe:
                    for job in jobs:
                        pickle.dump(job(), pipe, pickle.HIGHEST_PROTOCOL)
                        pipe.flush()
            finally:
                os._exit(0)
        os.close(writing)
        self._pipe = open(reading, "rb")  # noqa: SIM115

    def next_result(self, same_job: Callable[[], Result]) -> Result:
        """A job that failed in the child is done again here, where its error can be reported."""
        try:
            result: Result = pickle.load(self._pipe)
        except (EOFError, pickle.UnpicklingError):
            return same_job()
        return result

    def end(self) -> None:
        self._pipe.close()
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
