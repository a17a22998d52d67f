"""Runs PyTorch's profiler over some steps."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tb_opgraph.capture.output.scratch import read_export, scratch_folder
from tb_opgraph.capture.protocol import Ending, NoStepError
from tb_opgraph.capture.pytorch import devices
from tb_opgraph.capture.pytorch.session import ProfilerSession
from tb_opgraph.capture.pytorch.trimming import TrimmedTrace
from tb_opgraph.capture.worker import call_apart

# A smaller trace is trimmed in less time than another process takes to start.
_LARGE_TRACE_BYTES = 20_000_000


class PytorchProfiler:
    def __init__(self, make_way: Callable[[], None], distributed: dict[str, Any] | None) -> None:
        self._distributed, self._has_left_thread = distributed, False
        device = devices.profiled_device()
        self._session = ProfilerSession(make_way, device, enable_cuda_sync_events=device == "cuda")

    def span(self, name: str, /, **stats: int | str) -> Any:
        """As in `ProfilerStep#3`, the first stat follows the name."""
        if not self._session.is_here:
            self._has_left_thread = True
            raise NoStepError.other_thread()
        title = "#".join(map(str, [name, *stats.values()][:2]))
        return torch.autograd.profiler.record_function(title)

    def stop(self, endings: Sequence[Ending]) -> Callable[[], TrimmedTrace] | None:
        results = self._session.stop()
        if results is None or self._has_left_thread or set(endings) <= {"cancelled"}:
            return None
        with scratch_folder() as folder, self._session.quietly():
            results.save(str(folder / "trace.json"))
            text = read_export(folder, "trace.json")
        arguments = text, endings, self._distributed, self._session.was_buffer_full
        is_large = len(text) > _LARGE_TRACE_BYTES
        return functools.partial(call_apart, is_large, TrimmedTrace, *arguments)
