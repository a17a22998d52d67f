"""JSON in the forms that files come in: gzipped, with a byte-order mark, in UTF-16."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from json import detect_encoding
from typing import Any, BinaryIO

import msgspec
import numpy as np

from tb_opgraph.model.errors import LogError
from tb_opgraph.model.limits import EXPANDED_SIZE, JSON_DEPTH, JSON_VALUES, MIB, TRACE_SIZE

_CHUNK = 4 * MIB
_GZIP_MAGIC = b"\x1f\x8b"
# Gzip shrinks real JSON up to about 50 times, and a run of spaces 1,000 times.
_MAX_REAL_EXPANSION = 200
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1
# Values that were written without quotes, or not at all.
_BARE_VALUE = re.compile(rb'":\s*(?:(?:N/A|-?(?i:inf(?:inity)?|nan)|null)\s*)?(?=[,}])')
_BARE_ITEM = re.compile(rb"(?:-?Infinity|NaN)(?=[,\]])")
_LONE_BACKSLASH = re.compile(rb"\\(?!u[0-9a-f]{4})")
_DECIMAL_COMMA = re.compile(rb'(":\s*-?\d+),(?=\d)')
_LAST_COMMA = re.compile(rb",\s*(?=[}\]])")
_CONTROL_TO_SPACE = bytes(max(byte, ord(" ")) for byte in range(256))


def json_text(path: str, data: bytes) -> bytes:
    """A whole file in UTF-8, once it is known to be within the limits."""
    if not data.isascii() or detect_encoding(data) != "utf-8":
        text = io.BytesIO()
        for piece in json_pieces(path, io.BytesIO(data)):
            text.write(piece)
            is_real = text.tell() < _MAX_REAL_EXPANSION * len(data)
            (TRACE_SIZE if is_real else EXPANDED_SIZE).check(text.tell(), path)
        data = text.getvalue()
    _check_structure(path, data)
    return data


def decode(subject: str, text: bytes | msgspec.Raw, form: Any) -> Any:
    """The text as a value of the type `form`. An error starts with `subject`."""
    try:
        # Not strictly, because other programs save 2 as 2.0.
        return msgspec.json.decode(text, type=form, strict=False)
    except msgspec.ValidationError as error:
        raise LogError(f"{subject}: {error}") from None
    except msgspec.DecodeError as error:
        raise LogError(f"{subject}: not valid JSON, or cut short ({error})") from None


def repaired(text: bytes) -> bytes:
    """PyTorch prints Windows paths as they are and `inf` for a rate, and Keras prints `NaN`."""
    text = _LONE_BACKSLASH.sub(b"/", text.replace(b"\\\\", b"/").replace(b'\\"', b"'"))
    text = _BARE_ITEM.sub(b"0", _BARE_VALUE.sub(b'":0', text.translate(_CONTROL_TO_SPACE)))
    return _LAST_COMMA.sub(b"", _DECIMAL_COMMA.sub(rb"\1.", text))


def json_head(head: bytes) -> bytes:
    """The first bytes of a JSON file as UTF-8, to tell its kind by. Empty if they are damaged."""
    if head.startswith(_GZIP_MAGIC):
        try:
            head = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(head, MIB)
        except zlib.error:
            return b""
    return head.decode(detect_encoding(head), errors="replace").encode().lstrip()


def json_pieces(path: str, stream: BinaryIO) -> Iterator[bytes]:
    """A file's text in UTF-8, a few MiB at a time. Bytes that are no text become U+FFFD."""
    is_gzipped = stream.read(2) == _GZIP_MAGIC
    stream.seek(0)
    source = gzip.GzipFile(fileobj=stream) if is_gzipped else stream
    try:
        piece = source.read(_CHUNK)
        encoding = detect_encoding(piece)
        decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
        while piece:
            is_plain = encoding == "utf-8" and piece.isascii() and not decoder.getstate()[0]
            yield piece if is_plain else decoder.decode(piece).encode()
            piece = source.read(_CHUNK)
        yield decoder.decode(b"", final=True).encode()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise LogError(f"{path}: the gzip data is damaged or cut short ({error})") from None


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
        values += int(np.count_nonzero(changes > 0))
        JSON_VALUES.check(values, path)
    if depth > 0 or in_string:
        raise LogError(f"{path}: the JSON is cut short, or not yet written in full")
