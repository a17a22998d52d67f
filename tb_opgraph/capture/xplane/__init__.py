"""What the profilers of TensorFlow and JAX share, and the editing of their profiles."""

from collections.abc import Callable, Mapping
from typing import Any


def span_title(name: str, stats: Mapping[str, int | str]) -> str:
    """The profiler reads stats from this form too, and takes none called `name` as a keyword."""
    listed = ",".join(f"{key}={value}" for key, value in stats.items())
    return f"{name}#{listed}#" if stats else name


def before_locking(owner: Any, name: str, action: Callable[[], None]) -> Callable[[], None]:
    """Calls `action` whenever the owner's lock is taken, until the returned function is called."""
    lock = getattr(owner, name)

    class Announced:
        def __enter__(self) -> None:
            action()
            lock.acquire()

        def __exit__(self, *_: object) -> None:
            lock.release()

    setattr(owner, name, Announced())
    return lambda: setattr(owner, name, lock)
