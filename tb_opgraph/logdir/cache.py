"""A cache with a memory bound, in which simultaneous requests for a value compute it once."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Cache(Generic[Value]):
    """Evicts what was used longest ago. The newest value stays even if it alone is too large."""

    def __init__(
        self,
        capacity: Callable[[], int],
        size_of: Callable[[Value], int],
        after_eviction: Callable[[], object] = tuple,
    ) -> None:
        self._capacity, self._size_of, self._after_eviction = capacity, size_of, after_eviction
        self._lock = threading.Lock()
        self._values: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._running: dict[Hashable, Future[Value]] = {}
        self.size = 0

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """A failure is never kept: the file may be whole by the next request."""
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
                return self._values[key][0]
            waiting = self._running.get(key)
            if waiting is None:
                future = self._running[key] = Future()
        if waiting is not None:
            return waiting.result()
        try:
            value = compute()
            self.put(key, value)
        except BaseException as error:
            future.set_exception(error)
            raise
        else:
            future.set_result(value)
            return value
        finally:
            with self._lock:
                del self._running[key]

    def take(self, key: Hashable) -> Value | None:
        """For a value's last use: it is not kept any longer."""
        with self._lock:
            value, size = self._values.pop(key, (None, 0))
            self.size -= size
        return value

    def discard(self, is_stale: Callable[[Value], bool]) -> None:
        with self._lock:
            for key in [key for key, (value, _) in self._values.items() if is_stale(value)]:
                self.size -= self._values.pop(key)[1]

    def put(self, key: Hashable, value: Value) -> None:
        size, capacity = self._size_of(value), self._capacity()
        with self._lock:
            self.size += size - self._values.pop(key, (None, 0))[1]
            self._values[key] = value, size
            count = len(self._values)
            while self.size > capacity and len(self._values) > 1:
                self.size -= self._values.popitem(last=False)[1][1]
            has_evicted = len(self._values) < count
        if has_evicted:
            self._after_eviction()
