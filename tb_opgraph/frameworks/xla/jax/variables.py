"""Variables: the arguments that hold the model's and the optimizer's state."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from tb_opgraph.frameworks.xla.arguments import (
    Phases,
    holds_weights,
    is_float,
    is_optimizer_state,
    is_read_by_model,
)
from tb_opgraph.frameworks.xla.graph import ProgramGraph, ProgramNode
from tb_opgraph.frameworks.xla.jax.batch import is_mapped
from tb_opgraph.frameworks.xla.jax.frozen import frozen_arguments
from tb_opgraph.frameworks.xla.jax.names import argument_path
from tb_opgraph.model.capture import VariableNote
from tb_opgraph.model.snapshot import Variable, VariableStatus


def noted_arguments(
    graph: ProgramGraph, notes: Sequence[VariableNote]
) -> dict[ProgramNode, VariableNote]:
    """A note's `node` is an argument's name, or a place in the first one, such as "[0][3]"."""
    by_place = {note.node: note for note in notes}
    arguments = _arguments(graph)
    first = arguments[0].name.partition("[")[0] if arguments else ""
    found = {n: by_place.get(n.name) or by_place.get(n.name.removeprefix(first)) for n in arguments}
    return {node: note for node, note in found.items() if note}


def find_variables(
    graph: ProgramGraph,
    phases: Phases,
    weights: Mapping[ProgramNode, VariableStatus],
    notes: Mapping[ProgramNode, VariableNote],
) -> dict[ProgramNode, Variable]:
    """Without notes, whatever lies in one argument with a weight is state too."""
    arguments, is_sliced = _arguments(graph), is_mapped(graph)
    with_state = {_holder(weight) for weight in weights if weight not in notes}
    candidates = defaultdict(list)
    for node in arguments:
        if node not in notes and _holder(node) not in with_state and is_read_by_model(node, phases):
            candidates[_holder(node)].append(node)
    forward = [node for node in graph.nodes if phases.get(node) == "forward"]
    with_state |= frozen_arguments(forward, candidates, {*weights, *notes})
    needed = _feeding_gradients(graph, phases) if weights else set(arguments)
    for name, own in candidates.items():
        # A batch norm's statistics are only updated. One such array may be a metric's labels.
        if len(own) > 1 and all(is_float(each) and each not in needed for each in own):
            with_state.add(name)
    variables = {}
    for node in arguments:
        if (note := notes.get(node)) is not None:
            variables[node] = _noted(note, weights.get(node), trains=bool(weights))
        elif _holder(node) in with_state or is_optimizer_state(node, phases):
            # Under `pmap` each device has a whole copy.
            name, shape = (
                "/".join(argument_path(node.name)),
                node.instruction.whole_shape[is_sliced:],
            )
            status = weights.get(node, "state")
            variables[node] = Variable(name, None, status, None, None, node.output.dtype, shape)
            # A scalar that the model reads and no gradient trains is a rate or a loss scale.
            is_read = node in needed and is_read_by_model(node, phases)
            if node in weights or (holds_weights(node) and is_read and shape):
                variables[node].parameters = math.prod(shape)
    return variables


def _feeding_gradients(graph: ProgramGraph, phases: Phases) -> set[ProgramNode]:
    found = {node for node in graph.nodes if phases.get(node) == "backward"}
    for node in reversed(graph.nodes):
        if node in found:
            found.update(node.sources)
    return found


def _holder(array: ProgramNode) -> str:
    """The argument that it is a part of. Equinox puts all but the first into one list."""
    root = argument_path(array.name)[0]
    return array.name if root.endswith("donate/rest") else root


def unused_variables(notes: Sequence[VariableNote], used: Sequence[Variable]) -> list[Variable]:
    """JAX leaves an argument that nothing reads out of the program."""
    names = {variable.name for variable in used}
    trains = any(variable.status == "updated" for variable in used)
    return [_noted(note, None, trains) for note in notes if note.name not in names]


def _arguments(graph: ProgramGraph) -> list[ProgramNode]:
    arguments = (node for node in graph.nodes if node.is_argument)
    return sorted(arguments, key=lambda node: node.instruction.index)


def _noted(note: VariableNote, found: VariableStatus | None, trains: bool) -> Variable:
    status: VariableStatus = (note.is_parameter and found) or "state"
    if note.trainable and note.layer is not None and trains:
        status = "updated" if found == "updated" else "no_gradient"
    variable = Variable(note.name, note.layer, status, None, note.trainable, note.dtype, note.shape)
    # Seeds and counters are whole numbers, and no parameters.
    is_weight = note.layer is not None and not (note.dtype or "").endswith(("int32", "int64"))
    if note.shape is not None and (is_weight if note.is_parameter is None else note.is_parameter):
        variable.parameters = math.prod(size or 0 for size in note.shape)
    return variable
