"""What to do about memory, in a framework's words. Lines indented by four spaces are code."""

from typing import NamedTuple


class MemoryAdvice(NamedTuple):
    # For a log that says nothing of memory, and for an estimate.
    log: str = ""
    measure: str = ""
    recompute: str = ""
    half_precision: str = ""
