"""A running job is asked for another profile by a file in its folder, and so needs no port.

Ranks must profile the same steps. The first one therefore answers an empty file by writing into it
the number of a step that all can still reach, and the others go by that number.
"""

import contextlib

from tb_opgraph.capture.output.run_folder import RunFolder

REQUEST_FILE = "profile-now"


class ProfileRequests:
    """Its methods raise OSError."""

    def __init__(self, folder: RunFolder, worker: int | None) -> None:
        self._folder, self._worker = folder, worker
        self._answered: int | None = None

    def requested_step(self, step: int, margin: int, *, is_wanted: bool) -> int | None:
        """From which step on to profile. The job itself wants a profile after it slowed down.

        Every rank looks into the file within `margin` steps.
        """
        text = self._folder.read(REQUEST_FILE)
        named = int(text) if text is not None and text.isdigit() else None
        if self._worker:
            return named if named is not None and named >= step else None
        if named is not None and named == self._answered:
            if step > named:
                self._remove()
            return None
        if text is None and not is_wanted:
            return None
        if self._worker is None:
            self._remove()
            return step
        self._answered = step + margin
        self._folder.write(REQUEST_FILE, str(self._answered).encode())
        return self._answered

    def _remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._folder.remove(REQUEST_FILE)
