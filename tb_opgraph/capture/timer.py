"""Runs TensorFlow's profiler over some steps."""

import contextlib
import pathlib
import shutil
import tempfile
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tb_opgraph.capture import tf_private
from tb_opgraph.capture.trimming import (
    ASIDE_MARKER,
    CANCELLED_MARKER,
    STEP_MARKER,
    UNFINISHED_MARKER,
)


class Timer:
    """Raises tf.errors.AlreadyExistsError if the process's one profiler is in use."""

    def __init__(self, make_way: Callable[[], None]) -> None:
        """`make_way` must stop this timer. It is called when the user starts the profiler."""
        self._marker: Any = None
        # The profile is trimmed before it goes into the logdir.
        self._folder = tempfile.mkdtemp(prefix="tb-opgraph-")
        try:
            tf.profiler.experimental.start(self._folder)
        except BaseException:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise
        self._stop_listening: Callable[[], None] = lambda: None
        with contextlib.suppress(ImportError, AttributeError):
            self._stop_listening = tf_private.before_profiler_use(make_way)

    def begin_step(self, number: int) -> None:
        self._mark(STEP_MARKER, step_num=number, _r=1)

    def begin_aside(self) -> None:
        """What runs between the last step and the next one is left out."""
        self._mark(ASIDE_MARKER)

    def cancel_step(self) -> None:
        """The step that began is left out, and so is what runs until the next one."""
        self._mark(CANCELLED_MARKER)

    def end_marker(self) -> None:
        if self._marker is not None:
            self._marker.__exit__(None, None, None)
            self._marker = None

    def stop(self, *, in_step: bool) -> bytes:
        """The XSpace. `in_step` says that the last step was not seen to end."""
        self._stop_listening()
        try:
            try:
                if in_step:
                    self._mark(UNFINISHED_MARKER)
                self.end_marker()
                # An accelerator may still be at work on the last step. An error that it then
                # reports belongs to the user's op, and comes again where its result is read.
                with contextlib.suppress(tf.errors.OpError):
                    if tf.config.list_logical_devices("GPU"):
                        tf.test.experimental.sync_devices()
            finally:
                tf.profiler.experimental.stop()
            return next(pathlib.Path(self._folder).rglob("*.xplane.pb")).read_bytes()
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _mark(self, name: str, **stats: int) -> None:
        self.end_marker()
        self._marker = tf.profiler.experimental.Trace(name, **stats)
        self._marker.__enter__()
