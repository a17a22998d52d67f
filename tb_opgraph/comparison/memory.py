"""Each device's memory in A against B."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import get_args

from tb_opgraph.comparison.matching.edits import Pair
from tb_opgraph.model.comparison import BytesChange, MemoryKind, MemoryRow
from tb_opgraph.model.device_names import short_device
from tb_opgraph.model.memory import DeviceMemory, held_by_layer
from tb_opgraph.model.snapshot import Snapshot

_Devices = tuple[DeviceMemory | None, DeviceMemory | None]


def memory_rows(a: Sequence[DeviceMemory], b: Sequence[DeviceMemory]) -> list[MemoryRow]:
    """The fullest device first."""
    rows = (_row(x, y, kind) for x, y in _paired(a, b) for kind in get_args(MemoryKind))
    return [row for row in rows if row.size.a_bytes or row.size.b_bytes]


def _paired(a: Sequence[DeviceMemory], b: Sequence[DeviceMemory]) -> list[_Devices]:
    """By name, and what is left by fullness: a step that moved to a GPU is still one step."""
    in_a, in_b = ({short_device(each.device): each for each in side} for side in (a, b))
    pairs: list[_Devices] = [(in_a[name], y) for name, y in in_b.items() if name in in_a]
    pairs += zip_longest(
        (x for name, x in in_a.items() if name not in in_b),
        (y for name, y in in_b.items() if name not in in_a),
    )
    return sorted(pairs, key=lambda pair: -max(each.peak_bytes for each in pair if each))


def _row(x: DeviceMemory | None, y: DeviceMemory | None, kind: MemoryKind) -> MemoryRow:
    a, b = (getattr(each, f"{kind}_bytes", None) for each in (x, y))
    measured = x.measured if x else None, y.measured if y else None
    is_alike = kind != "peak" or _sight(x) == _sight(y)
    delta = b - a if a is not None and b is not None and is_alike else None
    names = short_device(x.device) if x else None, short_device(y.device) if y else None
    return MemoryRow(*names, kind, BytesChange(a, b, delta), *measured)


def _sight(memory: DeviceMemory | None) -> tuple[bool, bool] | None:
    """An estimate knows no scratch space, and a trace may miss the weights that were there."""
    return None if memory is None else (memory.measured, memory.weights_bytes is None)


def held_changes(
    a: Snapshot, b: Snapshot, layers: Sequence[Pair], with_inner: bool
) -> list[BytesChange]:
    """What each layer holds for the backward pass."""
    in_a, in_b = _held(a, with_inner), _held(b, with_inner)
    if in_a is None or in_b is None:
        return [BytesChange()] * len(layers)
    sizes = ((in_a.get(x, 0) if x else None, in_b.get(y, 0) if y else None) for x, y, *_ in layers)
    return [BytesChange(x, y, (y or 0) - (x or 0)) for x, y in sizes]


def _held(snapshot: Snapshot, with_inner: bool) -> dict[str, int] | None:
    held = held_by_layer(snapshot.memory)
    if held is not None and not with_inner:
        for layer, size in list(held.items()):
            if (outer := layer.rpartition("/")[0]) in held and outer:
                held[outer] -= size
    return held
