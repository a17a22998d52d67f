"""What two profiles both hold, where they were not recorded in the same way."""

from collections.abc import Container

import numpy as np

from tb_opgraph.comparison.matching import Matching, inverse
from tb_opgraph.comparison.matching.levels import Granularity
from tb_opgraph.comparison.matching.sides import Operand
from tb_opgraph.comparison.timing.whole_step import has_whole_steps, profiled_alike
from tb_opgraph.model.device_names import is_accelerator
from tb_opgraph.model.snapshot import Op

# A profiler that spares cheap ops drops those of up to 5 µs. Traced, they read a few times that.
_CHEAP_US = 20.0


def untraced_ops(a: Operand, b: Operand, matching: Matching, levels: Granularity) -> set[Op]:
    """The ops of either side whose time the other side did not record in the same way."""
    found: set[Op] = set()
    if levels.time and has_whole_steps(a.snapshot) != has_whole_steps(b.snapshot):
        # The first release counted it as their time when stages of the input wait for each other.
        stages = (op for side in (a, b) for op in side.ops if op.kind == "data_source")
        found.update(op for op in stages if op.origin == "profile")
    if not (levels.time and levels.has_ops and levels.same_runtime):
        return found
    is_alike = profiled_alike(a.snapshot, b.snapshot)
    for full, thin, partners in ((a, b, matching.ops), (b, a, inverse(matching.ops))):
        if thin.snapshot.all_ops_traced or (is_alike and not thin.snapshot.lacks_cheap_ops):
            continue
        for op in filter(is_cheap, full.ops):
            partner = partners.get(op)
            if partner is None:
                # Unless a graph holds it, an op that was not traced is not there at all.
                found.update([] if levels.both_graphs and op.origin == "graph" else [op])
            elif _lacks_runs(partner, thin.snapshot.profiled_steps):
                found.update([op, partner])
    return found


def drop_unpaired(side: Operand, untraced: set[Op], partners: Container[Op]) -> None:
    """An op whose partner may just not have been traced is neither added nor removed."""
    side.ops = [op for op in side.ops if op not in untraced or op in partners]


def is_cheap(op: Op) -> bool:
    timing = op.timing
    if timing is None or not timing.count or is_accelerator(op.device or ""):
        return False
    typical_us = float(np.median(timing.step_self_us))
    return typical_us * len(timing.step_self_us) < _CHEAP_US * timing.count


def _lacks_runs(op: Op, steps: int) -> bool:
    if op.timing is None:
        return op.fused_into is None
    return bool((op.timing.count or 0) % steps) or not op.timing.step_self_us.all()
