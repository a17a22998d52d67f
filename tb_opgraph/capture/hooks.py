"""Puts our own in the place of a framework's, for a while."""

import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any

Undo = Callable[[], None]


def replace(owner: Any, name: str, ours: Any) -> Undo:
    """Undoing leaves alone what someone else has put in our place since."""
    had_own, own = name in vars(owner), vars(owner).get(name)
    setattr(owner, name, ours)

    def undo() -> None:
        if vars(owner).get(name) is not ours:
            return
        if had_own:
            setattr(owner, name, own)
        else:
            delattr(owner, name)

    return undo


def undo_all(undos: Iterable[Undo]) -> Undo:
    """One for all of these. Calling it again does nothing."""
    pending = list(undos)

    def undo() -> None:
        while pending:
            pending.pop()()

    return undo


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> Undo:
    """`around` is given the original function, and then the arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    return replace(owner, name, wrapper)


_of_thread = threading.local()


class outermost:
    """A context that says whether no other such block is open on this thread."""

    def __enter__(self) -> bool:
        self._was_inside = getattr(_of_thread, "is_inside", False)
        _of_thread.is_inside = True
        return not self._was_inside

    def __exit__(self, *_: object) -> None:
        _of_thread.is_inside = self._was_inside
