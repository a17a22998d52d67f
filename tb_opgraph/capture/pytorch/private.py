"""All that the capture uses of PyTorch's private parts."""

import contextlib
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

import torch

# What the C++ code of the profiler and of the observer prints whenever it starts or stops.
_CHATTER = re.compile(
    rb".*(Execution Trace Observer|ActivityProfiler\w*\.cpp|Memory block of unknown size).*\n?"
)
_STDERR = 2
# Long enough for another thread to leave the observer's callback before the observer is freed.
_SETTLING_S = 0.005

MODULE_CALL: CodeType = torch.nn.Module._call_impl.__code__


def mark(name: str, *tensors: Any) -> None:
    """Puts an empty span among the ops. Unlike `record_function`, it runs no op itself."""
    handle = torch.autograd._record_function_with_args_enter(name, *tensors)
    torch.autograd._record_function_with_args_exit(handle)


def stop_recording_this_thread() -> None:
    torch.autograd._enable_record_function(False)


def start_observer(path: str) -> None:
    """The observer writes each op with its tensors into the file, and changes nothing."""
    torch._C._profiler._add_execution_trace_observer(path)
    # A process has one, and asking for a second reports success.
    if not os.path.exists(path):
        raise OSError("another ExecutionTraceObserver is running")
    resume_observer()


def resume_observer() -> None:
    with quietly():
        torch._C._profiler._enable_execution_trace_observer()


def pause_observer() -> None:
    with quietly():
        torch._C._profiler._disable_execution_trace_observer()


def remove_observer() -> None:
    pause_observer()
    time.sleep(_SETTLING_S)
    with quietly():
        torch._C._profiler._remove_execution_trace_observer()


def never_compile(code: CodeType) -> None:
    """Nor what it calls. Inside torch.compile, Dynamo is offered every frame that begins."""
    frames = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
    else:  # Before PyTorch 2.7
        frames.skip_code(code)


def is_compiler(code: CodeType) -> bool:
    return code.co_name == "_compile" and code.co_filename.endswith("convert_frame.py")


def is_profiling() -> bool:
    return bool(torch.autograd.profiler._is_profiler_enabled or torch.autograd._profiler_enabled())


def before_profiler_use(make_way: Callable[[], None]) -> Callable[[], None]:
    """Calls `make_way` when a profiler is about to start. Returns what undoes this."""
    kind = torch.autograd.profiler.profile
    prepare, start = kind._prepare_trace, kind._start_trace

    def prepare_instead(profiler: Any) -> None:
        make_way()
        prepare(profiler)

    def start_instead(profiler: Any) -> None:
        """It was warming up when ours began, which undid its preparation."""
        prepare_instead(profiler)
        start(profiler)

    def undo() -> None:
        kind._prepare_trace, kind._start_trace = prepare, start

    kind._prepare_trace, kind._start_trace = prepare_instead, start_instead
    return undo


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Holds back what C++ prints meanwhile, and then passes on all but the chatter."""
    with tempfile.TemporaryFile() as held:
        original = os.dup(_STDERR)
        os.dup2(held.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(original, _STDERR)
            os.close(original)
            held.seek(0)
            if rest := _CHATTER.sub(b"", held.read()):
                os.write(_STDERR, rest)
