"""A layer is named by its path, such as "net/block/dense". The root is ""."""

from collections.abc import Iterable, Iterator


def enclosing_layers(name: str | None) -> Iterator[str]:
    """The layer itself, then each one around it, ending with the root."""
    while name:
        yield name
        name = name.rpartition("/")[0]
    yield ""


def with_enclosing_layers(names: Iterable[str | None]) -> set[str]:
    """With the root, unless there are no names at all."""
    found: set[str] = set()
    level = {name or "" for name in set(names)}
    while level:
        found |= level
        level = {name.rpartition("/")[0] for name in level} - found
    return found


def unnumbered(name: str) -> str:
    """Without the suffix by which a framework makes a name unique."""
    base, mark, number = name.rpartition("_")
    return base if mark and number.isdecimal() else name


def around(layers: Iterable[str | None]) -> str | None:
    """The innermost layer that holds them all."""
    shared = set.intersection(*(set(enclosing_layers(layer)) for layer in layers))
    return max(shared, key=len) or None
