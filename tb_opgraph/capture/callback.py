"""`Callback`, for Keras' `fit`."""

import functools
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import tensorflow as tf

from tb_opgraph.capture import tf_private
from tb_opgraph.capture.batches import Declared
from tb_opgraph.capture.recorder import DEFAULT_SKIP, DEFAULT_STEPS, Logdir, Options, Recorder
from tb_opgraph.capture.report import Report
from tb_opgraph.capture.sources import outwards

# The profiler runs on through validation. A longer one ends the timing, to keep its memory small.
_MAX_VALIDATION_STEPS = 50
_HOOKS = (
    "on_epoch_begin", "on_epoch_end", "on_train_batch_begin", "on_train_batch_end",
    "on_train_end",
)  # fmt: skip


class Callback(tf.keras.callbacks.Callback):  # type: ignore[misc]
    """Logs the graph and the timing of the training step, once in each `fit`.

        model.fit(x, y, callbacks=[tb_opgraph.Callback("logs/fit")])

    Args:
        logdir: The folder of the run.
        skip: How many warm-up steps come before the timed ones.
        steps: How many steps are timed; 0 logs the graph alone.
        sources: False leaves the file and line of each op out of the log.
    """

    # It has no batch hooks, which would make Keras wait for every step's result until the end of
    # training. It wraps the model's step function instead, for as long as it needs to.

    def __init__(
        self,
        logdir: Logdir,
        *,
        skip: int = DEFAULT_SKIP,
        steps: int = DEFAULT_STEPS,
        sources: bool = True,
    ) -> None:
        super().__init__()
        self._options = Options.checked(logdir, skip, steps, sources)
        self._fit: _Fit | None = None
        self._has_fitted = False

    def on_train_begin(self, logs: Any = None) -> None:
        self.on_train_end()
        self._has_fitted = True
        report = Report(self._options.logdir)
        if (backend := tf.keras.backend.backend()) != "tensorflow":
            report.warn(f"nothing is logged, because Keras runs on {backend} and not TensorFlow")
            return
        with report.attempting("follow the steps of fit"):
            self._fit = _Fit(self.model, self._options, list(outwards(sys._getframe(1))))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._fit is not None:
            self._fit.follow_training()

    def on_test_begin(self, logs: Any = None) -> None:
        self._warn_unless_fitted()

    def on_predict_begin(self, logs: Any = None) -> None:
        self._warn_unless_fitted()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._fit is not None:
            self._fit.end_epoch()

    def on_train_end(self, logs: Any = None) -> None:
        fit, self._fit = self._fit, None
        if fit is not None:
            fit.close()

    def _warn_unless_fitted(self) -> None:
        if not self._has_fitted:
            Report(self._options.logdir).warn(
                "Callback logs only in fit. For the graph of a model that is not being trained, "
                "use tb_opgraph.log_graph(model, example, logdir=...)"
            )


def _calling_list(frames: Sequence[FrameType]) -> Any:
    """The CallbackList that calls us, of which Keras tells a callback nothing."""
    owners = (frame.f_locals.get("self") for frame in frames)
    return next((o for o in owners if isinstance(o, tf.keras.callbacks.CallbackList)), None)


def _declared(model: Any, frames: Sequence[FrameType]) -> Declared | None:
    batch_size = tf_private.first_batch_size(frames)
    if not batch_size:
        return None
    return Declared(batch_size, [tensor.shape for tensor in getattr(model, "inputs", None) or ()])


class _Fit:
    """One capture. Keras calls no hook after an exception, so this wraps what may raise one."""

    def __init__(self, model: Any, options: Options, frames: Sequence[FrameType]) -> None:
        self._model = model
        callbacks = _calling_list(frames)
        self._recorder: Recorder | None = Recorder(options, declared=_declared(model, frames))
        self._validation_steps = 0
        # The owner, the attribute's name, our wrapper, and what the owner itself had there.
        self._wrapped: list[tuple[Any, str, Any, Any]] = []
        for hook in _HOOKS:
            self._wrap(callbacks, hook, lambda _, run: run())
        self._wrap(callbacks, "on_test_batch_begin", self._begin_validation_step)
        self._wrap(model, "evaluate", self._validate)

    def follow_training(self) -> None:
        """Again in each epoch: a callback may have compiled the model anew."""
        self._wrap(self._model, "train_function", self._train)

    def end_epoch(self) -> None:
        if self._recorder is not None:
            self._recorder.begin_aside()

    def close(self) -> None:
        recorder, self._recorder = self._recorder, None
        while self._wrapped:
            owner, name, wrapper, own = self._wrapped.pop()
            if getattr(owner, name, None) is not wrapper:
                continue
            if own is None:
                delattr(owner, name)
            else:
                setattr(owner, name, own)
        if recorder is not None:
            recorder.close()

    def _train(self, recorder: Recorder, run: Callable[[], Any]) -> Any:
        # Where something else has wrapped our wrapper, a later epoch adds a second one.
        if recorder.in_step:
            return run()
        recorder.begin_step()
        try:
            logs = run()
        except (StopIteration, tf.errors.OutOfRangeError):
            recorder.cancel_step()
            raise
        recorder.end_step()
        return logs

    def _validate(self, recorder: Recorder, run: Callable[[], Any]) -> Any:
        self._validation_steps = 0
        recorder.begin_aside()
        return run()

    def _begin_validation_step(self, recorder: Recorder, run: Callable[[], Any]) -> Any:
        self._validation_steps += 1
        if self._validation_steps > _MAX_VALIDATION_STEPS:
            recorder.end_timing()
        return run()

    def _wrap(
        self, owner: Any, name: str, around: Callable[[Recorder, Callable[[], Any]], Any]
    ) -> None:
        original = getattr(owner, name, None)
        is_ours = any(original is wrapper for _, _, wrapper, _ in self._wrapped)
        if self._recorder is None or original is None or is_ours:
            return

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            run = functools.partial(original, *args, **kwargs)
            recorder = self._recorder
            if recorder is None:
                return run()
            try:
                result = around(recorder, run)
            except (StopIteration, tf.errors.OutOfRangeError):
                raise  # This is how data of unknown length ends an epoch.
            except BaseException:
                self.close()
                raise
            if recorder.is_done:
                self.close()
            return result

        self._wrapped.append((owner, name, wrapper, vars(owner).get(name)))
        setattr(owner, name, wrapper)
