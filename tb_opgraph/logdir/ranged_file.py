"""A remote file, read by ranges."""

import io
from collections import deque
from collections.abc import Callable

from tb_opgraph.model.limits import MIB

# A request takes as long as some MiB do, so a reader that keeps going gets more with each.
_FIRST_AHEAD, _MOST_AHEAD = MIB // 4, 8 * MIB


class RangedFile(io.BufferedIOBase):
    """The first `size` bytes, also of a file that has grown since.

    The file objects of fsspec will not do: they fetch up to 50 MB for any read, and s3fs refuses
    a file that has changed since it was listed.
    """

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size = fetch, size
        self._position = self._ahead = 0
        # By their starts. A look at the end of a large record must not cost its beginning.
        self._pieces: deque[tuple[int, bytes]] = deque(maxlen=3)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        end = self._size if size is None or size < 0 else min(self._position + size, self._size)
        parts = []
        while self._position < end:
            start, data = self._piece(end)
            parts.append(data[self._position - start : end - start])
            if not parts[-1]:  # the file shrank
                break
            self._position += len(parts[-1])
        return b"".join(parts)

    def _piece(self, end: int) -> tuple[int, bytes]:
        """One that holds the current position."""
        position = self._position
        for start, data in self._pieces:
            if start <= position < start + len(data):
                return start, data
        fetched = (start for start, _ in self._pieces if start > position)
        end = min(max(end, position + self._ahead), self._size, *fetched)
        self._ahead = min(max(2 * self._ahead, _FIRST_AHEAD), _MOST_AHEAD)
        self._pieces.append((position, self._fetch(position, end)))
        return self._pieces[-1]
