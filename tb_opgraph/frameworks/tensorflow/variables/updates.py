"""Which weight each optimizer op works for. Optimizer scopes do not say: only edges do."""

from dataclasses import dataclass, field

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph

# A weight and its layer. Without a weight: several of that layer, such as a variable's replicas.
Owner = tuple[int | None, str | None]
_SHARED: Owner = (None, None)


@dataclass(slots=True)
class Served:
    # The variables that the forward pass reads and that are updated from a gradient.
    trained: set[int] = field(default_factory=set)
    # An optimizer's state for one weight, with that weight.
    slots: dict[int, int] = field(default_factory=dict)
    ops: dict[int, Owner] = field(default_factory=dict)


def _merge(first: Owner | None, second: Owner) -> Owner:
    if first is None or first == second:
        return second
    return (None, first[1]) if first[1] == second[1] else _SHARED


def served_weights(
    flat: FlatGraph, flow: Dataflow, users: list[list[int]], layers: dict[int, str | None]
) -> Served:
    """`layers` holds the variables that the forward pass reads."""
    members = [i for i, op in enumerate(flat.ops) if op.phase == "optimizer"]
    from_gradient = _from_gradient(flat, flow, members, layers)
    trained = {flow.writes[i][0] for i in from_gradient if i in flow.writes} & layers.keys()
    owners: dict[int, Owner] = {}
    state: dict[int, Owner] = {}
    # A slot can be written after its last read, and then only a second sweep reaches that write.
    pending = members
    for _ in range(2):
        for index in reversed(pending):
            owner = None
            if targets := flow.writes.get(index):
                target = targets[0]
                owner = (target, layers[target]) if target in trained else state.get(target)
                for slot in targets[1:] if owner else ():
                    state[slot] = _merge(state.get(slot), owner or _SHARED)
            for user in users[index]:
                if user in owners:
                    owner = _merge(owner, owners[user])
            if owner is not None:
                owners[index] = owner
                if (variable := flow.reads.get(index)) is not None and variable not in layers:
                    state[variable] = _merge(state.get(variable), owner)
        pending = [index for index in pending if index not in owners]
    _own_by_inputs(flat, flow, members, owners, {w: (w, layers[w]) for w in trained})
    for caller in sorted(flat.bodies, reverse=True):
        if flat.ops[caller].phase == "optimizer":
            inner = {
                owners[i] for i in flat.inner_range(caller) if i in owners and i in flow.writes
            }
            owners[caller] = inner.pop() if len(inner) == 1 else _SHARED
    written = {variable for targets in flow.writes.values() for variable in targets}
    slots = {v: weight for v, (weight, _) in state.items() if weight is not None and v in written}
    return Served(trained, slots, owners)


def _from_gradient(
    flat: FlatGraph, flow: Dataflow, members: list[int], weights: dict[int, str | None]
) -> set[int]:
    """A loss scale is written too, but no gradient flows into its value."""
    backward = {index for index, op in enumerate(flat.ops) if op.phase == "backward"}
    if not backward:
        return set(members)
    found = set(backward)
    slots: set[int] = set()
    for index in members:
        if not found.isdisjoint(flow.producers[index]) or flow.reads.get(index) in slots:
            found.add(index)
            if index in flow.writes:
                slots.update(v for v in flow.writes[index] if v not in weights)
    return found - backward


def _own_by_inputs(
    flat: FlatGraph,
    flow: Dataflow,
    members: list[int],
    owners: dict[int, Owner],
    weights: dict[int, Owner],
) -> None:
    """The norm of one gradient feeds every update, and a weight's average feeds none."""
    ops = flat.ops
    by_input: dict[int, Owner] = {}
    for index in members:
        if (own := owners.get(index, _SHARED)) != _SHARED:
            by_input[index] = own
            continue
        owner = weights.get(flow.reads.get(index, -1))
        for source in flow.producers[index]:
            if ops[source].phase == "backward":
                owner = _merge(owner, (None, ops[source].layer))
            elif flow.reads.get(source) in weights:  # TensorFlow 1 reads a weight once for all
                owner = _merge(owner, weights[flow.reads[source]])
            elif source in by_input:
                owner = _merge(owner, by_input[source])
        if owner is not None:
            by_input[index] = owners[index] = owner
    for index in reversed(members):
        for source in flow.producers[index] if index in by_input else ():
            if source not in owners and ops[source].phase == "optimizer":
                by_input[source] = owners[source] = by_input[index]
