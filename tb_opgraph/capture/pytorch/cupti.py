"""Takes NVIDIA's tracing library out of the process again when PyTorch's profiler stops.

Left attached, CUPTI slows every later launch: a quarter of a step that the host limits.
"""

import contextlib
import os
import time
from collections.abc import Iterator

import psutil
import torch

from tb_opgraph.capture.pytorch import devices

_VARIABLE = "TEARDOWN_CUPTI"
# Before this version, detaching crashes programs that use CUDA graphs.
_OLDEST_CUDA = (12, 6)
_LONGEST_WAIT_S = 5.0


@contextlib.contextmanager
def detaching() -> Iterator[None]:
    """Around the profiler's stop. A user who has set the variable has decided."""
    if _VARIABLE in os.environ or (stream := _stream_in_use()) is None:
        yield
        return
    older = _threads()
    os.environ[_VARIABLE] = "1"
    try:
        yield
    finally:
        del os.environ[_VARIABLE]
    # Kineto starts a thread that waits for another CUDA call. Until that has ended, the process
    # would hang at its exit, and the next profile would have no kernels.
    started, deadline = _threads() - older, time.perf_counter() + _LONGEST_WAIT_S
    while started and started <= _threads() and time.perf_counter() < deadline:
        stream.query()
        time.sleep(0.002)


def _stream_in_use() -> torch.cuda.Stream | None:
    version = tuple(map(int, (torch.version.cuda or "0").split(".")))
    if version < _OLDEST_CUDA or not torch.cuda.is_initialized() or devices.is_capturing_graph():
        return None
    return next(map(torch.cuda.current_stream, devices.used_devices(torch.cuda)), None)


def _threads() -> set[int]:
    return {thread.id for thread in psutil.Process().threads()}
