"""The capture of PyTorch's steps, also under Keras. It only observes: it adds no hook or mode."""

import os
import weakref
from collections.abc import Callable
from dataclasses import replace

import torch

from tb_opgraph.capture.notes.batch_shapes import timed_share
from tb_opgraph.capture.protocol import Description, Observed, Training
from tb_opgraph.capture.pytorch import private
from tb_opgraph.capture.pytorch.profiler import PytorchProfiler
from tb_opgraph.capture.pytorch.recorder import PytorchRecorder, PytorchStep
from tb_opgraph.capture.pytorch.step_graph import describe_step
from tb_opgraph.capture.pytorch.trimming import TrimmedTrace

# Accumulating gradients makes three kinds of steps: the first, the last, and those between.
_FEW_KINDS_OF_STEPS = 3

# The recorders and profilers that may be running.
_running: "weakref.WeakSet[PytorchRecorder | PytorchProfiler]" = weakref.WeakSet()


def _leave_child() -> None:
    """A loader's worker that is forked meanwhile would else record for as long as it lives."""
    for each in _running:
        private.stop_recording_this_thread()
        if isinstance(each, PytorchRecorder):
            each.leave_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_child)


class PytorchCapture:
    title = f"PyTorch {torch.__version__}"

    def __init__(self, training: Training) -> None:
        self._sources = training.sources

    def worker(self) -> int | None:
        ranks = _ranks()
        return ranks["rank"] if ranks else None

    def start_recorder(self) -> PytorchRecorder:
        _running.add(recorder := PytorchRecorder(sources=self._sources))
        return recorder

    def start_profiler(self, make_way: Callable[[], None]) -> PytorchProfiler:
        _running.add(profiler := PytorchProfiler(make_way, _ranks()))
        return profiler

    def wait(self) -> None:
        if torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing():
            torch.cuda.synchronize()

    def is_profiling(self) -> bool:
        return private.is_profiling()

    def is_typical(self, observed: Observed[PytorchStep, TrimmedTrace]) -> bool:
        """The graph is to be that of the fullest timed step, unless hardly two are alike."""
        if observed.timing is None or not observed.timing.landmarks:
            return True
        timed, own = observed.timing.landmarks, observed.step.landmarks
        fullest = max(timed, key=lambda each: each.total())
        do_vary = len({frozenset(each.items()) for each in timed}) > _FEW_KINDS_OF_STEPS
        return own == fullest or (do_vary and own.keys() >= fullest.keys())

    def describe(self, observed: Observed[PytorchStep, TrimmedTrace]) -> Description:
        found = describe_step(observed.step, observed.error, find_batch=not observed.batch)
        share = timed_share(observed.batch, observed.timed_batches or [observed.batch])
        notes = replace(found.notes, shapes_varied=share != 1, timed_batch_share=share or 1.0)
        return replace(found, notes=notes)

    def close(self) -> None:
        pass


def _ranks() -> dict[str, int] | None:
    group = torch.distributed
    if not (group.is_available() and group.is_initialized() and group.get_world_size() > 1):
        return None
    return {"rank": group.get_rank(), "world_size": group.get_world_size()}
