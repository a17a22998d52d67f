"""How many examples one run of a program takes, by the shapes of its inputs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tb_opgraph.frameworks.xla.arguments import Phases
from tb_opgraph.frameworks.xla.graph import ProgramGraph, ProgramNode
from tb_opgraph.model.graph import Output

_RANDOM_KEY = Output("uint32", (2,))


class ProgramBatch(NamedTuple):
    # The examples that one device works on at once, and those of a whole run on all devices.
    size: int
    examples: int
    # Of the inputs as the loop passes them, which is all that a capture sees of the batch.
    first_axis: int


def is_mapped(graph: ProgramGraph) -> bool:
    """`pmap` gives each device one slice of every argument, with a first axis of 1."""
    arrays = [(n.output.shape, n.instruction.shards) for n in graph.nodes if n.is_argument]
    return all(shape[0] == 1 and shards[:1] > (1,) for shape, shards in arrays if shape)


def find_batch(
    graph: ProgramGraph, phases: Phases, inputs: Sequence[ProgramNode], fetched: float
) -> ProgramBatch | None:
    """`fetched` is the first axis of the batch that a capture saw, or 0."""
    skipped = int(is_mapped(graph))
    arrays = [node for node in inputs if node.output != _RANDOM_KEY]
    shapes = {node: shape for node in arrays if (shape := (node.output.shape or ())[skipped:])}
    # Labels agree with the data. A mask or a table may not, and then a capture tells which is it.
    tables = {node: shape for node, shape in shapes.items() if len(shape) > 1} or shapes
    firsts = {shape[0] for shape in tables.values()}
    seen = {shape[0] for n, shape in tables.items() if n.instruction.whole_shape[0] == fetched}
    if len(found := seen or firsts) != 1 or not (first := found.pop()):
        return None
    shapes = {node: shape for node, shape in shapes.items() if shape[0] == first}
    shards = max(node.instruction.shards or (1,) for node in shapes)
    first_axis = shards[0] * (1 if skipped else first)
    seconds = {shape[1] if len(shape) > 1 else None for shape in shapes.values()}
    second = seconds.pop() if len(seconds) == 1 else None
    if second is not None:
        examples = second * math.prod(shards[:2])
        looping = _phases_of_loop(graph, phases, (first, second), set(shapes))
        # A loop that takes gradients goes over a stack of batches, and another over steps in time.
        if "backward" in looping:
            return ProgramBatch(second, first * examples, first_axis)
        if looping:
            return ProgramBatch(second, examples, first_axis)
    return ProgramBatch(first, first * shards[0], first_axis)


def _phases_of_loop(
    graph: ProgramGraph, phases: Phases, axes: tuple[int, int], inputs: set[ProgramNode]
) -> set[str | None]:
    """Of the ops in a loop that takes one slice of the inputs' first axis in each turn."""
    from_inputs = set(inputs)
    for node in graph.nodes:
        if from_inputs.isdisjoint(node.sources):
            continue
        from_inputs.add(node)
        loop, whole = node.holder, node.instruction.operands[:1]
        is_slice = node.instruction.opcode == "dynamic-slice" and phases.get(node) != "backward"
        if not (is_slice and loop and loop.instruction.turns == axes[0] and whole[0].outputs):
            continue
        if (whole[0].outputs[0].shape or ())[:2] == axes and (node.output.shape or ())[:1] == (1,):
            return {phases.get(each) for each in graph.nodes if loop in each.holders()}
    return set()
