"""The order in which nodes were created, which the phases of a step follow."""

import re
from collections.abc import Sequence

from tb_opgraph.frameworks.tensorflow.gradients.name_patterns import (
    SYMBOLIC_SCOPE,
    TAPE_SCOPE,
    is_seed_name,
)
from tb_opgraph.frameworks.tensorflow.op_types import LOOPS, READS, is_write
from tb_opgraph.model.graph import Node, Nodes, input_node

# A shuffled graph has about half of its first inputs late, so a small sample tells.
_SAMPLE_SIZE = 500
_MAX_LATE_SHARE = 0.05


def in_creation_order(nodes: Nodes, argument_count: int) -> Nodes:
    """A log mostly keeps it. For a graph that some tool shuffled, the edges stand in."""
    is_shuffled = _is_shuffled(nodes, argument_count)
    if not is_shuffled and LOOPS.isdisjoint(nodes.types.values):
        return nodes
    rows = list(nodes)
    ordered = rows[argument_count:]
    if is_shuffled:
        ordered = _sorted_by_edges(ordered)
    for loop in [node for node in ordered if node.type in LOOPS]:
        _move_back(ordered, loop)
    return Nodes(rows[:argument_count] + ordered)


def _is_shuffled(nodes: Nodes, first: int) -> bool:
    """In creation order only loops have inputs that come later, and never as their first."""
    # A trace, which starts with its arguments, always lists a node after its inputs.
    if first >= len(nodes) or nodes.types[first] == "_Arg":
        return False
    rows = range(first, len(nodes), (len(nodes) - first) // _SAMPLE_SIZE + 1)
    sample = {row: inputs[0] for row in rows if (inputs := nodes[row].inputs)}
    late = sum(nodes.by_name.get(input_node(tensor), -1) > row for row, tensor in sample.items())
    return late > _MAX_LATE_SHARE * len(sample)


def _sorted_by_edges(nodes: Sequence[Node]) -> list[Node]:
    position = {node.name: index for index, node in enumerate(nodes)}
    ordered: list[Node] = []
    seen: set[int] = set()
    stack = [(index, False) for index in reversed(range(len(nodes)))]
    while stack:
        index, inputs_done = stack.pop()
        if inputs_done:
            ordered.append(nodes[index])
        elif index not in seen:
            seen.add(index)
            stack.append((index, True))
            names = map(input_node, nodes[index].inputs[::-1])
            stack += [(position[name], False) for name in names if name in position]
    return ordered


def _move_back(nodes: list[Node], loop: Node) -> None:
    """Undoes the delay of a differentiated loop in a trace.

    The backward pass plugs accumulators into the forward loop. A trace lists each node after its
    inputs, so the loop, and the forward ops that depend on it, land amid the backward ops.
    """
    accumulators = {name for name in map(input_node, loop.inputs) if name.endswith("/accumulator")}
    if not accumulators:
        return
    example = min(accumulators)
    is_symbolic = not example.startswith(TAPE_SCOPE) and SYMBOLIC_SCOPE.match(example)
    scope = SYMBOLIC_SCOPE if is_symbolic else re.compile(re.escape(example.split("/")[0] + "/"))
    position = next(index for index, node in enumerate(nodes) if node is loop)
    if scope.match(loop.name) or accumulators.isdisjoint(n.name for n in nodes[:position]):
        return
    seeds = _seeds(nodes, scope)

    def is_backward(node: Node) -> bool:
        return scope.match(node.name) is not None or f"{node.name}/".startswith(seeds)

    start = position
    for index in reversed(range(position)):
        if is_backward(nodes[index]):
            start = index
        elif nodes[index].type in READS or is_write(nodes[index].type):
            break
    early = {node.name for node in nodes[start:position] if is_backward(node) or not is_symbolic}
    delayed, end = {loop.name}, position + 1
    for node in nodes[end:]:
        inputs = set(map(input_node, node.inputs))
        takes_gradient = node.type not in LOOPS and not early.isdisjoint(inputs)
        if is_backward(node) or takes_gradient or delayed.isdisjoint(inputs):
            break
        delayed.add(node.name)
        end += 1
    # The gradient of an output that nothing uses.
    while end > position + 1 and nodes[end - 1].name.startswith("zeros"):
        end -= 1
    nodes[start:end] = nodes[position:end] + nodes[start:position]


def _seeds(nodes: Sequence[Node], scope: re.Pattern[str]) -> tuple[str, ...]:
    """The scopes of the ones and zeros that a tape makes outside its own scope."""
    made = {n.name for n in nodes if is_seed_name(n.name) or n.name.startswith("zeros")}
    first_users: dict[str, Node] = {}
    for node in nodes:
        for name in made.intersection(map(input_node, node.inputs)):
            first_users.setdefault(name, node)
    return tuple(f"{name}/" for name, user in first_users.items() if scope.match(user.name))
