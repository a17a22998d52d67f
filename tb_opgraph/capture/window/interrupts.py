"""Keeps Ctrl-C and the garbage collector out of the moments in which a capture is at work."""

import _thread
import contextlib
import gc
import signal
import threading
from collections.abc import Iterator

# Long enough for Python to leave a finalizer.
_DELAY_S = 0.05


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """A first Ctrl-C is raised after the block, and a second one at once.

    Python drops an exception that is raised in a finalizer.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    presses = 0

    def hold(*_: object) -> None:
        nonlocal presses
        presses += 1
        if presses > 1:
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if presses:
            raise KeyboardInterrupt


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """The garbage collector would walk all of a framework's objects again for each few of ours."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def interrupt_soon() -> None:
    """For a Ctrl-C that came while Python dropped a generator, which ignores what that raises."""
    threading.Timer(_DELAY_S, _thread.interrupt_main).start()
