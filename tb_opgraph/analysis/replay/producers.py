"""Which op on a CPU waited for which, by the edges of the graph."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

import numpy as np

from tb_opgraph.analysis.step_parts import StepWork
from tb_opgraph.model.arrays import Integers, Times
from tb_opgraph.model.edges import Edges
from tb_opgraph.model.snapshot import Op

# An op that gathers more than this, as the end of a step does, begins when all else has ended.
_MAX_PRODUCERS = 32


def producing_tasks(
    work: StepWork, task_of_event: Integers, start: Times, end: Times
) -> tuple[Integers, Integers]:
    """Pairs of a task and one that needs its result: the producer's last run before it began."""
    rows = np.flatnonzero(task_of_event >= 0)
    op, task = work.timeline.op[rows].astype(np.int64), task_of_event[rows]
    producers = _timed_producers(work.ops, work.edges, set(op.tolist()))
    counts = np.array(list(map(len, producers)))
    flat = np.array([each for own in producers for each in own], np.int64)
    asking = np.repeat(np.arange(len(rows)), counts[op])
    within = np.arange(len(asking)) - (np.cumsum(counts[op]) - counts[op])[asking]
    wanted, target = flat[(np.cumsum(counts) - counts)[op[asking]] + within], task[asking]
    # One sorted key stands for an op and the place of a run's end among all ends.
    ends = np.sort(end)
    keys = op * (len(ends) + 1) + np.searchsorted(ends, end[task], "right")
    order = np.argsort(keys)
    bound = wanted * (len(ends) + 1) + np.searchsorted(ends, start[target], "right")
    found = order[np.searchsorted(keys[order], bound, "right") - 1]
    is_found = (op[found] == wanted) & (keys[found] <= bound) & (task[found] != target)
    return task[found[is_found]], target[is_found]


def _timed_producers(ops: Sequence[Op], edges: Edges, timed: set[int]) -> list[set[int]]:
    """For each op, the timed ops whose results reach it through ops that have no time."""
    rows = edges.rows
    sources: list[set[int]] = [set() for _ in ops]
    for row, op in enumerate(ops):
        tensors = (
            edges.behind(each) if each[0] in edges.opened else (each,) for each in edges.inputs(op)
        )
        names = [*(name for own in tensors for name, _ in own), *op.control_inputs]
        # A fusion runs as one op, which needs what all its members need.
        root = rows.get(op.fused_into or "", row)
        sources[root].update(rows[name] for name in names if name in rows)
        if root != row:
            sources[row].add(root)
    for root, own in enumerate(sources):
        own -= {row for row in own if ops[row].fused_into == ops[root].name}
    untimed = {row: own - timed for row, own in enumerate(sources)}
    try:
        order = list(TopologicalSorter(untimed).static_order())
    except CycleError:  # the loops of TensorFlow 1
        order = list(untimed)
    found: list[set[int]] = [set() for _ in ops]
    for row in order:
        own = (sources[row] & timed).union(*(found[each] for each in untimed[row]))
        found[row] = own if len(own) <= _MAX_PRODUCERS else set()
    return found
