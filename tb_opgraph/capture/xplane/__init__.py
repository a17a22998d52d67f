"""What the profilers of TensorFlow and JAX share, and the editing of their profiles."""

import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from tb_opgraph.capture.hooks import Undo, replace, undo_all

# In place of the name of a span of the user's, until it is cut out.
HIDDEN_SPAN = "opgraph_hidden"


def span_title(name: str, stats: Mapping[str, int | str]) -> str:
    """The profiler reads stats from this form too, and takes none called `name` as a keyword."""
    listed = ",".join(f"{key}={value}" for key, value in stats.items())
    return f"{name}#{listed}#" if stats else name


def before_locking(owner: Any, name: str, action: Callable[[], None]) -> Undo:
    """Calls `action` whenever the owner's lock is about to be taken."""
    lock = getattr(owner, name)

    class Announced:
        def __enter__(self) -> None:
            action()
            lock.acquire()

        def __exit__(self, *_: object) -> None:
            lock.release()

    return replace(owner, name, Announced())


def hide_users_spans(span_class: type, package: str) -> Undo:
    """Makes a span that is not the `package`'s own hold neither its name nor its values.

    In a profile nothing tells the user's span from the runtime's, and so it is done here.
    """
    start, add = span_class.__init__, span_class.set_metadata  # type: ignore[misc, attr-defined]

    def is_users(caller: FrameType) -> bool:
        while caller.f_code.co_name == "__init__" and caller.f_back:  # Of a subclass
            caller = caller.f_back
        # A decorator's wrapper stands for the function that it wraps.
        function = caller.f_locals.get("func") if "profiler" in caller.f_code.co_filename else None
        module = (
            getattr(function, "__module__", "") if function else caller.f_globals.get("__name__")
        )
        return str(module).partition(".")[0] not in (package, "tb_opgraph")

    def start_instead(span: Any, /, *args: Any, **stats: Any) -> None:
        if is_users(sys._getframe(1)):
            start(span, HIDDEN_SPAN)
        else:
            start(span, *args, **stats)

    def add_instead(span: Any, /, **stats: Any) -> None:
        if not is_users(sys._getframe(1)):
            add(span, **stats)

    instead = {"__init__": start_instead, "set_metadata": add_instead}
    return undo_all(replace(span_class, name, ours) for name, ours in instead.items())
