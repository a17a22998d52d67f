"""Files the same work under the same phase and layer on both sides, so that none seems to move."""

from tb_opgraph.comparison.matching import Matching, inverse
from tb_opgraph.comparison.matching.levels import Granularity
from tb_opgraph.comparison.matching.sides import Operand
from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.snapshot import Op


def align_phases_and_layers(
    a: Operand, b: Operand, matching: Matching, levels: Granularity
) -> None:
    if levels.both_graphs:
        _keep_to_the_graphs_layers(a)
        _keep_to_the_graphs_layers(b)
    elif levels.graphs[0]:
        _follow_the_graph(b, matching.ops, matching.layers)
    elif levels.graphs[1]:
        layers = inverse(matching.layers)
        _follow_the_graph(a, inverse(matching.ops), layers)
        matching.layers = inverse(layers)


def _keep_to_the_graphs_layers(side: Operand) -> None:
    """The name of a rewrite, such as `dense/Gelu/Exp/composition`, opens no layer of its own."""
    logged = {op.layer for op in side.ops if op.origin == "graph"}
    known = {outer for layer in logged for outer in enclosing_layers(layer)} | {""}
    for op in side.ops:
        if op.layer and op.layer not in known:
            nearest = next(outer for outer in enclosing_layers(op.layer) if outer in known)
            side.refiled[op] = op.phase, nearest or None


def _follow_the_graph(profile: Operand, ops: dict[Op, Op], layers: dict[str, str]) -> None:
    """`ops` and `layers` lead from the side with a graph, whose evidence is the stronger one."""
    taken = set(layers.values())
    for known, op in ops.items():
        if known.layer and known.layer not in layers and known.layer not in taken:
            layers[known.layer] = known.layer
        profile.refiled[op] = known.phase, known.layer and layers.get(known.layer, op.layer)
