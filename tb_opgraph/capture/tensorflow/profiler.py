"""Runs TensorFlow's profiler, and reads from its profile what the graph needs."""

import contextlib
import functools
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tb_opgraph.capture.hooks import undo_all
from tb_opgraph.capture.output.scratch import read_export, scratch_folder, scratch_path
from tb_opgraph.capture.protocol import Ending, ProfilerBusyError
from tb_opgraph.capture.tensorflow import private
from tb_opgraph.capture.xplane import hide_users_spans, span_title
from tb_opgraph.capture.xplane.trimming import OP_EVENT, TrimmedProfile

# An inlined call puts its own name before those of its ops.
_CALLS = re.compile(r"^((Stateful)?PartitionedCall(_\d+)?/)+")


class _EveryOp:
    """Below level 3, TensorFlow stops tracing an op once it has learned that it is cheap.

    TensorFlow 2.22 ignores a level that is a plain int.
    """

    def __index__(self) -> int:
        return 3

    __int__ = __index__


class TfProfile(TrimmedProfile):
    @property
    def has_every_op(self) -> bool:
        """Only full tracing has the first of these events, and only functions the second."""
        names = set(self.host.event_names.values())
        return "ExecutorPropagateOutputs" in names or "ExecutorState::Process" not in names

    @functools.cached_property
    def batch_bytes(self) -> list[int]:
        """The size of each element that tf.data handed out."""
        fetches = self.host.events(lambda name: name.startswith("IteratorGetNext"))
        return [fetch.stats["element_size"] for fetch in fetches if "element_size" in fetch.stats]

    def traced_functions(self, names: set[str]) -> set[str]:
        """Those of these tf.functions that a timed step traced."""
        calls = self.host.events(names.__contains__)
        return {c.name for c in calls if c.stats.get("tf_function_call", "").startswith("traced")}

    def varying_ops(self) -> set[str]:
        """The names of the ops whose inputs had other shapes in one step than in another."""
        shapes: dict[str, set[str]] = {}
        for _, line, row in self.first_runs(OP_EVENT.fullmatch):
            event = self.host.event(line, row)
            shapes.setdefault(event.name, set()).add(event.stats.get("shape", ""))
        names = (name.partition(":")[0] for name, seen in shapes.items() if len(seen) > 1)
        return {_CALLS.sub("", name) for name in names}


class TfProfiler:
    def __init__(self, make_way: Callable[[], None]) -> None:
        # The profile is trimmed before it goes into the logdir.
        self._folder = scratch_path()
        options = tf.profiler.experimental.ProfilerOptions(host_tracer_level=_EveryOp())
        try:
            tf.profiler.experimental.start(str(self._folder), options)
        except tf.errors.AlreadyExistsError:
            raise ProfilerBusyError from None
        self._make_way = make_way
        self._stopper: threading.Thread | None = None
        self._undos = [hide_users_spans(tf.profiler.experimental.Trace, "tensorflow")]
        with contextlib.suppress(ImportError, AttributeError):
            self._undos.append(private.before_profiler_use(self._before_use))

    def span(self, name: str, /, **stats: int | str) -> Any:
        return tf.profiler.experimental.Trace(span_title(name, stats))

    def stop(self, endings: Sequence[Ending]) -> Callable[[], TfProfile]:
        """A GPU's tracer shuts CUPTI down as it stops, which is unsafe beside work on the GPU."""
        data = self._stop() if has_gpus() else None
        return lambda: TfProfile(data or self._stop(), endings, keep_sources=False)

    def _stop(self) -> bytes:
        self._stopper = threading.current_thread()
        try:
            with scratch_folder(self._folder) as folder:
                with contextlib.suppress(tf.errors.OpError):  # Reading finds the cause.
                    tf.profiler.experimental.stop()
                return read_export(folder, "*.xplane.pb")
        finally:
            if private.is_profiling():  # There was no folder for it.
                tf.profiler.experimental.stop(save=False)
            undo_all(self._undos)()

    def _before_use(self) -> None:
        if threading.current_thread() is not self._stopper:
            self._make_way()


def has_gpus() -> bool:
    return bool(tf.config.list_logical_devices("GPU"))
