"""Tells a slower step from a machine that was slower for a moment.

A shared machine can hold one speed for all the steps of one clock, so their spread does not show
it. A slowdown of the program's own has a cause in the profile, or is there in every step.
"""

from collections.abc import Sequence

import numpy as np

from tb_opgraph.comparison.noise import Scale, Values
from tb_opgraph.comparison.times import Clock
from tb_opgraph.model.comparison import OpRow, StepSamples
from tb_opgraph.model.snapshot import Op, Snapshot

# How far apart two captures of one step can be, on a virtual machine that runs nothing else.
WANDER = 1.8
# The most that the spread between steps adds to what a slowdown without a cause must exceed.
_MAX_MARGIN = 1.2


def explained_us(
    a: Snapshot, b: Snapshot, rows: Sequence[OpRow], clock: Clock, scale: Scale, with_parts: bool
) -> float:
    """What B's typical step spends more on ops and waits that really changed, drift apart."""

    def growth(one: Values, other: Values) -> float:
        return float(np.median(other) / scale.b - np.median(one) / scale.a)

    def moved(snapshot: Snapshot, side: str) -> list[Op]:
        ops = snapshot.ops
        if any(row.time.verdict for row in rows):
            names = {getattr(row, side) for row in rows if row.time.is_real}
            ops = [op for op in ops if op.name in names]
        # The input works beside the step, and counts only where the step waits for it.
        return [op for op in ops if op.phase != "input"]

    total = growth(*clock.sums(moved(a, "a"), moved(b, "b")))
    parts_a, parts_b = a.parts_by_step or {}, b.parts_by_step or {}
    if "compute" in parts_b and (op_us := clock.totals()[1]) is not None and op_us.any():
        # Ops run side by side.
        total *= min(float(parts_b["compute"].sum() / op_us.sum()), 1.0)
    for part in (parts_a.keys() & parts_b.keys()) - {"compute", "framework"} if with_parts else ():
        if growth(parts_a[part] * WANDER, parts_b[part]) > 0:
            total += growth(parts_a[part], parts_b[part])
    return total


def is_slower_throughout(clocks: Sequence[StepSamples], factor: float, scale: Scale) -> bool:
    """By each clock, in the typical step and in the fastest; more so the more the steps spread."""
    sides = [(each.a_us / scale.a, each.b_us / scale.b) for each in clocks]
    spread = max(np.median(steps) / max(steps.min(), 1e-9) for side in sides for steps in side)
    needed = factor * min(spread, _MAX_MARGIN)
    return all(pick(b) > needed * pick(a) for a, b in sides for pick in (np.median, np.min))
