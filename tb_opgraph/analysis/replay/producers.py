"""Which op on a CPU waited for which, by the edges of the graph."""

from collections.abc import Collection, Sequence
from graphlib import CycleError, TopologicalSorter

import numpy as np

from tb_opgraph.analysis.step_parts import StepWork
from tb_opgraph.model.arrays import Integers, Mask, Times, distinct_rows
from tb_opgraph.model.columns import Adjacency, mask_of, rows_where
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
    producers = _timed_producers(work.ops, work.edges, mask_of(op, len(work.ops)))
    counts, flat = producers.counts, producers.items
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


def _timed_producers(ops: Sequence[Op], edges: Edges, is_timed: Mask) -> Adjacency:
    """For each op, the timed ops whose results reach it through ops that have no time."""
    sources = _needs(ops, edges)
    direct = sources.only(is_timed[sources.items])
    # Most ops without a time are constants and arguments, which hand nothing on.
    passing = sources.only(~is_timed[sources.items] & (sources.counts > 0)[sources.items])
    untimed = {row: passing[row] for row in rows_where(passing.counts > 0)}
    try:
        order = list(TopologicalSorter(untimed).static_order())
    except CycleError:  # the loops of TensorFlow 1
        order = sorted({*untimed, *passing.items.tolist()})
    found: dict[int, Collection[int]] = {}
    for row in order:
        own = set(direct[row]).union(*(found.get(each, ()) for each in untimed.get(row, ())))
        found[row] = own if len(own) <= _MAX_PRODUCERS else ()
    is_plain = ~mask_of(found, len(ops)) & (direct.counts <= _MAX_PRODUCERS)
    return Adjacency.union(direct.only(is_plain[direct.rows]), Adjacency.of_lists(len(ops), found))


def _needs(ops: Sequence[Op], edges: Edges) -> Adjacency:
    """Each op's inputs and control inputs, once each, with a call's results in its place."""
    rows, data, size = edges.rows, edges.sources, len(ops)
    is_opened = mask_of(map(rows.__getitem__, edges.opened), size)[data.items]
    names = {row: list(op.control_inputs) for row, op in enumerate(ops) if op.control_inputs}
    columns = (column[is_opened].tolist() for column in (data.rows, data.items, edges.ports.items))
    for row, source, port in zip(*columns, strict=True):
        names.setdefault(row, []).extend(name for name, _ in edges.behind((ops[source].name, port)))
    named = {row: [rows[name] for name in own if name in rows] for row, own in names.items()}
    needs = Adjacency.union(data.only(~is_opened), Adjacency.of_lists(size, named))
    # A fusion runs as one op, which needs what all its members need.
    root = np.array([rows.get(op.fused_into or "", row) for row, op in enumerate(ops)], np.intp)
    members = np.flatnonzero(root != np.arange(size))
    user, source = np.append(root[needs.rows], members), np.append(needs.items, root[members])
    is_outer = (root[source] == source) | (root[source] != user)
    once = distinct_rows(user[is_outer], source[is_outer])[0]
    return Adjacency(size, user[is_outer][once], source[is_outer][once])
