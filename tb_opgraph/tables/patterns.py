"""Matches a user's regular expression against many texts, in bounded time and memory."""

import math
import re
import time
from collections.abc import Sequence

import numpy as np
import regex
from numpy.typing import NDArray

TIMEOUT_SECONDS = 1.0
# `regex` unrolls counted repeats as it compiles, which no timeout covers.
MAX_REPEATS = 20_000
_REPEAT = re.compile(r"\{([\d\s]+)")
# Whatever could match or look past the end of a line.
_SEES_LINE_ENDS = re.compile(r"\[[\^:]|\(\?(?!:)|\\(?![dwb\W])")


class BadSearchError(Exception):
    """Its message is for whoever typed the search."""


def match_pattern(pattern: str, texts: Sequence[str]) -> NDArray[np.bool_]:
    """For each text, whether the pattern is found in it, ignoring case."""
    try:
        _check(pattern)
        if _SEES_LINE_ENDS.search(pattern):
            return _match_each(pattern, texts)
        return _match_as_lines(pattern, texts)
    except (re.error, regex.error, OverflowError, RecursionError, ValueError) as error:
        raise BadSearchError(f"Not a regular expression: {error}.") from None
    except (TimeoutError, MemoryError):
        raise BadSearchError(
            f"This pattern was stopped after {TIMEOUT_SECONDS:g} s. Try one without nested repeats."
        ) from None


def _check(pattern: str) -> None:
    if not pattern.isprintable():
        raise BadSearchError("A pattern cannot hold control characters.")
    # Python's own syntax has none of the costly extensions of `regex`, such as recursion.
    re.compile(pattern)
    counts = (int("".join(digits.split()) or 1) for digits in _REPEAT.findall(pattern))
    if math.prod(max(count, 1) for count in counts) > MAX_REPEATS:
        raise BadSearchError("The repeat counts of this pattern are too large.")


def _match_each(pattern: str, texts: Sequence[str]) -> NDArray[np.bool_]:
    search = regex.compile(pattern, regex.IGNORECASE).search
    deadline = time.monotonic() + TIMEOUT_SECONDS
    found = np.zeros(len(texts), dtype=bool)
    for index, text in enumerate(texts):
        if time.monotonic() > deadline:
            raise TimeoutError
        # Giving up the GIL for each short text would crawl beside a busy thread.
        found[index] = search(text, concurrent=False, timeout=TIMEOUT_SECONDS) is not None
    return found


def _match_as_lines(pattern: str, texts: Sequence[str]) -> NDArray[np.bool_]:
    """One scan of all texts is about twice as fast as a call for each."""
    found = np.zeros(len(texts), dtype=bool)
    if not texts:
        return found
    lines = "\n".join(texts)
    if lines.count("\n") >= len(texts):
        return _match_each(pattern, texts)
    to_line_end = regex.compile(f"(?:{pattern}).*", regex.IGNORECASE | regex.MULTILINE)
    matches = to_line_end.finditer(lines, concurrent=False, timeout=TIMEOUT_SECONDS)
    line_ends = np.cumsum([len(text) + 1 for text in texts])
    found[np.searchsorted(line_ends, [match.start() for match in matches], side="right")] = True
    return found
