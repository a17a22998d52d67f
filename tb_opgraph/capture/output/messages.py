"""What a capture tells the user: one line, and at most one warning."""

import contextlib
import shlex
import sys
import warnings
from collections.abc import Iterator

from tb_opgraph.capture.output.run_folder import RunFolder
from tb_opgraph.capture.protocol import NoStepError


class Messages:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._has_warned = False

    def warn(self, problem: str) -> None:
        if self._has_warned:
            return
        self._has_warned = True
        message = f"tb-opgraph: {problem} (logdir: {self._folder.shown})"
        try:
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        except RuntimeWarning:  # Under -W error it would end the training.
            print(message, file=sys.stderr)

    @contextlib.contextmanager
    def attempting(self, task: str, framework: str | None = None) -> Iterator[None]:
        """Turns any failure of the block into the warning."""
        try:
            yield
        except NoStepError as error:
            self.warn(str(error))
        except OSError as error:
            self.warn(f"could not {task}: {error}")
        except Exception as error:
            hint = f" with {framework}; a newer tb-opgraph may be able to" if framework else ""
            self.warn(f"could not {task}{hint}: {type(error).__name__}: {error}")

    def note(self, text: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            print(f"tb-opgraph: {text}", file=sys.stderr, flush=True)

    def announce(self, logged: str) -> None:
        view = f"tensorboard --logdir {shlex.quote(self._folder.shown)}"
        with contextlib.suppress(OSError, ValueError):  # The output may be closed by now.
            print(f"tb-opgraph: logged {logged}. To view: {view} (tab Op Graph)", flush=True)
