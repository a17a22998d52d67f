"""A thread that the user's program does not see."""

import _thread
import threading
from collections.abc import Callable


class HiddenThread:
    """Not in `threading.enumerate`, all of which a script may count or join. It delays no exit."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._done = threading.Event()

        def run() -> None:
            try:
                work()
            finally:
                self._done.set()

        _thread.start_new_thread(run, ())

    @property
    def is_alive(self) -> bool:
        return not self._done.is_set()

    def join(self) -> None:
        self._done.wait()
