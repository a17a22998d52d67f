"""Files a profile's ops as the other side's graph files their partners, so none seems to move."""

from msgspec.structs import replace

from tb_opgraph.comparison.matching import Matching, inverse
from tb_opgraph.comparison.matching.sides import Operand


def follow_the_graph(profile: Operand, matching: Matching) -> tuple[Operand, Matching]:
    """`matching` leads from the side with a graph, whose evidence is the stronger one."""
    layers, taken = dict(matching.layers), inverse(matching.layers)
    refiled = {}
    for known, op in matching.ops.items():
        if known.layer and known.layer not in taken:
            layers.setdefault(known.layer, known.layer)
        layer = known.layer and layers.get(known.layer, op.layer)
        refiled[op] = replace(op, phase=known.phase, layer=layer)
    snapshot = replace(profile.snapshot, ops=[refiled.get(op, op) for op in profile.snapshot.ops])
    side = Operand(snapshot, [refiled.get(op, op) for op in profile.ops])
    return side, Matching(layers, {}, {x: refiled[y] for x, y in matching.ops.items()})
