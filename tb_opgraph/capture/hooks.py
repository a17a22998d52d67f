"""Puts our own in the place of a framework's, for a while."""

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
