"""The largest batch that fits in a given memory, with the two figures that give it."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from tb_opgraph.model.memory import DeviceMemory, Growth
from tb_opgraph.tables.measures import Measure, Unit

# The memory of common GPUs.
COMMON_SIZES = tuple(gib << 30 for gib in (8, 16, 24, 40, 80))


class Fit(NamedTuple):
    capacity_bytes: int
    fixed_bytes: int
    bytes_per_example: float
    batch: int


def _measure(field: str, label: str, unit: Unit, help: str) -> dict[str, Measure[Sequence[Fit]]]:
    return {field: Measure(label, unit, help, lambda fits: list(map(attrgetter(field), fits)))}


FIT_MEASURES = {
    **_measure("capacity_bytes", "Memory", "bytes", "The device's memory."),
    **_measure("fixed_bytes", "Fixed", "bytes", "What the step needs whatever its batch."),
    **_measure("bytes_per_example", "Per example", "bytes", "What each example adds to that."),
    **_measure("batch", "Largest batch", "count", "(Memory - fixed) ÷ per example."),
}


def batches_that_fit(memory: DeviceMemory, sizes: Sequence[int] = ()) -> list[Fit]:
    """By default for the device's own memory or, if the log has none, for common sizes."""
    sizes = sizes or ([memory.capacity_bytes] if memory.capacity_bytes else COMMON_SIZES)
    fits = []
    for size in sizes:
        if (batch := memory.largest_batch(size)) is not None:
            moment = _tightest(memory.growth, size)
            fits.append(Fit(size, moment.fixed_bytes, moment.bytes_per_example, batch))
    return fits


def _tightest(moments: Sequence[Growth], size: int) -> Growth:
    """A small batch may peak in the update, and a large one in the backward pass."""

    def examples(moment: Growth) -> float:
        room = size - moment.fixed_bytes
        if not moment.bytes_per_example:
            return math.copysign(math.inf, room)
        return room / moment.bytes_per_example

    return min(moments, key=examples)


def fit_caveat(memory: DeviceMemory) -> str:
    scratch = ", and more for the scratch space that an estimate cannot see"
    return (
        "Fixed and per example are taken at the moment of the step that limits that batch. "
        f"Keep a tenth free for gaps between blocks{'' if memory.measured else scratch}."
    )
