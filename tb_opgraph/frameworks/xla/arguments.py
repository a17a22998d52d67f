"""What a program's arguments are for. To the compiler, a weight is an array like any other."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from tb_opgraph.frameworks.xla.graph import ProgramGraph, ProgramNode
from tb_opgraph.model.phase import Phase
from tb_opgraph.readers.xla.op_types import REARRANGING

Phases = Mapping[ProgramNode, Phase]
# A loop over layers or steps takes slices of a stack, and stacks what the backward pass needs.
_MOVING = REARRANGING | {"slice", "dynamic-slice", "dynamic-update-slice"}
# A sharded weight is gathered before it is used.
_GATHERING = ("all-gather", "all-to-all")


def trained_weights(graph: ProgramGraph, phases: Phases) -> list[ProgramNode]:
    """The model reads a weight, and the optimizer makes an array of its size from it.

    A program without an optimizer returns a gradient of its shape instead.
    """
    read = [
        node
        for node in graph.nodes
        if node.is_argument and is_float(node) and is_read_by_model(node, phases)
    ]
    if any(phases.get(node) == "optimizer" for node in graph.nodes):
        return [node for node in read if updates_of(node, phases)]
    gradients = Counter(
        output.shape
        for output, makers in graph.results()
        if any(phases.get(maker) == "backward" for maker in makers)
    )
    weights = []
    for node in sorted(read, key=lambda node: node.instruction.index):
        gradients[node.output.shape] -= 1
        if gradients[node.output.shape] >= 0:
            weights.append(node)
    return weights


def updates_of(weight: ProgramNode, phases: Phases) -> list[ProgramNode]:
    """A loss scale has none: the optimizer also makes larger arrays from it, the gradients."""
    size = element_count(weight)
    users = [user for user in weight.users if phases.get(user) == "optimizer"]
    is_scale = size == 1 and any(element_count(user) > 1 for user in users)
    return [] if is_scale else [user for user in users if element_count(user) == size]


def is_read_by_model(argument: ProgramNode, phases: Phases) -> bool:
    return any(phases.get(user) in ("forward", "backward") for user in argument.users)


def is_optimizer_state(argument: ProgramNode, phases: Phases) -> bool:
    is_updated = any(phases.get(user) == "optimizer" for user in argument.users)
    return is_updated and not is_read_by_model(argument, phases)


def served_weights(
    graph: ProgramGraph, phases: Phases, weights: list[ProgramNode]
) -> dict[ProgramNode, ProgramNode]:
    """For the optimizer's ops and state, the one weight that they go into.

    A moment goes into its own weight alone; a step count and a global norm go into all.
    """
    served: dict[ProgramNode, ProgramNode | None] = {
        update: weight for weight in weights for update in updates_of(weight, phases)
    }
    # Keras' weight decay comes first, and the update then starts from its result.
    for node in graph.nodes:
        if (weight := served.get(node)) and element_count(weight) > 1:
            served |= {user: weight for user in updates_of(node, phases) if user not in served}
    for node in reversed(graph.nodes):
        is_state = node.is_argument and is_optimizer_state(node, phases)
        onward = {served[user] for user in node.users if user in served}
        if onward and node not in served and (is_state or phases.get(node) == "optimizer"):
            served[node] = onward.pop() if len(onward) == 1 else None
    return {node: weight for node, weight in served.items() if weight is not None}


def without_gradient(served: Mapping[ProgramNode, ProgramNode], phases: Phases) -> set[ProgramNode]:
    """JAX gives such a weight zeros, and XLA folds those away: its update takes in only scalars."""
    reached = {
        weight
        for node, weight in served.items()
        for source in node.sources
        if not source.is_argument and served.get(source) is not weight
        if phases.get(source) == "backward" or element_count(source) >= element_count(weight)
    }
    return set(served.values()) - reached


def is_moving(node: ProgramNode) -> bool:
    opcode = node.instruction.opcode
    return opcode in _MOVING or opcode.startswith(_GATHERING)


def readers_of(
    weights: Sequence[ProgramNode], nodes: Sequence[ProgramNode]
) -> dict[ProgramNode, list[ProgramNode]]:
    """Those of `nodes` that compute with each weight, in order.

    That is also after it was cast, cut out of a stack, normalized or merged with an adapter.
    """
    readers: dict[ProgramNode, list[ProgramNode]] = {weight: [] for weight in weights}
    made_of = {weight: {weight} for weight in weights}
    for node in nodes:
        taken = {weight for source in node.sources for weight in made_of.get(source, ())}
        if not taken or node.instruction.bodies:
            continue
        if is_moving(node):
            made_of[node] = taken
            continue
        for weight in taken:
            readers[weight].append(node)
        if element_count(node) > 1 and all(source in made_of for source in node.sources):
            made_of[node] = taken
    return readers


def holds_weights(node: ProgramNode) -> bool:
    """By its type: quantized ones too, but no seed, counter or token."""
    return is_float(node) or node.output.dtype in ("int8", "int4", "uint4")


def is_float(node: ProgramNode) -> bool:
    return "float" in (node.output.dtype or "") or "complex" in (node.output.dtype or "")


def element_count(node: ProgramNode) -> int:
    return math.prod(size or 0 for size in node.output.shape or ())
