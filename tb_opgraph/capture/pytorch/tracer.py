"""Follows Python through one step, to tell which module and which line each op comes from.

A module's hook would tell too, but torch.compile compiles anew when one is added, and a dispatch
mode makes some ops compute otherwise. A trace function leaves both alone.
"""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable
from enum import Enum, auto
from types import CodeType, FrameType
from typing import Any

import torch

from tb_opgraph.capture.notes.batch_shapes import arrays_in
from tb_opgraph.capture.notes.out_of_memory import is_out_of_memory
from tb_opgraph.capture.notes.sources import outwards, users_line
from tb_opgraph.capture.pytorch import private
from tb_opgraph.capture.pytorch.recorded import FAILED_OP, Context
from tb_opgraph.model.arrays import Numbering
from tb_opgraph.model.capture import Source
from tb_opgraph.model.phase import Phase

# With a number: the ops that follow on this thread ran in that context.
CONTEXT_MARK = "opgraph_context#"
_RESULT_MARK = "opgraph_result"
# A function that runs more lines than this in one step is followed no further, as each costs.
_MAX_LINES = 20_000
# Keras has optimizers and metrics of its own, for which PyTorch writes no span.
_KERAS_PHASES: tuple[tuple[re.Pattern[str], Phase], ...] = (
    (re.compile(r"keras/src/.*optimizers/.*:apply(_gradients)?$"), "optimizer"),
    (re.compile(r"keras/src/.*:(compute_metrics|update_state)$"), "other"),
)


class _Code(Enum):
    MODULE = auto()
    USERS = auto()
    COMPILER = auto()
    OTHER = auto()


class Tracer:
    def __init__(self, *, sources: bool, after_mark: Callable[[], None]) -> None:
        self.contexts: Numbering[Context] = Numbering()
        # By id. Holding them keeps the ids theirs.
        self.modules: dict[int, Any] = {}
        self.outermost_calls: Counter[int] = Counter()
        self.module_calls = 0
        # The type that autocast computed in, if a module ran under it.
        self.autocast: str | None = None
        # The message of an error for want of memory, unless a module ran after it.
        self.out_of_memory: str | None = None
        self.met_compiler = False
        self.failure: Exception | None = None
        self._sources, self._after_mark = sources, after_mark
        self._context, self._process = Context(), os.getpid()
        self._codes: dict[CodeType, _Code | Phase] = {}
        self._lines: Counter[CodeType] = Counter()
        # Each frame that changed the modules or the phase, and the context before it.
        self._open: list[tuple[FrameType, Context]] = []
        self._callback = self._on_event
        self._install: Callable[[Any], None] | None = None
        private.never_compile(Tracer._on_event.__code__)

    def start(self) -> None:
        """Beside a debugger or a coverage tool it makes do with calls, which tell no lines."""
        if sys.gettrace() is None:
            self._install = sys.settrace
            for frame in outwards(sys._getframe()):
                if self._kind_of(frame.f_code) is _Code.USERS:
                    frame.f_trace = self._callback
        elif sys.getprofile() is None:
            self._install, self._sources = sys.setprofile, False
        if self._install is not None:
            self._install(self._callback)

    def stop(self) -> None:
        """Also from within an event. What the user has put in our place stays."""
        install, self._install = self._install, None
        if install is not None and self._callback in (sys.gettrace(), sys.getprofile()):
            install(None)
        for frame in outwards(sys._getframe()):
            if frame.f_trace is self._callback:
                frame.f_trace = None
        self._open.clear()

    def set_fetching(self, is_fetching: bool) -> None:
        try:
            self._enter(Context(phase="input" if is_fetching else None))
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self.failure = error
        self.stop()

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        """An exception that left this function would be raised in the user's code."""
        if os.getpid() != self._process:  # A loader's worker was forked.
            self.stop()
        if self._install is None or self._context.phase == "input":
            return None
        try:
            if event == "call":
                return self._callback if self._on_call(frame) else None
            if event == "line":
                self._on_line(frame)
            elif event == "return":
                self._on_return(frame, argument)
            elif event == "exception" and isinstance(argument[1], RuntimeError):
                self._on_error(str(argument[1]))
        except Exception as error:
            self._fail(error)
        return None if self._install is None else self._callback

    def _on_call(self, frame: FrameType) -> bool:
        """Whether the frame's further events are wanted."""
        kind, context = self._kind_of(frame.f_code), self._context
        if kind is _Code.OTHER or kind is _Code.USERS:
            return kind is _Code.USERS
        if kind is _Code.COMPILER:
            self.met_compiler = True
            self._after_mark()
            return False
        self._open.append((frame, context))
        frame.f_trace_lines = False
        if kind is _Code.MODULE:
            module = frame.f_locals["self"]
            self.modules[id(module)], self.out_of_memory = module, None
            self.outermost_calls[id(module)] += not context.modules
            self.module_calls += 1
            self.autocast = self.autocast or _autocast_dtype()
            self._enter(context._replace(modules=(*context.modules, id(module))))
        else:
            self._enter(context._replace(phase=kind))
        return True

    def _on_line(self, frame: FrameType) -> None:
        code = frame.f_code
        self._lines[code] += 1
        if self._lines[code] < _MAX_LINES:
            source = Source(code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name)
        else:
            self._codes[code], frame.f_trace_lines, source = _Code.OTHER, False, None
        self._enter(self._context._replace(source=source))

    def _on_return(self, frame: FrameType, result: object) -> None:
        if self._open and self._open[-1][0] is frame:
            if len(self._context.modules) == 1:
                # An output is known by the next op that takes it, and there may be none.
                private.mark(_RESULT_MARK, *filter(torch.is_tensor, arrays_in(result)))
            self._enter(self._open.pop()[1])
        elif self._sources:
            callers = outwards(frame.f_back)
            lines = ((f.f_code.co_filename, f.f_lineno or 0, f.f_code.co_name) for f in callers)
            self._enter(self._context._replace(source=users_line(lines)))

    def _on_error(self, message: str) -> None:
        """It passes through every frame, and the first one tells best where it was raised."""
        if self.out_of_memory is None and is_out_of_memory(message):
            self.out_of_memory = message
            private.mark(FAILED_OP)

    def _enter(self, context: Context) -> None:
        if context != self._context and self._install is not None:
            self._context = context
            private.mark(f"{CONTEXT_MARK}{self.contexts(context)}")
            self._after_mark()

    def _kind_of(self, code: CodeType) -> _Code | Phase:
        if code not in self._codes:
            place = f"{code.co_filename}:{code.co_name}".replace("\\", "/")
            phases = (phase for pattern, phase in _KERAS_PHASES if pattern.search(place))
            if code is private.MODULE_CALL:
                self._codes[code] = _Code.MODULE
            elif private.is_compiler(code):
                self._codes[code] = _Code.COMPILER
            elif self._sources and users_line([(code.co_filename, 0, code.co_name)]):
                self._codes[code] = _Code.USERS
            else:
                self._codes[code] = next(phases, _Code.OTHER)
        return self._codes[code]


def _autocast_dtype() -> str | None:
    device = next(filter(torch.is_autocast_enabled, ("cuda", "xpu", "mps", "cpu")), None)
    return device and str(torch.get_autocast_dtype(device)).removeprefix("torch.")
