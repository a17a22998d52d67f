"""Keys that put the ops which may be partners into one group. None leaves an op for later."""

from collections.abc import Hashable, Mapping

from tb_opgraph.comparison.matching.sequences import Look
from tb_opgraph.comparison.matching.sides import Operand
from tb_opgraph.comparison.matching.traits import Traits, natural_key, without_numbers
from tb_opgraph.model.layer_paths import unnumbered
from tb_opgraph.model.snapshot import Op


class Names:
    """One side's paired layers, variables and ops, each under its name in B."""

    def __init__(self, side: Operand, layers: Mapping[str, str], variables: Mapping[str, str]):
        self.side, self.layers, self.variables = side, layers, variables
        self.ops: dict[str, str] = {}
        self.waiting = side.ops
        self.aliases: dict[Op, Op] = {}

    def has_lost_its_layer(self, op: Op) -> bool:
        return op.layer is not None and op.layer not in self.layers

    def unpaired_work(self, ops: list[Op]) -> list[Op]:
        logged = (op for op in ops if op in self.side.traits and not op.is_plumbing)
        return [op for op in logged if op.name not in self.ops]

    def look(self, op: Op) -> Look:
        traits, weight = self.side.traits.get(op), self.side.weights.get(op)
        return (
            # A trace and a capture have different types for an argument.
            op.kind if op.kind == "argument" else self.side.type_of(op),
            weight and self.variables.get(weight.name, ""),
            traits and traits.attrs_key,
            without_numbers("/".join(op.name.rsplit("/", 2)[-2:])),
            traits and traits.outputs_key,
        )

    def go_by_names_in(self, other: Operand) -> None:
        """Each fusion then stands where the member does by whose name the other side knows it.

        `MatMul → BiasAdd → Relu` runs as one op. With a graph, its time is the MatMul's. A profile
        alone knows it only by the name of the Relu.
        """
        known = {(without_numbers(op.name), other.type_of(op)) for op in other.ops}
        for member in self.side.snapshot.ops:
            root = self.side.snapshot.ops_by_name.get(member.fused_into or "")
            if root and root.ran_as and (without_numbers(member.name), root.ran_as) in known:
                self.aliases[root] = member
        names = {op: self.aliases.get(op, op).name for op in self.waiting}
        self.waiting = sorted(names, key=lambda op: natural_key(names[op]))


def has_home(names: Names, op: Op) -> bool:
    """Whether the other side has what this op works for."""
    # A filtered export can name a forward op that it does not hold.
    if op.forward_op in names.side.snapshot.ops_by_name:
        return op.forward_op in names.ops
    if op.variable is not None:
        return op.variable in names.variables
    return not names.has_lost_its_layer(op)


def _layer_and_phase(names: Names, op: Op) -> Hashable | None:
    if names.has_lost_its_layer(op):
        return None
    return op.phase, op.layer and names.layers[op.layer]


def forward_by_layer(names: Names, op: Op) -> Hashable | None:
    return _layer_and_phase(names, op) if op.phase == "forward" and op.origin == "graph" else None


def by_forward_op(names: Names, op: Op) -> Hashable | None:
    return names.ops.get(op.forward_op) if op.forward_op and op.origin == "graph" else None


def by_variable(names: Names, op: Op) -> Hashable | None:
    if op.phase != "optimizer" or op.origin != "graph" or op.variable is None:
        return None
    return names.variables.get(op.variable)


def by_layer(names: Names, op: Op) -> Hashable | None:
    return _layer_and_phase(names, op) if op.origin == "graph" and has_home(names, op) else None


def _name_in_layer(op: Op) -> str | None:
    """None for an op outside its layer's scope. The scope of `dense` can be `dense_1`."""
    _, scope, rest = without_numbers(op.name).rpartition(f"{without_numbers(op.layer or '')}/")
    return rest if op.layer and scope else None


def by_plain_name(names: Names, op: Op) -> Hashable | None:
    if op.origin != "graph":
        return None
    if op.phase == "backward" and _is_shape_arithmetic(names.side.traits[op]):
        return op.type, unnumbered(op.name.rpartition("/")[2]), "shape"
    if op.forward_op is not None or _name_in_layer(op) is not None:
        return None
    return op.type, without_numbers(op.name)


def _is_shape_arithmetic(traits: Traits) -> bool:
    """TensorFlow works out a reduction's shape once, for the first gradient that needs it."""
    return bool(traits.outputs) and all(output.dtype == "int32" for output in traits.outputs)


def runtime_by_layer(names: Names, op: Op) -> Hashable | None:
    return None if op.origin == "graph" else (op.type, _layer_and_phase(names, op))


def runtime_by_type(names: Names, op: Op) -> Hashable | None:
    """Which of several equal ops the runtime keeps, and so names its own after, is chance."""
    return None if op.origin == "graph" else op.type


def timed_by_name(names: Names, op: Op) -> Hashable | None:
    return without_numbers(names.aliases.get(op, op).name)


def timed_by_role(names: Names, op: Op) -> Hashable | None:
    """A profile has no layer for optimizer ops, and a weaker idea of phases, so neither counts."""
    op = names.aliases.get(op, op)
    if op.phase == "optimizer" or op.layer is None:
        return without_numbers(op.name)
    if op.layer not in names.layers:
        return None
    return op.phase, names.layers[op.layer], _name_in_layer(op) or without_numbers(op.name)


def timed_by_layer(names: Names, op: Op) -> Hashable | None:
    return "loose" if op.phase == "optimizer" or op.layer is None else _layer_and_phase(names, op)


def timed_by_type(names: Names, op: Op) -> Hashable | None:
    """`AddN_2` of a graph is `ArithmeticOptimizer/AddOpsRewrite_AddN_2` to a profile alone."""
    is_in_place = _name_in_layer(op) is not None
    return None if is_in_place or op.phase == "optimizer" else names.side.type_of(op)
