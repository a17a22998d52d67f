"""What a capture tells the user: one line, and at most one warning."""

import contextlib
import shlex
import sys
import warnings
from collections.abc import Iterator

import tensorflow as tf


class Report:
    def __init__(self, logdir: str) -> None:
        self._logdir = logdir
        self._has_warned = False

    def warn(self, problem: str) -> None:
        if self._has_warned:
            return
        self._has_warned = True
        message = f"tb-opgraph: {problem} (logdir: {self._logdir})"
        try:
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        except RuntimeWarning:  # Under -W error it would end the training.
            print(message, file=sys.stderr)

    @contextlib.contextmanager
    def attempting(self, task: str) -> Iterator[None]:
        """Turns any failure of the block into the warning."""
        try:
            yield
        except (OSError, tf.errors.OpError) as error:
            self.warn(f"could not {task}: {error}")
        except Exception as error:
            self.warn(
                f"could not {task} with TensorFlow {tf.__version__}; a newer tb-opgraph may be "
                f"able to: {type(error).__name__}: {error}"
            )

    def announce(self, logged: str) -> None:
        view = f"tensorboard --logdir {shlex.quote(self._logdir)}"
        with contextlib.suppress(OSError, ValueError):  # The output may be closed by now.
            print(f"tb-opgraph: logged {logged}. To view: {view} (tab Op Graph)", flush=True)
