"""Which weight each optimizer op works for. Optimizer scopes do not say: only edges do."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct, field

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow, downstream, in_order
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.model.arrays import Mask
from tb_opgraph.model.columns import Categories, mask_of, rows_where
from tb_opgraph.model.phase import Phase

# A weight and its layer. Without a weight: several of that layer, such as a variable's replicas.
Owner = tuple[int | None, str | None]
_SHARED: Owner = (None, None)


class Use(Struct):
    """The ops that touch one variable."""

    reads: list[int] = field(default_factory=list)
    writes: list[int] = field(default_factory=list)
    forward_reads: list[int] = field(default_factory=list)


class Updates(Struct):
    """A variable is known by the index of the op that stands for it."""

    uses: dict[int, Use]
    layers: dict[int, str | None]
    # The variables that the forward pass reads and that are updated from a gradient.
    trained: set[int]
    # An optimizer's state for one weight, with that weight.
    slots: dict[int, int]
    # By op; None outside the optimizer.
    owners: list[Owner | None]


def _merge(first: Owner | None, second: Owner) -> Owner:
    if first is None or first == second:
        return second
    return (None, first[1]) if first[1] == second[1] else _SHARED


def trace_updates(
    flat: FlatGraph, flow: Dataflow, phases: Categories[Phase], in_model: Sequence[str | None]
) -> Updates:
    uses = _uses(flat, flow)
    weights = {v: in_model[use.forward_reads[0]] for v, use in uses.items() if use.forward_reads}
    is_weight, members = mask_of(weights, len(flat)), phases.among("optimizer")
    updating = _from_gradient(flow, phases, is_weight)
    updated = flow.variables_written.first()[updating].tolist()
    trained: dict[int, Owner] = {w: (w, weights[w]) for w in weights.keys() & updated}
    owners, slots = _own_by_results(flow, members, is_weight, trained)
    _own_by_inputs(flat, flow, in_model, members, owners, trained)
    _own_calls(flat, flow, owners)

    def layer_of(variable: int) -> str | None:
        if variable in slots:
            return weights[slots[variable]]
        touching = (*uses[variable].writes, *uses[variable].reads)
        layers = (in_model[index] for index in touching if flat.ops[index].phase == "forward")
        return weights.get(variable) or next(filter(None, layers), None)

    return Updates(
        uses, {variable: layer_of(variable) for variable in uses}, set(trained), slots, owners
    )


def _uses(flat: FlatGraph, flow: Dataflow) -> dict[int, Use]:
    uses = {variable: Use() for variable in sorted(set(flow.handles.values()))}
    for index, variable in flow.reads.items():
        uses[variable].reads.append(index)
        if flat.ops[index].phase == "forward":
            uses[variable].forward_reads.append(index)
    for index, targets in flow.writes.items():
        for variable in targets:
            uses[variable].writes.append(index)
    return uses


def _from_gradient(flow: Dataflow, phases: Categories[Phase], is_weight: Mask) -> Mask:
    """The optimizer's writes that a gradient flows into. A loss scale is written without one."""
    backward, members = phases.among("backward"), phases.among("optimizer")
    writes = flow.variables_written
    if backward.any():
        slots = writes.only(~is_weight[writes.items])
        members &= downstream(backward, members, flow.producers, flow.variables_read, slots)
    return members & (writes.counts > 0)


def _own_by_results(
    flow: Dataflow, members: Mask, is_weight: Mask, trained: dict[int, Owner]
) -> tuple[list[Owner | None], dict[int, int]]:
    """From each weight's write back along the edges: the ops' owners, and the slots' weights."""
    size, target = len(members), flow.variables_written.first()
    # Those of the ops, and behind them those of the variables' values.
    owners: list[Owner | None] = [None] * (2 * size)
    updates_weight = members & (target >= 0) & mask_of(trained, size)[target]
    for index in rows_where(updates_weight):
        owners[index] = trained[int(target[index])]
    pending = members
    # A slot can be written after its last read, and then only a second sweep reaches that write.
    for _ in range(2):
        writers = np.flatnonzero(pending & (target >= 0) & ~updates_weight)
        writes, reads = flow.variables_written, flow.variables_read
        slots = writes.only(pending[writes.rows] & (np.diff(writes.rows, prepend=-1) == 0))
        inputs = flow.producers.only(pending[flow.producers.items] & members[flow.producers.rows])
        reads = reads.only(pending[reads.rows] & ~is_weight[reads.items])
        givers, takers = in_order(
            (-writers, target[writers] + size, writers),
            (-slots.rows, slots.rows, slots.items + size),
            (-inputs.items, inputs.rows, inputs.items),
            (-reads.rows, reads.rows, reads.items + size),
        )
        for giver, taker in zip(givers.data, takers.data, strict=True):
            if owner := owners[giver]:
                known = owners[taker]
                owners[taker] = owner if known is None or known is owner else _merge(known, owner)
        pending = mask_of((index for index in rows_where(pending) if not owners[index]), size)
    written = rows_where(mask_of(flow.variables_written.items, size))
    weights = ((variable, (owners[size + variable] or _SHARED)[0]) for variable in written)
    return owners[:size], {slot: weight for slot, weight in weights if weight is not None}


def _own_calls(flat: FlatGraph, flow: Dataflow, owners: list[Owner | None]) -> None:
    for caller in sorted(flat.bodies, reverse=True):
        if flat.ops[caller].phase == "optimizer":
            inner = {owners[i] for i in flat.inner_range(caller) if i in flow.writes} - {None}
            owners[caller] = inner.pop() if len(inner) == 1 else _SHARED


def _own_by_inputs(
    flat: FlatGraph,
    flow: Dataflow,
    in_model: Sequence[str | None],
    members: Mask,
    owners: list[Owner | None],
    weights: dict[int, Owner],
) -> None:
    """The norm of one gradient feeds every update, and a weight's average feeds none."""
    ops = flat.ops
    # The ops whose result is known to be for their owner, and that hand it on.
    is_sure = members.copy()
    unsure = [index for index in rows_where(members) if owners[index] in (None, _SHARED)]
    is_sure[unsure] = False
    for index in unsure:
        owner = weights.get(flow.reads.get(index, -1))
        for source in flow.producers[index]:
            if ops[source].phase == "backward":
                owner = _merge(owner, (None, in_model[source]))
            elif flow.reads.get(source) in weights:  # TensorFlow 1 reads a weight once for all
                owner = _merge(owner, weights[flow.reads[source]])
            elif source < index and is_sure[source]:
                owner = _merge(owner, owners[source] or _SHARED)
        if owner is not None:
            is_sure[index], owners[index] = True, owner
    is_open = mask_of((index for index in unsure if not owners[index]), len(ops))
    edges = flow.producers.only(is_open[flow.producers.items])
    for index, source in zip(edges.rows[::-1].tolist(), edges.items[::-1].tolist(), strict=True):
        if is_sure[index] and not owners[source]:
            is_sure[source], owners[source] = True, owners[index]
