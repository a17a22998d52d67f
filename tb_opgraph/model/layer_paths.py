"""A layer is named by its path, such as "net/block/dense". The root is ""."""

import re
from collections.abc import Iterator

_NUMBER = re.compile(r"_\d+$")


def enclosing_layers(name: str | None) -> Iterator[str]:
    """The layer itself, then each one around it, ending with the root."""
    while name:
        yield name
        name = name.rpartition("/")[0]
    yield ""


def unnumbered(name: str) -> str:
    """Without the suffix by which a framework makes a name unique."""
    return _NUMBER.sub("", name)
