"""What two profiles both hold, where they were not recorded in the same way."""

from collections.abc import Container

import numpy as np

from tb_opgraph.comparison.matching import Matching
from tb_opgraph.comparison.timing.whole_step import has_whole_steps, profiled_alike
from tb_opgraph.model.device_names import is_accelerator
from tb_opgraph.model.snapshot import Op

# A profiler that spares cheap ops drops those of up to 5 µs. Traced, they read a few times that.
_CHEAP_US = 20.0


def untraced_ops(matching: Matching) -> set[Op]:
    """The ops of either side whose time the other side did not record in the same way."""
    a, b, levels = matching.a.snapshot, matching.b.snapshot, matching.levels
    found: set[Op] = set()
    for each in (matching, matching.mirrored) if levels.time else ():
        if has_whole_steps(a) != has_whole_steps(b):
            # In the first release, a stage of the input also has its wait for other stages.
            found.update(x for x in each.a.ops if x.kind == "data_source" and x.origin == "profile")
        thin = each.b.snapshot
        is_thin = not thin.all_ops_traced and (thin.lacks_cheap_ops or not profiled_alike(a, b))
        if not (is_thin and levels.has_ops and levels.same_runtime):
            continue
        for op in filter(is_cheap, each.a.ops):
            if (partner := each.ops.get(op)) is None:
                # Unless a graph holds it, an op that was not traced is not there at all.
                found.update([] if levels.both_graphs and op.origin == "graph" else [op])
            elif _lacks_runs(partner, thin.profiled_steps):
                found.update([op, partner])
    return found


def drop_unpaired(matching: Matching, untraced: Container[Op]) -> None:
    """An op whose partner may just not have been traced is neither added nor removed."""
    for each in (matching, matching.mirrored) if matching.levels.structure == "timed_ops" else ():
        each.a.ops = [op for op in each.a.ops if op not in untraced or op in each.ops]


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
