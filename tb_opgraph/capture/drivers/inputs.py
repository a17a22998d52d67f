"""Finds the Python that makes a step's batch, such as a `get_batch()`, and marks it as a fetch.

One recorded step shows which function that is: it returns arrays with as many rows as the model is
given, it takes none with as many, and the model does not run inside it.
"""

import inspect
import math
import os
import sys
from collections import Counter
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from tb_opgraph.capture import signals
from tb_opgraph.capture.notes.batch_shapes import Batch, arrays_in, batch_size, shapes_of
from tb_opgraph.capture.notes.sources import is_own, is_users, outwards

if TYPE_CHECKING:
    from tb_opgraph.capture.run.capture import Capture

_INSIDE_A_MODEL = ("_call_impl", "forward", "backward", "call")
# Following more calls than this, as while a function is compiled, would slow the step for seconds.
_MAX_EVENTS = 1_000_000


class _Running(NamedTuple):
    frame: FrameType
    # As it began: how much work had been seen, and how many candidates had returned.
    work: int
    returned: int
    taken_rows: set[int]


class InputFunctions:
    """Follows Python's calls, in recorded and profiled steps only, and not beside a profiler."""

    def __init__(self, capture: "Capture") -> None:
        self.is_fetching = False
        self._capture, self._process = capture, os.getpid()
        # How often a step calls each; and the one that makes the batch, not noise or an index.
        self._calls = Counter[CodeType]()
        self._main: CodeType | None = None
        self._calls_left = self._events = self._work = 0
        self._running: list[_Running] = []
        self._returned: list[tuple[CodeType, Batch]] = []
        self._model_rows: set[int] = set()
        self._callback: Any = None
        signals.never_compile(self._learn.__code__)
        signals.never_compile(self._mark.__code__)

    def begin_step(self) -> None:
        window = self._capture.window
        if self._callback is not None or sys.getprofile() is not None or not window.in_step:
            return
        if self._calls and (window.is_recording or window.is_timing):
            self._callback, self._calls_left = self._mark, self._calls.total()
        elif window.is_recording:
            self._callback, self._events = self._learn, 0
        else:
            return
        sys.setprofile(self._callback)

    def note_work(self, arguments: Any) -> None:
        self._work += 1
        if self._callback == self._learn:
            self._model_rows |= {shape[0] for each in arguments or () for shape in shapes_of(each)}

    def end_step(self) -> None:
        returned = self._returned
        self.stop()
        rows, self._model_rows = self._model_rows, set()
        found = [each for each in returned if not rows or batch_size(each[1]) in rows]
        if found:
            self._calls = Counter(code for code, _ in found)
            self._main, batch = max(found, key=lambda each: sum(map(math.prod, each[1])))
            self._capture.window.note_batch(batch)

    def stop(self) -> None:
        if self._callback is not None and sys.getprofile() == self._callback:
            sys.setprofile(None)
        self._callback, self.is_fetching = None, False
        self._running, self._returned = [], []

    def _mark(self, frame: FrameType, event: str, result: object) -> None:
        if event == "call" and not self._running and frame.f_code in self._calls:
            self._running.append(_Running(frame, 0, 0, set()))
            self.is_fetching = True
            self._capture.begin_fetch()
        elif event == "return" and self._running and self._running[0].frame is frame:
            self._running.clear()
            self.is_fetching = False
            self._capture.end_fetch(result if frame.f_code is self._main else None)
            self._calls_left -= 1
            if not self._calls_left:
                self.stop()
        elif event == "c_return" and os.getpid() != self._process:
            self.stop()

    def _learn(self, frame: FrameType, event: str, result: object) -> None:
        self._events += 1
        if self._events > _MAX_EVENTS or (event == "c_return" and os.getpid() != self._process):
            self.stop()
        elif event == "call" and _may_make_input(frame.f_code):
            facts = self._work, len(self._returned), _rows_taken(frame)
            self._running.append(_Running(frame, *facts))
        elif event == "return" and self._running and self._running[-1].frame is frame:
            began = self._running.pop()
            batch = shapes_of(result) if began.work == self._work else ()
            is_new = began.taken_rows.isdisjoint(shape[0] for shape in batch)
            if is_new and batch_size(batch) and not _is_in_model(frame):
                self._returned[began.returned :] = [(frame.f_code, batch)]


def _rows_taken(frame: FrameType) -> set[int]:
    """The first sizes of its arguments, but for a list of indices. A generator only goes on."""
    if frame.f_code.co_flags & inspect.CO_GENERATOR:
        return set()
    names = frame.f_code.co_varnames + frame.f_code.co_cellvars
    given = (each for name in names for each in arrays_in(frame.f_locals.get(name)))
    pairs = ((shape, each) for each in given for shape in shapes_of(each))
    return {s[0] for s, each in pairs if len(s) > 1 or "int" not in str(getattr(each, "dtype", ""))}


def _may_make_input(code: CodeType) -> bool:
    """A function of the user's own, or any library's iterator."""
    is_iterator = code.co_name == "__next__" or code.co_flags & inspect.CO_GENERATOR
    is_named = code.co_name == "<lambda>" or not code.co_name.startswith("<")
    return is_named and (is_users if is_iterator else is_own)(code.co_filename)


def _is_in_model(frame: FrameType) -> bool:
    """Or it is called by a framework, as by `jax.tree.map`."""
    is_called_back = frame.f_back is None or not is_users(frame.f_back.f_code.co_filename)
    return is_called_back or any(each.f_code.co_name in _INSIDE_A_MODEL for each in outwards(frame))
