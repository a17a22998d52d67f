"""Protobuf's wire format, read in place: a profile can be too large to copy or to parse at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]
_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
# Reading a field may look this far past its start.
_PADDING = 64
_GROUPS = ((1, 0x007F007F007F007F), (2, 0x00003FFF00003FFF), (4, 0x000000000FFFFFFF))


class UnusualEncodingError(Exception):
    """Bytes that are left to the protobuf library, which either reads or rejects them."""


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise UnusualEncodingError


def field_at(data: memoryview, position: int) -> tuple[int, int, int]:
    """The field's tag, and where its value starts and ends."""
    tag, start = _varint(data, position)
    if tag & 7 in (_VARINT, _SIZED):
        size, end = _varint(data, start)
        start, end = (end, end + size) if tag & 7 == _SIZED else (start, end)
    else:
        end = start + _FIXED_SIZES.get(tag & 7, len(data) + 1)
    if end > len(data) or not tag >> 3:
        raise UnusualEncodingError
    return tag, start, end


def parse_around(message_class: Any, data: memoryview, name: str) -> tuple[Any, list[memoryview]]:
    """A message, and the values of its repeated bytes field `name` as views that copy nothing."""
    number = message_class.DESCRIPTOR.fields_by_name[name].number
    views, others, position = [], [], 0
    try:
        while position < len(data):
            tag, start, end = field_at(data, position)
            if tag >> 3 > number:
                break
            if tag == number << 3 | _SIZED:
                views.append(data[start:end])
            else:
                others.append(data[position:end])
            position = end
    except UnusualEncodingError:
        pass
    message = message_class.FromString(b"".join([*others, data[position:]]))
    return message, views + [memoryview(value) for value in getattr(message, name)]


class Chunk:
    """A stretch of bytes in which a field is read at many positions at once."""

    def __init__(self, data: memoryview) -> None:
        self.size = len(data)
        self.raw = b"".join((data, bytes(_PADDING)))
        self.bytes = np.frombuffer(self.raw, np.uint8)
        # Overlapping: the eight bytes from each position on.
        self.words: Numbers = np.ndarray((len(self.raw) - 7,), "<i8", self.raw, strides=(1,))

    def varints(self, position: Numbers) -> tuple[Numbers, Numbers]:
        """The values, as signed 64-bit numbers, and the positions after them."""
        value = self.words[position]
        stops = ~value
        stops &= np.int64(-0x7F7F7F7F7F7F7F80)  # the top bit of each byte
        size = stops - 1
        size ^= stops  # the bits of the varint's own bytes
        value &= size
        size &= 0x0101010101010101
        size *= 0x0101010101010101
        size >>= 56
        # Each round closes the gaps in pairs of groups. Most varints are short, and need few.
        for shift, low in _GROUPS[: int(size.max(initial=1) - 1).bit_length() or 1]:
            high = value >> shift
            high &= low << 7 * shift
            value &= low
            value |= high
        if not stops.all():
            long = np.flatnonzero(stops == 0)
            tail = self.words[position[long] + 8]
            has_tenth = tail >> 7 & 1
            tenth = (tail >> 8 & 0xFF) * has_tenth
            if (tenth > 1).any():
                raise UnusualEncodingError
            value[long] |= (tail & 0x7F) << 56 | tenth << 63
            size[long] = 9 + has_tenth
        size += position
        return value, size

    def optional_varints(
        self, tag: int, position: Numbers, end: Numbers
    ) -> tuple[Numbers, Numbers]:
        """Like `varints` for a field with its tag. Where it is absent: 0, and the same position."""
        present = (self.bytes[position] == tag) & (position < end)
        if present.all():
            return self.varints(position + 1)
        value, after = np.zeros_like(position), position.copy()
        rows = np.flatnonzero(present)
        value[rows], after[rows] = self.varints(position[rows] + 1)
        return value, after
