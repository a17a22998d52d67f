"""Keeps Python's garbage collector out of a load."""

import contextlib
import gc
import threading
from collections.abc import Iterator

_lock = threading.Lock()


@contextlib.contextmanager
def paused_collector() -> Iterator[None]:
    """Loading makes a million objects that live on: searching them for cycles doubles its time."""
    if not gc.isenabled() or not _lock.acquire(blocking=False):
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # Moves them to the oldest generation at once, which saves two more searches.
            gc.freeze()
            gc.unfreeze()
        gc.enable()
        _lock.release()
