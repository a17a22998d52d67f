"""One snapshot as the matching sees it."""

from msgspec import Struct, field

from tb_opgraph.comparison.matching.levels import Granularity
from tb_opgraph.comparison.matching.traits import TraitReader, Traits, natural_key
from tb_opgraph.model.snapshot import Op, Snapshot, Variable, producer


class Operand(Struct, eq=False):
    snapshot: Snapshot
    has_graph: bool
    # Those that can be paired: first a graph's in their order, then the others by name.
    ops: list[Op]
    # Of the graph's ops, if both sides have a graph.
    traits: dict[Op, Traits] = field(default_factory=dict)
    # The variable whose size an op's work depends on.
    weights: dict[Op, Variable] = field(default_factory=dict)

    @staticmethod
    def of(snapshot: Snapshot, levels: Granularity, read: TraitReader) -> "Operand":
        logged = [op for op in snapshot.ops if op.origin == "graph"]
        if not levels.both_graphs and levels.same_op_types:
            timed = [op for op in snapshot.ops if op.timing or not snapshot.steps]
            return Operand(snapshot, bool(logged), _by_name(timed))
        ops = logged + _by_name([op for op in snapshot.ops if op.origin != "graph"])
        if not levels.same_op_types:
            return Operand(snapshot, bool(logged), ops)
        traits = {op: read(op) for op in logged}
        return Operand(snapshot, True, ops, traits, _weights(snapshot, logged))

    def type_of(self, op: Op) -> str:
        """Only a graph knows an op's own type; a profile has the one that it ran as."""
        return op.type if op in self.traits else op.ran_as or op.type


def _by_name(ops: list[Op]) -> list[Op]:
    """A profile lists its ops in no lasting order."""
    return sorted(ops, key=lambda op: (natural_key(op.name), op.name))


def _weights(snapshot: Snapshot, ops: list[Op]) -> dict[Op, Variable]:
    """A plain trace has shapes for its variables only, so they stand in for their ops' shapes."""
    by_name = {variable.name: variable for variable in snapshot.variables}
    handles = {variable.op for variable in snapshot.variables}
    weights: dict[Op, Variable] = {}
    values: dict[str, Variable] = {}
    for op in ops:
        touches = op.phase == "forward" or op.name in handles or op.kind == "write"
        variable = by_name.get(op.variable) if op.variable and touches else None
        if op.phase == "forward":
            is_read = variable is not None
            taken = [*filter(None, (values.get(producer(tensor)) for tensor in op.inputs))]
            # The largest, as `addmm` takes its bias first. A compiled region takes every layer's.
            if taken and not is_read and len({each.layer for each in taken}) == 1:
                variable = max(taken, key=lambda each: each.parameters or 0)
            if variable and (is_read or op.is_plumbing or op.kind == "cast"):
                values[op.name] = variable
        if variable is not None:
            weights[op] = variable
    for op in ops:
        if op.forward_op and not op.is_plumbing:
            forward = snapshot.ops_by_name.get(op.forward_op)
            if forward in weights:
                weights.setdefault(op, weights[forward])
    return weights
