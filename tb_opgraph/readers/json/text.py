"""JSON in the forms that files come in: gzipped, with a byte-order mark, in UTF-16."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec
import numpy as np

from tb_opgraph.model.errors import LogError
from tb_opgraph.model.limits import EXPANDED_SIZE, JSON_DEPTH, JSON_VALUES, MIB

_CHUNK = 4 * MIB
_MAX_LENIENT_BYTES = 128 * MIB
_GZIP_MAGIC = b"\x1f\x8b"
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_DIGITS_AS_ZEROS, _LONG_NUMBER = bytes.maketrans(b"123456789", b"0" * 9), b"0" * 19
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},:'))
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1


def parse_json(path: str, data: bytes) -> Any:
    """The value in a file. Limits are checked before anything is built."""
    data = _as_text(path, data)
    _check_structure(path, data)
    try:
        if _LONG_NUMBER not in data.translate(_DIGITS_AS_ZEROS):
            # Not orjson, which ends the process when memory runs out.
            return msgspec.json.decode(data)
        is_lenient = True
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        problem, is_lenient = str(error), len(data) <= _MAX_LENIENT_BYTES
    # Python writes NaN and lone surrogates, which only its own, hungrier parser reads.
    if is_lenient:
        try:
            value = json.loads(data, parse_int=_integer)
            return _without_surrogates(value) if _SURROGATE.search(data) else value
        except (ValueError, RecursionError) as error:
            problem = str(error)
    raise LogError(f"{path}: not valid JSON, or cut short ({problem})")


def _integer(text: str) -> int | float:
    """Past 64 bits a float: the JSON writer takes no larger integer."""
    return int(text) if len(text) < 21 and -(1 << 63) <= int(text) < 1 << 64 else float(text)


def json_head(head: bytes) -> bytes:
    """The first bytes of a JSON file as UTF-8, to tell its kind by. Empty if they are damaged."""
    if head.startswith(_GZIP_MAGIC):
        try:
            head = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(head, MIB)
        except zlib.error:
            return b""
    return head.decode(json.detect_encoding(head), errors="replace").encode().lstrip()


def json_pieces(path: str, stream: BinaryIO) -> Iterator[bytes]:
    """A file's text in UTF-8, a few MiB at a time. Bytes that are no text become U+FFFD."""
    is_gzipped = stream.read(2) == _GZIP_MAGIC
    stream.seek(0)
    source = gzip.GzipFile(fileobj=stream) if is_gzipped else stream
    try:
        piece = source.read(_CHUNK)
        encoding = json.detect_encoding(piece)
        decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
        while piece:
            is_plain = encoding == "utf-8" and piece.isascii() and not decoder.getstate()[0]
            yield piece if is_plain else decoder.decode(piece).encode()
            piece = source.read(_CHUNK)
        yield decoder.decode(b"", final=True).encode()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise LogError(f"{path}: the gzip data is damaged or cut short ({error})") from None


def _as_text(path: str, data: bytes) -> bytes:
    if data.isascii() and json.detect_encoding(data) == "utf-8":
        EXPANDED_SIZE.check(len(data), path)
        return data
    text = io.BytesIO()
    for piece in json_pieces(path, io.BytesIO(data)):
        text.write(piece)
        EXPANDED_SIZE.check(text.tell(), path)
    return text.getvalue()


def _check_structure(path: str, data: bytes) -> None:
    """A parsed value takes up to 70 times the memory of its text, so size alone is no bound."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    depth = values = 0
    in_string = False
    for offset in range(0, len(data), _CHUNK):
        text = data[offset : offset + _CHUNK].translate(None, _NOT_STRUCTURE)
        if not text:
            continue
        marks = np.frombuffer(text, np.uint8)
        is_quote = marks == ord('"')
        quoted = np.logical_xor.accumulate(is_quote) ^ in_string
        in_string = bool(quoted[-1])
        changes = _DEPTH_CHANGE[marks[~(quoted | is_quote)]]
        JSON_DEPTH.check(depth + int(np.cumsum(changes).max(initial=0)), path)
        depth += int(changes.sum())
        values += int(np.count_nonzero(changes >= 0))
        JSON_VALUES.check(values, path)
    if depth > 0 or in_string:
        raise LogError(f"{path}: the JSON is cut short, or not yet written in full")


def _without_surrogates(value: Any) -> Any:
    """An escape such as \\ud800 is valid JSON, and yet no text that could be written out."""
    if isinstance(value, dict):
        return {_without_surrogates(key): _without_surrogates(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_without_surrogates(each) for each in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
