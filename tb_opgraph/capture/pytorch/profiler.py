"""Runs PyTorch's profiler over some steps."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import torch

from tb_opgraph.capture.protocol import Ending, ProfilerBusyError
from tb_opgraph.capture.pytorch import private
from tb_opgraph.capture.pytorch.trimming import TrimmedTrace


class PytorchProfiler:
    def __init__(self, make_way: Callable[[], None], ranks: dict[str, int] | None) -> None:
        if private.is_profiling():
            raise ProfilerBusyError
        self._ranks = ranks
        # Not `torch.profiler.profile`, which imports the compiler, and that takes seconds.
        self._profile = torch.autograd.profiler.profile(
            use_device="cuda" if torch.cuda.is_initialized() else None,
            record_shapes=True,
            profile_memory=True,
            use_kineto=True,
        )
        older = torch.empty(1, device="cpu")
        with private.quietly():
            self._profile.__enter__()
            del older  # The first block that is freed and was never seen prints a warning.
        self._stop_listening = private.before_profiler_use(make_way)

    def span(self, name: str, /, **stats: int | str) -> AbstractContextManager[object]:
        """As in `ProfilerStep#3`, the first stat follows the name."""
        title = "#".join(map(str, [name, *stats.values()][:2]))
        span: AbstractContextManager[object] = torch.autograd.profiler.record_function(title)
        return span

    def stop(self, endings: Sequence[Ending]) -> TrimmedTrace:
        self._stop_listening()
        with private.quietly():
            self._profile.__exit__(None, None, None)
        with tempfile.TemporaryDirectory(prefix="tb-opgraph-") as folder:
            path = Path(folder, "trace.json")
            self._profile.export_chrome_trace(str(path))
            return TrimmedTrace(path.read_bytes(), endings, self._ranks)
