"""Pairs layers, then variables, then ops: each within what has been paired before it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from tb_opgraph.comparison.matching.fusions import with_fusions_on_matmuls
from tb_opgraph.comparison.matching.layer_pairs import pair_layers
from tb_opgraph.comparison.matching.layer_sketches import sketch_layers
from tb_opgraph.comparison.matching.levels import Granularity, choose_levels
from tb_opgraph.comparison.matching.op_pairs import pair_ops
from tb_opgraph.comparison.matching.sequences import Look, align, inverse
from tb_opgraph.comparison.matching.sides import Operand
from tb_opgraph.comparison.matching.traits import TraitReader
from tb_opgraph.model.layer_paths import unnumbered
from tb_opgraph.model.snapshot import Op, Snapshot, Variable


class Matching(Struct, dict=True):
    """The two sides, and the partner in B of each thing in A that has one."""

    a: Operand
    b: Operand
    levels: Granularity
    layers: dict[str, str]
    variables: dict[str, str]
    ops: dict[Op, Op]

    @cached_property
    def mirrored(self) -> "Matching":
        pairs = inverse(self.layers), inverse(self.variables), inverse(self.ops)
        return Matching(self.b, self.a, self.levels, *pairs)


def match(a: Snapshot, b: Snapshot) -> Matching:
    """The sides are always taken in the same order, so swapping them mirrors the result."""
    a, b = with_fusions_on_matmuls(a), with_fusions_on_matmuls(b)
    levels, read = choose_levels(a, b), TraitReader()
    one, other = Operand.of(a, levels, read), Operand.of(b, levels, read)
    first = next((x < y for x, y in zip(_order(one), _order(other), strict=False) if x != y), True)
    return _match(one, other, levels) if first else _match(other, one, levels).mirrored


def _order(side: Operand) -> Iterator[str]:
    """A side with a graph comes first."""
    yield f"{not side.has_graph} {len(side.ops):12}"
    for op in side.ops:
        traits = side.traits.get(op)
        roles = op.origin, op.phase, op.layer, op.forward_op, op.variable, tuple(op.inputs)
        yield repr((op.name, side.type_of(op), roles, traits and traits.attrs_key))
        yield traits.outputs_key if traits else ""
    yield repr(list(side.snapshot.variables))


def _match(a: Operand, b: Operand, levels: Granularity) -> Matching:
    if levels.structure == "op_types":
        return Matching(a, b, levels, {}, {}, {})
    is_compiled = any(side.snapshot.execution.graph_is_compiled for side in (a, b))
    layers = pair_layers(sketch_layers(a, levels), sketch_layers(b, levels), is_compiled)
    variables = _pair_variables(a, b, layers) if a.traits and b.traits else {}
    ops = pair_ops(a, b, layers, variables) if levels.has_ops else {}
    matching = Matching(a, b, levels, layers, variables, ops)
    return _follow_the_graph(matching) if a.has_graph != b.has_graph else matching


def _pair_variables(a: Operand, b: Operand, layers: Mapping[str, str]) -> dict[str, str]:
    def look(variable: Variable) -> Look:
        role, shape = unnumbered(variable.name.rpartition("/")[2]), variable.shape or ()
        return variable.parameters is None, role, len(shape), shape[-1:], shape, variable.dtype

    groups: dict[str | None, tuple[list[Variable], list[Variable]]] = defaultdict(lambda: ([], []))
    for place, (side, in_b) in enumerate(((a, layers), (b, {y: y for y in layers.values()}))):
        # Ops name the weight that a slot serves, so slots need no partner.
        used = {op.variable for op in side.ops}
        known = {op.layer for op in side.ops} - {None}
        for variable in side.snapshot.variables:
            layer = in_b.get(variable.layer or "")
            if variable.name in used and (layer or variable.layer not in known):
                groups[layer][place].append(variable)
    return {
        xs[i].name: ys[j].name
        for xs, ys in groups.values()
        for i, j in align([*map(look, xs)], [*map(look, ys)])
    }


def _follow_the_graph(matching: Matching) -> Matching:
    """Only A has a graph, which is the stronger evidence: B's ops take its phases and layers."""
    layers, taken, b = dict(matching.layers), inverse(matching.layers), matching.b
    moved = {}
    for known, op in matching.ops.items():
        if known.layer and known.layer not in taken:
            layers.setdefault(known.layer, known.layer)
        layer = known.layer and layers.get(known.layer, op.layer)
        moved[op] = replace(op, phase=known.phase, layer=layer)
    snapshot = replace(b.snapshot, ops=[moved.get(op, op) for op in b.snapshot.ops])
    b = replace(b, snapshot=snapshot, ops=[moved.get(op, op) for op in b.ops])
    return replace(matching, b=b, layers=layers, ops={x: moved[y] for x, y in matching.ops.items()})
