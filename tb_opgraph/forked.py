"""Work on a second core. Threads would take turns, as most of the work is Python's."""

import glob
import mmap
import os
import pickle
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, TypeVar

Result = TypeVar("Result")

_ALIGNMENT = 64


def can_fork() -> bool:
    """Only on Linux and with a single thread: a child could wait forever for another one.

    The kernel is asked, as Python does not know of a library's threads, such as TensorFlow's.
    """
    # A Python that was built for an old glibc has no files in memory.
    if sys.platform != "linux" or not hasattr(os, "memfd_create"):
        return False
    return len(glob.glob("/proc/self/task/*")) == 1 and len(os.sched_getaffinity(0)) > 1


class Forked:
    """Does jobs in a child process, one after the other. A fork has NumPy and the arguments
    already, which a new interpreter would have to load first.

    A result's arrays go into a file in memory, which is mapped here: a pipe would copy them twice.
    """

    def __init__(self, jobs: Sequence[Callable[[], Any]]) -> None:
        self._files = [open(os.memfd_create("result"), "w+b") for _ in jobs]  # noqa: SIM115
        self._parts: list[list[slice]] = []
        reading, writing = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                # Whoever reads our output must not wait for the child too.
                for descriptor in (reading, 1, 2):
                    os.close(descriptor)
                with open(writing, "wb") as pipe:
                    for job, file in zip(jobs, self._files, strict=True):
                        pickle.dump(_stored(job(), file), pipe)
                        pipe.flush()
            finally:
                os._exit(0)
        os.close(writing)
        self._pipe = open(reading, "rb")  # noqa: SIM115

    def result(self, number: int, same_job: Callable[[], Result]) -> Result:
        """A job that failed in the child is done again here, where its error can be reported."""
        try:
            while len(self._parts) <= number:
                self._parts.append(pickle.load(self._pipe))
        except (EOFError, pickle.UnpicklingError):
            return same_job()
        stored = memoryview(mmap.mmap(self._files[number].fileno(), 0, mmap.MAP_PRIVATE))
        data, *arrays = (stored[part] for part in self._parts[number])
        result: Result = pickle.loads(data, buffers=arrays)
        return result

    def end(self) -> None:
        for file in (self._pipe, *self._files):
            file.close()
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)


def _stored(result: object, file: BinaryIO) -> list[slice]:
    """Where its pickle is in the file, and where each of its arrays is."""
    arrays: list[pickle.PickleBuffer] = []
    data, parts = pickle.dumps(result, 5, buffer_callback=arrays.append), []
    for part in (memoryview(data), *(each.raw() for each in arrays)):
        start = file.tell()
        parts.append(slice(start, start + file.write(part)))
        file.write(bytes(-file.tell() % _ALIGNMENT))
    file.flush()
    return parts
