"""Finds the objects of some classes in the process. A loop does not say which are its own."""

import gc
from collections.abc import Iterable
from itertools import chain, compress, starmap
from typing import Any


def instances_of(*bases: type) -> list[Any]:
    kinds, pending = set(), list(bases)
    while pending:
        if id(kind := pending.pop()) not in kinds:
            kinds.add(id(kind))
            pending += type.__subclasses__(kind)
    # All in one call that runs no Python. Were another thread to run while the list of all objects
    # is alive, a tuple that it is building would have a second owner, and that raises.
    objects: list[Any] = []
    fill: Iterable[Any] = filter(None, map(objects.extend, starmap(gc.get_objects, [()])))
    chosen = compress(objects, map(kinds.__contains__, map(id, map(type, objects))))
    return list(chain(fill, chosen, iter(objects.clear, None)))
