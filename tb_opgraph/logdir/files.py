"""All file access, local or remote. Nothing here writes."""

import contextlib
import os
import stat
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, cast

from msgspec import Struct

from tb_opgraph.logdir.ranged_file import RangedFile
from tb_opgraph.model import limits
from tb_opgraph.model.errors import LogError

_PACKAGES = {
    "gs": "gcsfs",
    "gcs": "gcsfs",
    "s3": "s3fs",
    "az": "adlfs",
    "abfs": "adlfs",
    "hdfs": "pyarrow",
}
_TIME_FIELDS = ("mtime", "updated", "LastModified", "last_modified", "created")
# Never hold logs, and can hold very many files.
_SKIPPED_FOLDERS = frozenset({".git", "node_modules", "site-packages", "__pycache__"})


class AccessError(LogError):
    """The file system failed. That says nothing about the file's content, and can pass."""


class MissingError(AccessError):
    """Nothing is at the path, or not any more."""


class File(Struct, frozen=True):
    """Equal values mean the same content, so a file is its own cache key."""

    path: str
    size: int
    modified: float

    @property
    def name(self) -> str:
        return self.path.replace(os.sep, "/").rpartition("/")[2]


class Folder(Struct, frozen=True):
    # Relative to the root, with "/" between its parts. The root itself is ".".
    name: str
    files: list[File]
    # Why it, or a part of it, could not be listed.
    error: str | None = None


def is_remote(path: str) -> bool:
    return "://" in path


def single_file(path: str) -> File | None:
    """None if the path is a folder."""
    with _explained(path):
        if not is_remote(path):
            status = os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                return None
            if not stat.S_ISREG(status.st_mode):
                raise LogError(f"{printable(path)} is a pipe or a device. Save it to a file first.")
            return File(path, status.st_size, status.st_mtime)
        system, inner = _remote(path)
        info = system.info(inner)
        # Some stores mark a folder with an empty file of its name.
        is_file = info["type"] == "file" and info["size"]
        return File(path, int(info["size"]), _remote_time(info)) if is_file else None


def walk(root: str) -> Iterator[Folder]:
    """Every folder under `root`. A root that is a file is a folder with that one file."""
    return _walk_remote(root) if is_remote(root) else _walk_local(root)


def _walk_local(root: str) -> Iterator[Folder]:
    if file := single_file(root):
        yield Folder(".", [file])
        return
    # Links are followed last, so that a folder is listed once, and under its real name.
    pending, links = [(".", root)], list[tuple[str, str]]()
    seen = _folders_above(root)
    while pending or links:
        name, path = (pending or links).pop()
        try:
            status = os.stat(path)
            if status.st_ino and (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            with os.scandir(path) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except FileNotFoundError:  # it vanished
            continue
        except OSError as error:
            yield Folder(name, [], f"{printable(path)}: {error.strerror}")
            continue
        files, failure = [], None
        for entry in entries:
            try:
                if entry.is_file():
                    # On Windows the listing has the size that a file had when it was last closed.
                    status = os.stat(entry.path)
                    files.append(File(entry.path, status.st_size, status.st_mtime))
                elif entry.is_dir() and entry.name not in _SKIPPED_FOLDERS:
                    inner = printable(entry.name if name == "." else f"{name}/{entry.name}")
                    (links if entry.is_symlink() else pending).append((inner, entry.path))
            except PermissionError as error:
                failure = f"{printable(entry.path)}: {error.strerror}"
            except OSError:  # it vanished, or is a link to nothing
                continue
        yield Folder(name, files, failure)


def _folders_above(root: str) -> set[tuple[int, int]]:
    """A link to one of them is a loop, and would also bring in all that lies beside the root."""
    above = set()
    for folder in Path(root).resolve().parents:
        with contextlib.suppress(OSError):
            status = folder.stat()
            above.add((status.st_dev, status.st_ino))
    return above


def _walk_remote(root: str) -> Iterator[Folder]:
    """One recursive listing: on an object store each call is slow, and may be billed."""
    with _explained(root):
        system, path = _remote(root)
        system.invalidate_cache()
        found = system.find(path, detail=True)
        if not found and not system.exists(path):
            raise FileNotFoundError
    folders: dict[str, list[File]] = {".": []}
    for name, info in sorted(found.items()):
        relative = name.strip("/").removeprefix(path.strip("/")).strip("/")
        *above, _ = relative.split("/")
        is_marker = name.endswith("/") or (not relative and len(found) > 1)
        if not is_marker and _SKIPPED_FOLDERS.isdisjoint(above):
            url = f"{root.rstrip('/')}/{relative}" if relative else root
            file = File(url, int(info.get("size") or 0), _remote_time(info))
            folders.setdefault("/".join(above) or ".", []).append(file)
    yield from (Folder(name, files) for name, files in folders.items())


def _remote_time(info: dict[str, Any]) -> float:
    value = next((info[field] for field in _TIME_FIELDS if info.get(field)), 0.0)
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value.replace("Z", "+00:00"))
        except ValueError:
            return 0.0
    return value.timestamp() if isinstance(value, datetime) else float(value)


def _remote(url: str) -> tuple[Any, str]:
    import fsspec  # slow to import, and most logdirs are local

    scheme = url.partition("://")[0]
    # fsspec takes "::" for a chain of file systems; here it can only be part of a name.
    start = url.partition("::")[0].rstrip("/") if "::" in url else url
    try:
        system, path = fsspec.core.url_to_fs(start)
    except ImportError as error:
        remedy = f"pip install {_PACKAGES[scheme]}" if scheme in _PACKAGES else error
        raise AccessError(f"{url}: reading {scheme}:// needs another package: {remedy}") from None
    return system, path + url[len(start) :]


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise MissingError(f"{printable(path)}: No such file or directory") from None
    except OSError as error:
        raise AccessError(f"{printable(path)}: {error.strerror or error}") from None
    except (LogError, MemoryError):
        raise
    except Exception as error:
        # Each remote file system has exceptions of its own, for credentials above all.
        if not is_remote(path):
            raise
        raise AccessError(f"{path}: {type(error).__name__}: {error}") from None


@contextlib.contextmanager
def open_file(file: File) -> Iterator[BinaryIO]:
    def fetch(start: int, end: int) -> bytes:
        with _explained(file.path):
            system, inner = _remote(file.path)
            return bytes(system.cat_file(inner, start=start, end=end))

    if is_remote(file.path):
        yield cast(BinaryIO, RangedFile(fetch, file.size))
    else:
        with _explained(file.path), open(file.path, "rb") as local:
            yield local


def read_file(file: File, limit: limits.Limit = limits.FILE_SIZE) -> bytes:
    limit.check(file.size, printable(file.path))
    return read_head(file, file.size)


def read_head(file: File, size: int) -> bytes:
    with limits.enough_memory(printable(file.path)), open_file(file) as stream:
        return stream.read(size)


def printable(path: str) -> str:
    """A name that is not UTF-8 comes from the system with surrogates, which JSON cannot hold."""
    return path.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
