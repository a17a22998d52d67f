"""Counts, lists and times, as messages give them."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from tb_opgraph.model.capture import Source

_LISTED = 5
_UNITS = ((1e6, "s"), (1e3, "ms"), (1.0, "µs"))
_SIZE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str, keep: str = "") -> str:
    """With all that a terminal would act on spelled out, as in "\\x1b", but for `keep`."""
    return _CONTROL.sub(lambda found: found[0] if found[0] in keep else repr(found[0])[1:-1], text)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rough_time(microseconds: float) -> str:
    """With the two or three digits that a sentence can bear: "40 ms", "2.5 ms", "310 µs"."""
    scale, unit = next(((s, u) for s, u in _UNITS if abs(microseconds) >= s), _UNITS[-1])
    value = microseconds / scale
    return f"{value:,.{1 if abs(value) < 9.95 and scale > 1 else 0}f} {unit}"


def rough_size(size_bytes: float) -> str:
    """Such as "512 B", "1.5 KiB" or "310 MiB"."""
    power = min(max(int(abs(size_bytes)).bit_length() - 1, 0) // 10, len(_SIZE_UNITS) - 1)
    value = size_bytes / 1024**power
    return f"{value:,.{1 if abs(value) < 99.95 and power else 0}f} {_SIZE_UNITS[power]}"


def function_at(line: Source) -> str:
    """Such as "save (train.py:31)"."""
    name = "the script" if line.function in (None, "<module>") else line.function
    return f"{name} ({PurePath(line.file).name}:{line.line})"
