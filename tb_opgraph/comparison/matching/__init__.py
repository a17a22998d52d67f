"""Pairs layers, then variables, then ops: each within what has been paired before it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import TypeVar

from msgspec import Struct

from tb_opgraph.comparison.matching.layer_pairs import pair_layers
from tb_opgraph.comparison.matching.layer_sketches import sketch_layers
from tb_opgraph.comparison.matching.levels import Granularity
from tb_opgraph.comparison.matching.op_keys import Names
from tb_opgraph.comparison.matching.op_pairs import OpMatcher
from tb_opgraph.comparison.matching.sequences import Look, align
from tb_opgraph.comparison.matching.sides import Operand, comes_first
from tb_opgraph.model.layer_paths import unnumbered
from tb_opgraph.model.snapshot import Op, Variable

Item = TypeVar("Item")


class Matching(Struct):
    """From A to B."""

    layers: dict[str, str]
    variables: dict[str, str]
    ops: dict[Op, Op]

    def mirrored(self) -> "Matching":
        return Matching(inverse(self.layers), inverse(self.variables), inverse(self.ops))


def match(a: Operand, b: Operand, levels: Granularity) -> Matching:
    if not comes_first(a, b):
        return match(b, a, levels).mirrored()
    if levels.structure == "op_types":
        return Matching({}, {}, {})
    layers = pair_layers(sketch_layers(a, levels), sketch_layers(b, levels))
    variables = _pair_variables(a, b, layers) if a.traits and b.traits else {}
    ops = OpMatcher(Names(a, layers, variables), Names(b, _of_b(layers), _of_b(variables)))
    if levels.structure == "ops":
        ops.pair_graphs()
    elif levels.structure == "timed_ops":
        ops.pair_timed(has_one_graph=any(levels.graphs))
    return Matching(layers, variables, ops.pairs)


def inverse(pairs: Mapping[Item, Item]) -> dict[Item, Item]:
    return {second: first for first, second in pairs.items()}


def _of_b(pairs: Mapping[str, str]) -> dict[str, str]:
    return {name: name for name in pairs.values()}


def _pair_variables(a: Operand, b: Operand, layers: Mapping[str, str]) -> dict[str, str]:
    def look(variable: Variable) -> Look:
        role, shape = unnumbered(variable.name.rpartition("/")[2]), variable.shape or ()
        return variable.parameters is None, role, len(shape), shape[-1:], shape, variable.dtype

    groups: dict[str | None, tuple[list[Variable], list[Variable]]] = defaultdict(lambda: ([], []))
    for place, (side, in_b) in enumerate(((a, layers), (b, _of_b(layers)))):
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
