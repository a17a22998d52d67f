"""What an allocator's error says, in the words of any framework."""

import re

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory", re.IGNORECASE)
# "allocate 20.71GiB", "allocate 2.00 GiB", "allocating 512 bytes", "allocation of 512B"
_REQUEST = re.compile(r"allocat\w+ (?:of )?(\d+(?:\.\d+)?) ?(bytes|[KMGT]iB|B\b)")
_UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}


def is_out_of_memory(message: str) -> bool:
    return _OUT_OF_MEMORY.search(message) is not None


def requested_bytes(message: str) -> int | None:
    request = _REQUEST.search(message)
    return round(float(request[1]) * _UNITS.get(request[2], 1)) if request else None
