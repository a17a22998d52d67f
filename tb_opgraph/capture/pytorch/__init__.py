"""The capture of PyTorch's steps, also under Keras. It only observes: it adds no hook or mode."""

import os
import weakref
from collections.abc import Callable
from dataclasses import replace

import torch

from tb_opgraph.capture.batch_shapes import timed_share
from tb_opgraph.capture.protocol import Description, Observed, Training
from tb_opgraph.capture.pytorch import private
from tb_opgraph.capture.pytorch.profiler import Profiler
from tb_opgraph.capture.pytorch.step_graph import describe_step
from tb_opgraph.capture.pytorch.trimming import TrimmedTrace
from tb_opgraph.capture.pytorch.watcher import SeenStep, Watcher

# Accumulating gradients makes three kinds of steps: the first, the last, and those between.
_FEW_KINDS_OF_STEPS = 3

# The watchers and profilers that may be running.
_running: "weakref.WeakSet[Watcher | Profiler]" = weakref.WeakSet()


def _leave_child() -> None:
    """A loader's worker that is forked meanwhile would else record for as long as it lives."""
    for each in _running:
        private.stop_recording_this_thread()
        if isinstance(each, Watcher):
            each.leave_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_child)


class Pytorch:
    title = f"PyTorch {torch.__version__}"

    def __init__(self, *, sources: bool) -> None:
        self._sources = sources

    def worker(self) -> int | None:
        ranks = _ranks()
        return ranks["rank"] if ranks else None

    def watch(self) -> Watcher:
        _running.add(watcher := Watcher(sources=self._sources))
        return watcher

    def start_profiler(self, make_way: Callable[[], None]) -> Profiler:
        _running.add(profiler := Profiler(make_way, _ranks()))
        return profiler

    def wait(self) -> None:
        if torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing():
            torch.cuda.synchronize()

    def is_profiling(self) -> bool:
        return private.is_profiling()

    def is_typical(self, observed: Observed[SeenStep, TrimmedTrace]) -> bool:
        """The graph is to be that of the fullest timed step, unless hardly two are alike."""
        if observed.timing is None or not observed.timing.landmarks:
            return True
        timed, own = observed.timing.landmarks, observed.step.landmarks
        fullest = max(timed, key=lambda each: each.total())
        do_vary = len({frozenset(each.items()) for each in timed}) > _FEW_KINDS_OF_STEPS
        return own == fullest or (do_vary and own.keys() >= fullest.keys())

    def describe(self, observed: Observed[SeenStep, TrimmedTrace]) -> Description:
        found = describe_step(observed.step, observed.error, find_batch=not observed.batch)
        share = timed_share(observed.batch, observed.timed_batches or [observed.batch])
        notes = replace(found.notes, shapes_varied=share != 1, timed_batch_share=share or 1.0)
        return replace(found, notes=notes)

    def close(self) -> None:
        pass


def open_framework(training: Training) -> Pytorch:
    return Pytorch(sources=training.sources)


def _ranks() -> dict[str, int] | None:
    group = torch.distributed
    if not (group.is_available() and group.is_initialized() and group.get_world_size() > 1):
        return None
    return {"rank": group.get_rank(), "world_size": group.get_world_size()}
