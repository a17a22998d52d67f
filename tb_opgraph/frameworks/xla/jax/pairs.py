"""The forward op that each backward op differentiates."""

from collections.abc import Hashable, Sequence

from tb_opgraph.frameworks.xla.arguments import Phases
from tb_opgraph.frameworks.xla.graph import ProgramNode
from tb_opgraph.frameworks.xla.jax.names import scope_of
from tb_opgraph.frameworks.xla.jax.product_pairs import grouped, is_heavy, origins, pair_products

# A line with more is in a Python loop, where only an edge tells its turns apart.
_MAX_OPS_OF_A_LINE = 16
# For the ops that only a backward pass has, or has for another reason: what they are the gradient
# of. The gradient of `x + bias` is a sum, and that of a sum is a broadcast.
_FORWARD_TYPES = {
    "reduce_sum": {"add", "sub", "mul", "div", "broadcast_in_dim"},
    "broadcast_in_dim": {"reduce_sum", "reduce_max", "gather"},
    "scatter-add": {"gather"},
    "select_and_scatter_add": {"reduce_window_max", "reduce_window_min"},
    "pad": {"slice"},
    "while": {"while"},
    "cond": {"cond"},
    # It adds the gradients of several ops.
    "add_any": set(),
}


def find_forward_ops(
    nodes: Sequence[ProgramNode], phases: Phases
) -> dict[ProgramNode, ProgramNode]:
    """JAX gives a gradient the scope and the Python stack of its forward op.

    Where several forward ops share both, it is the one whose input or result the gradient reads.
    """
    pairs = pair_products(nodes, phases)
    light = [node for node in nodes if node.instruction.frame and not is_heavy(node)]
    by_place = grouped((_place(node), node) for node in light if phases.get(node) == "forward")
    touching = grouped(
        ((place, each), node)
        for place, group in by_place.items()
        for node in group
        for each in (node, *origins(node))
    )
    for node in light:
        if phases.get(node) != "backward":
            continue
        place = _place(node)
        linked = (each for source in origins(node) for each in touching.get((place, source), ()))
        found = _that_fit(node, list(dict.fromkeys(linked)))
        if not found and len(group := by_place.get(place, [])) <= _MAX_OPS_OF_A_LINE:
            found = _that_fit(node, group)
        if len(found) == 1:
            pairs[node] = found[0]
    return pairs


def _place(node: ProgramNode) -> Hashable:
    return scope_of(node.name), node.instruction.frame


def _that_fit(node: ProgramNode, candidates: list[ProgramNode]) -> list[ProgramNode]:
    types = _FORWARD_TYPES.get(_type(node))
    return candidates if types is None else [each for each in candidates if _type(each) in types]


def _type(node: ProgramNode) -> str:
    return node.instruction.op.type if node.instruction.op else ""
