"""The file in which a capture keeps every step of its run. docs/capture-format.md describes it."""

import msgspec

from tb_opgraph.model.errors import UnsupportedError
from tb_opgraph.model.history import HISTORY_VERSION, History
from tb_opgraph.readers.json.text import decode, json_text


class _Stored(msgspec.Struct):
    version: int
    history: msgspec.Raw


def read_history(path: str, data: bytes) -> History:
    damaged = f"{path}: the run's history is damaged"
    stored = decode(damaged, json_text(f"{damaged} or too large", data), _Stored)
    if stored.version > HISTORY_VERSION:
        raise UnsupportedError(
            f"{path}: the run's history has format version {stored.version}, and this tb-opgraph "
            f"reads up to version {HISTORY_VERSION}. Upgrade tb-opgraph."
        )
    history: History = decode(damaged, stored.history, History)
    return history
