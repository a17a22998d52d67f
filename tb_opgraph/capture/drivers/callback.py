"""`Callback`, for Keras' `fit`."""

import importlib
import os
import sys
from typing import Any

from tb_opgraph.capture.drivers.keras_fit import FollowedFit, has_batch_hooks
from tb_opgraph.capture.drivers.trainers import USE_WATCH, trainer_of
from tb_opgraph.capture.drivers.watch import step_aside
from tb_opgraph.capture.notes.sources import outwards
from tb_opgraph.capture.options import DEFAULT_SKIP, Logdir, Options
from tb_opgraph.capture.output.messages import Messages
from tb_opgraph.capture.window.detection import FRAMEWORKS


def _keras() -> Any:
    """The one that `tf.keras` is. The callback serves a model of the other one too."""
    is_legacy = os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True")
    try:
        return importlib.import_module("tf_keras" if is_legacy else "keras")
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        other = " or set KERAS_BACKEND to another backend" if package in FRAMEWORKS.values() else ""
        raise ModuleNotFoundError(
            f"tb_opgraph.Callback needs Keras and its backend: pip install {package}{other}. "
            f"For any other trainer: {USE_WATCH}",
            name=package,
        ) from None


class Callback(_keras().callbacks.Callback):  # type: ignore[misc]
    """Logs the graph and the timing of the training step, once in each `fit`.

        model.fit(x, y, callbacks=[tb_opgraph.Callback("logs/fit")])

    Args:
        logdir: The folder of the run.
        skip: How many warm-up steps come before the timed ones.
        steps: How many steps are profiled: by default 10, and fewer of a large model. 0 logs the
            graph alone.
        sources: False leaves the file and line of each op out of the log.
    """

    # It has no batch hooks, which would make Keras wait for every step's result until the end of
    # training. It wraps parts of `fit` instead.

    def __init__(
        self,
        logdir: Logdir,
        *,
        skip: int = DEFAULT_SKIP,
        steps: int | None = None,
        sources: bool = True,
    ) -> None:
        super().__init__()
        self._options = Options.checked(logdir, skip, steps, sources)
        self._fit: FollowedFit | None = None
        self._has_fitted = False
        self._made_by = "Callback"

    @classmethod
    def of_watch(cls, options: Options) -> "Callback":
        callback = cls(options.folder.path)
        callback._options, callback._made_by = options, "watch"
        return callback

    @property
    def is_fitting(self) -> bool:
        return self._fit is not None and self._fit.is_open

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no part in a running capture: freeing its graphs would break the real ones."""
        return {**vars(self), "_fit": None}

    def __getattr__(self, name: str) -> Any:
        """Another trainer asks for hooks that Keras does not have."""
        if not name.startswith("_") and (trainer := trainer_of(sys._getframe(1))):
            raise TypeError(f"tb_opgraph.Callback is for Keras, and not for {trainer}. {USE_WATCH}")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def on_train_begin(self, logs: Any = None) -> None:
        self.on_train_end()
        self._has_fitted = True
        if self._made_by != "watch":
            step_aside()
        with Messages(self._options.folder).attempting("follow the steps of fit"):
            frames = list(outwards(sys._getframe(1)))
            self._fit = FollowedFit(self.model, self._options, frames, self._made_by)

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
            Messages(self._options.folder).warn(
                "Callback logs only in fit. For the graph of a model that is not being trained, "
                "use tb_opgraph.log_graph(model, example, logdir=...)"
            )

    # Keras 2 asks these, also of a callback that Keras 3 has made.

    def _implements_train_batch_hooks(self) -> bool:
        return has_batch_hooks(self, "train")

    def _implements_test_batch_hooks(self) -> bool:
        return has_batch_hooks(self, "test")

    def _implements_predict_batch_hooks(self) -> bool:
        return has_batch_hooks(self, "predict")
