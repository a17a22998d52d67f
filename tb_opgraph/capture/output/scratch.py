"""A profiler exports only to a file. That file holds the user's text, so it is kept for moments."""

import contextlib
import errno
import pathlib
import shutil
import tempfile
import uuid
from collections.abc import Iterator

# More than the free rest of a file's last block.
_PROBE_BYTES = 1 << 16


def scratch_path() -> pathlib.Path:
    """Nothing is there yet."""
    return pathlib.Path(tempfile.gettempdir(), f"tb-opgraph-{uuid.uuid4().hex}")


@contextlib.contextmanager
def scratch_folder(path: pathlib.Path | None = None) -> Iterator[pathlib.Path]:
    folder = path or scratch_path()
    # Clusters clear the temporary folder under a running job.
    folder.mkdir(0o700, parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def read_export(folder: pathlib.Path, pattern: str) -> bytes:
    """Profilers do not say that a write failed. One more write raises the real error."""
    data = None
    for path in [each for each in folder.rglob("*") if each.is_file()] or [folder / "probe"]:
        data = path.read_bytes() if path.match(pattern) else data
        try:
            with path.open("ab") as file:
                file.write(bytes(_PROBE_BYTES))
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(folder.parent)) from None
    if data is None:
        raise OSError(errno.ENOENT, "The profiler wrote no file", str(folder.parent))
    return data
