"""The TFRecord framing of event files: length, its checksum, data, its checksum."""

import struct
from collections.abc import Callable
from typing import BinaryIO

import google_crc32c
from msgspec import Struct

from tb_opgraph.model import limits
from tb_opgraph.model.errors import LogError

HEADER_SIZE, FOOTER_SIZE = 12, 4
# How much of a record's two ends is shown to the filter.
PEEK_SIZE = 512
_CHUNK_SIZE = 1 << 16
_HEADER = struct.Struct("<QI")


class Span(Struct, frozen=True):
    """Where a record is: the offset of its header, and the length of its data."""

    offset: int
    length: int


class Scan(Struct):
    record_count: int = 0
    # The end of the last whole record: where a later scan goes on.
    end: int = 0
    # True if the header at `end` is corrupt, so that nothing behind it can be found.
    corrupt: bool = False


def masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def starts_with_record(head: bytes) -> bool:
    return len(head) >= HEADER_SIZE and _HEADER.unpack_from(head)[1] == masked_crc(head[:8])


def scan_records(
    file: BinaryIO,
    start: int,
    size: int,
    wanted: Callable[[bytes, bytes], bool],
    found: Callable[[Span], object],
) -> Scan:
    """Finds the records whose first and last bytes satisfy `wanted`, and skips all other data.

    `found` may read the record from `file`, which is cheapest right then if that is remote.
    """
    scan = Scan(end=start)
    # Scalars repeat a few headers millions of times, so each is checked once.
    lengths: dict[bytes, int] = {}
    chunk, chunk_start, offset = b"", start, start
    while offset + HEADER_SIZE <= size:
        at = offset - chunk_start
        if at + HEADER_SIZE + PEEK_SIZE > len(chunk) and chunk_start + len(chunk) < size:
            file.seek(offset)
            chunk, chunk_start, at = file.read(_CHUNK_SIZE), offset, 0
        header = chunk[at : at + HEADER_SIZE]
        length = lengths.get(header)
        if length is None:
            if len(header) < HEADER_SIZE:  # the file shrank
                break
            if not starts_with_record(header):
                scan.corrupt = True
                break
            length = _HEADER.unpack(header)[0]
            if length <= PEEK_SIZE:
                lengths[header] = length
        if offset + HEADER_SIZE + length + FOOTER_SIZE > size:
            break
        at += HEADER_SIZE
        if length <= PEEK_SIZE:
            head = tail = chunk[at : at + length]
        else:
            head, tail = chunk[at : at + PEEK_SIZE], chunk[at + length - PEEK_SIZE : at + length]
            if len(tail) < PEEK_SIZE:
                chunk_start = offset + HEADER_SIZE + length - PEEK_SIZE
                file.seek(chunk_start)
                # The next record is likely to be large too, so only its start is read.
                chunk = file.read(3 * PEEK_SIZE)
                tail = chunk[:PEEK_SIZE]
        if wanted(head, tail):
            found(Span(offset, length))
        scan.record_count += 1
        offset += HEADER_SIZE + length + FOOTER_SIZE
    scan.end = offset
    return scan


def read_record(path: str, file: BinaryIO, span: Span) -> bytes:
    limits.FILE_SIZE.check(span.length, f"{path}: the record at byte {span.offset:,}")
    file.seek(span.offset + HEADER_SIZE)
    data, footer = file.read(span.length), file.read(FOOTER_SIZE)
    if len(footer) < FOOTER_SIZE or int.from_bytes(footer, "little") != masked_crc(data):
        raise LogError(f"{path}: the record at byte {span.offset:,} is corrupt (wrong checksum)")
    return data
