"""A command's large profile is read on a second core, while the first one reads the graph.

Importing this package takes as long as reading that profile. So it is found by its name alone,
before the modules that list a logdir are imported. A wrong guess only keeps that core busy.
"""

import glob
import mmap
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from tb_opgraph.forked import Forked, can_fork

if TYPE_CHECKING:
    from tb_opgraph.model.trace import Trace

# By a file's absolute path, size and time of change. Its results are these two.
HeadStart = Mapping[tuple[str, int, float], Forked]
SIGNATURE, TRACE = range(2)

# Beyond these sizes, a second process costs more than it saves.
_BYTES = range(2 << 20, 100 << 20)
_SUFFIX = ".xplane.pb"


@contextmanager
def head_start(paths: Iterable[str]) -> Iterator[HeadStart]:
    """Each is a profile, a run's folder, or a logdir with its runs one folder down."""
    started: dict[tuple[str, int, float], Forked] = {}
    try:
        for path in paths if can_fork() else ():
            with suppress(OSError, ValueError):
                file = _newest_profile(os.path.abspath(os.path.expanduser(path)))
                key = file, (status := os.stat(file)).st_size, status.st_mtime
                if status.st_size in _BYTES and key not in started:
                    started[key] = _start(file)
        yield started
    finally:
        for each in started.values():
            each.end()


def _newest_profile(path: str) -> str:
    """Raises ValueError if there is none. The hosts of a job are read by a pool."""
    if path.endswith(_SUFFIX):
        return path
    patterns = (f"{glob.escape(path)}/{run}plugins/profile/*/*{_SUFFIX}" for run in ("", "*/"))
    newest = max(next(filter(None, map(glob.glob, patterns)), ()), key=os.path.getmtime)
    [only] = Path(newest).parent.glob(f"*{_SUFFIX}")
    return str(only)


def _start(path: str) -> Forked:
    @cache
    def content() -> memoryview:
        """Mapped, to spare a copy. If the file is cut meanwhile, that ends only the child."""
        with open(path, "rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def signature() -> object:
        from tb_opgraph.frameworks.tensorflow.signatures import profile_signature
        from tb_opgraph.readers.profiles import preview_profile

        return profile_signature(path, preview_profile([(path, content())]))

    def trace() -> "Trace":
        from tb_opgraph.readers.profiles import read_profile

        found = read_profile([(path, content())])
        # Nothing is left to decode from the file's bytes, which stay in their process.
        found.allocations = partial(list, found.allocations())
        return found

    return Forked([signature, trace])
