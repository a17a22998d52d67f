"""Where a command's result goes, and its exit status."""

import contextlib
import os
import sys
from collections.abc import Iterable

from tb_opgraph.model.errors import LogError
from tb_opgraph.terminal.text import safe

DONE, CONDITION_HOLDS, UNUSABLE_INPUT = 0, 1, 2


def complain(message: str) -> None:
    print(f"tb-opgraph: {safe(message, keep_lines=True)}", file=sys.stderr)


def drop_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_text(text: str) -> int:
    return write([text.encode(sys.stdout.encoding or "utf-8", "backslashreplace")])


def write(chunks: Iterable[bytes], path: str | None = None) -> int:
    if path in (None, "-"):
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
    else:
        _write_file(chunks, path or "")
    return DONE


def _write_file(chunks: Iterable[bytes], path: str) -> None:
    """An earlier file, a team's baseline perhaps, is replaced only by a whole new one."""
    target = os.path.realpath(path)
    is_special = os.path.exists(path) and not os.path.isfile(path)
    partial = path if is_special else f"{target}.{os.getpid()}.partial"
    try:
        with open(partial, "wb") as file:
            file.writelines(chunks)
        if not is_special:
            os.replace(partial, target)
    except OSError as error:
        raise LogError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not is_special:
            with contextlib.suppress(OSError):
                os.remove(partial)
