"""A part of a snapshot that its first view should not wait for."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Deferred(Generic[Value]):
    """Works a value out once, on first use."""

    _value: Value

    def __init__(self, work: Callable[[], Value]) -> None:
        self._work: Callable[[], Value] | None = work
        self._lock = threading.Lock()

    def __call__(self) -> Value:
        with self._lock:
            if self._work is not None:
                self._value, self._work = self._work(), None
            return self._value
