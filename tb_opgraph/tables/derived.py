"""A cache for what is derived from a snapshot, which dies with the snapshot."""

import threading
from collections.abc import Callable
from functools import wraps
from operator import attrgetter
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from msgspec import Struct, field

from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.tables.totals import Cells, Layer, layer_tree, totals_by

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


class _Slot(Struct, dict=True):
    lock: threading.Lock = field(default_factory=threading.Lock)
    arguments: object = None
    value: Any = None


def per_snapshot(
    derive: Callable[Concatenate[Snapshot, Arguments], Value],
) -> Callable[Concatenate[Snapshot, Arguments], Value]:
    """Keeps the latest result for each snapshot, and computes it once under simultaneous calls.

    The result may hold the snapshot's ops, but not the snapshot: that would keep both alive.
    """
    slots: WeakKeyDictionary[Snapshot, _Slot] = WeakKeyDictionary()
    lock = threading.Lock()

    @wraps(derive)
    def cached(snapshot: Snapshot, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        with lock:
            slot = slots.setdefault(snapshot, _Slot())
        with slot.lock:
            if slot.arguments != (args, kwargs):
                slot.value = derive(snapshot, *args, **kwargs)
                slot.arguments = (args, kwargs)
            value: Value = slot.value
            return value

    return cached


@per_snapshot
def cells_of(snapshot: Snapshot) -> Cells:
    """One pass over the ops serves the sums by layer, by phase and by device."""
    return totals_by(snapshot.ops, attrgetter("layer", "phase", "device"))


@per_snapshot
def layers_of(snapshot: Snapshot) -> dict[str, Layer]:
    return layer_tree(snapshot, cells_of(snapshot))
