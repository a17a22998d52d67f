"""Samples the training thread's stack, to name the function and line that time is spent in."""

import functools
import gc
import re
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate, chain, compress, repeat, starmap, takewhile
from types import CodeType, FrameType
from typing import Any

from tb_opgraph.capture.drivers.trainers import trainer_of
from tb_opgraph.capture.notes.sources import is_own, is_users
from tb_opgraph.model.capture import Source

# Each sample takes Python's lock from the training for some tens of microseconds.
_INTERVAL_S = 0.061
_DETAILED_INTERVAL_S = 0.0023
_KERAS_CALLBACK = re.compile(r"keras/src/callbacks(/(?!callback_list)\w+)?\.py$")
# A run that keeps making new code must not fill the memory.
_MAX_LINES = 2000


class StackSampler:
    def __init__(self, *, is_on: bool) -> None:
        self.thread = threading.get_ident()
        self.lines: list[Source] = []
        # While it is a list, samples are taken more often, and each one's time and line are added.
        self.details: list[tuple[float, Source]] | None = None
        self._is_on = is_on
        self._numbers: dict[tuple[CodeType, int], int] = {}
        self._seconds: defaultdict[int, float] = defaultdict(float)
        self._sampled_at = time.perf_counter()

    @property
    def interval_s(self) -> float:
        return _INTERVAL_S if self.details is None else _DETAILED_INTERVAL_S

    def take(self) -> dict[int, float] | None:
        """The seconds by index into `lines`, since the last call."""
        if not self._seconds:
            return None
        seconds, self._seconds = self._seconds, defaultdict(float)
        return seconds

    def sample(self) -> None:
        """A call that holds Python's lock for long gets all the time since the last sample."""
        earlier, self._sampled_at = self._sampled_at, time.perf_counter()
        frame = _telling_frame(stack_of(self.thread)) if self._is_on else None
        if frame is None:
            return
        code, line = frame.f_code, frame.f_lineno or frame.f_code.co_firstlineno
        if (code, line) not in self._numbers and len(self.lines) < _MAX_LINES:
            self._numbers[code, line] = len(self.lines)
            name = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
            file = code.co_filename.encode("utf-8", "backslashreplace").decode()
            self.lines.append(Source(file, line, name))
        if (number := self._numbers.get((code, line))) is not None:
            self._seconds[number] += self._sampled_at - earlier
            if (details := self.details) is not None:
                details.append((self._sampled_at, self.lines[number]))


def stack_of(thread: int) -> list[FrameType]:
    """From the innermost frame outwards.

    Up to Python 3.11, asking for another thread's frame can start a garbage collection, whose
    finalizers let that thread go on and free the frame. So the collector is off meanwhile. All of
    it is one call without bytecode, and therefore no other thread sees it off.
    """
    was_on: list[bool] = []
    note = map(was_on.append, starmap(gc.isenabled, [()]))
    off, on = starmap(gc.disable, [()]), starmap(gc.enable, compress([()], was_on))
    top = map(dict.get, starmap(sys._current_frames, [()]), [thread])
    links: Iterable[Any] = chain(top, repeat("f_back"))
    frames = takewhile(bool, accumulate(links, getattr))
    return list(filter(None, chain(note, off, frames, on)))


def _telling_frame(stack: Iterable[FrameType]) -> FrameType | None:
    """The innermost of the user's own, of a trainer or of a callback; else of any library."""
    library = None
    for frame in stack:
        file = frame.f_code.co_filename
        if is_own(file) or trainer_of(frame) or _is_keras_callback(file):
            return frame
        if library is None and is_users(file):
            library = frame
    return library


@functools.cache
def _is_keras_callback(file: str) -> bool:
    return _KERAS_CALLBACK.search(file.replace("\\", "/")) is not None
