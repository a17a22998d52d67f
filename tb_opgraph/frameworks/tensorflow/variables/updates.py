"""Which weight each optimizer op works for. Optimizer scopes do not say: only edges do."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph

# A weight and its layer. Without a weight: several of that layer, such as a variable's replicas.
Owner = tuple[int | None, str | None]
_SHARED: Owner = (None, None)


@dataclass(slots=True)
class Use:
    """The ops that touch one variable."""

    reads: list[int] = field(default_factory=list)
    writes: list[int] = field(default_factory=list)
    forward_reads: list[int] = field(default_factory=list)


@dataclass(slots=True)
class Updates:
    """A variable is known by the index of the op that stands for it."""

    uses: dict[int, Use]
    layers: dict[int, str | None]
    # The variables that the forward pass reads and that are updated from a gradient.
    trained: set[int]
    # An optimizer's state for one weight, with that weight.
    slots: dict[int, int]
    # By optimizer op.
    owners: dict[int, Owner]


def _merge(first: Owner | None, second: Owner) -> Owner:
    if first is None or first == second:
        return second
    return (None, first[1]) if first[1] == second[1] else _SHARED


def trace_updates(flat: FlatGraph, flow: Dataflow, in_model: Sequence[str | None]) -> Updates:
    uses = _uses(flat, flow)
    weights = {v: in_model[use.forward_reads[0]] for v, use in uses.items() if use.forward_reads}
    members = [i for i, op in enumerate(flat.ops) if op.phase == "optimizer"]
    from_gradient = _from_gradient(flat, flow, members, weights)
    trained = {flow.writes[i][0] for i in from_gradient if i in flow.writes} & weights.keys()
    owners, slots = _own_by_results(flow, members, weights, trained)
    _own_by_inputs(flat, flow, in_model, members, owners, {w: (w, weights[w]) for w in trained})
    _own_calls(flat, flow, owners)

    def layer_of(variable: int) -> str | None:
        if variable in slots:
            return weights[slots[variable]]
        touching = (*uses[variable].writes, *uses[variable].reads)
        layers = (in_model[index] for index in touching if flat.ops[index].phase == "forward")
        return weights.get(variable) or next(filter(None, layers), None)

    return Updates(
        uses, {variable: layer_of(variable) for variable in uses}, trained, slots, owners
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


def _own_by_results(
    flow: Dataflow, members: list[int], layers: dict[int, str | None], trained: set[int]
) -> tuple[dict[int, Owner], dict[int, int]]:
    """From each weight's write back along the edges: the ops' owners, and the slots' weights."""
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
            for user in flow.users[index]:
                if user in owners:
                    owner = _merge(owner, owners[user])
            if owner is not None:
                owners[index] = owner
                if (variable := flow.reads.get(index)) is not None and variable not in layers:
                    state[variable] = _merge(state.get(variable), owner)
        pending = [index for index in pending if index not in owners]
    written = {variable for targets in flow.writes.values() for variable in targets}
    slots = {v: weight for v, (weight, _) in state.items() if weight is not None and v in written}
    return owners, slots


def _own_calls(flat: FlatGraph, flow: Dataflow, owners: dict[int, Owner]) -> None:
    for caller in sorted(flat.bodies, reverse=True):
        if flat.ops[caller].phase == "optimizer":
            writes = (i for i in flat.inner_range(caller) if i in owners and i in flow.writes)
            inner = {owners[index] for index in writes}
            owners[caller] = inner.pop() if len(inner) == 1 else _SHARED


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
    in_model: Sequence[str | None],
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
                owner = _merge(owner, (None, in_model[source]))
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
