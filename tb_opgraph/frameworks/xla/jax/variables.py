"""Variables: the arguments that hold the model's and the optimizer's state."""

import math
from collections.abc import Mapping, Sequence

from tb_opgraph.frameworks.xla.arguments import (
    Phases,
    is_float,
    is_optimizer_state,
    is_read_by_model,
)
from tb_opgraph.frameworks.xla.graph import ProgramGraph, ProgramNode
from tb_opgraph.frameworks.xla.jax.names import argument_path
from tb_opgraph.model.capture import VariableNote
from tb_opgraph.model.snapshot import Variable, VariableStatus


def noted_arguments(
    graph: ProgramGraph, notes: Sequence[VariableNote]
) -> dict[ProgramNode, VariableNote]:
    """A note's `node` is a place in the first argument, such as "[0][3]"."""
    by_place = {note.node: note for note in notes}
    arguments = sorted(_arguments(graph), key=lambda node: node.instruction.index)
    first = arguments[0].name.partition("[")[0] if arguments else ""
    return {
        node: note for node in arguments if (note := by_place.get(node.name.removeprefix(first)))
    }


def find_variables(
    graph: ProgramGraph,
    phases: Phases,
    weights: Mapping[ProgramNode, VariableStatus],
    layers: Mapping[ProgramNode, str],
    notes: Mapping[ProgramNode, VariableNote],
) -> dict[ProgramNode, Variable]:
    """Without notes, whatever lies in one argument with a trained weight is state too."""
    state_arguments = {argument_path(weight.name)[0] for weight in weights}
    variables = {}
    for node in sorted(_arguments(graph), key=lambda node: node.instruction.index):
        path, output, note = argument_path(node.name), node.output, notes.get(node)
        if note is not None:
            variable = _noted(note, weights.get(node) == "updated", trains=bool(weights))
        elif path[0] in state_arguments or is_optimizer_state(node, phases):
            status = weights.get(node, "state")
            variable = Variable(
                "/".join(path), None, status, None, None, output.dtype, output.shape
            )
            # A scalar that the model reads and no gradient trains is a rate or a loss scale.
            is_model = is_float(node) and is_read_by_model(node, phases) and output.shape
            if node in weights or is_model:
                readers = (layers.get(u) for u in node.users if phases.get(u) != "optimizer")
                variable.layer = next(filter(None, readers), None)
                variable.parameters = _parameters(variable)
        else:
            continue
        variables[node] = variable
    return variables


def unused_variables(notes: Sequence[VariableNote], used: Sequence[Variable]) -> list[Variable]:
    """JAX leaves an argument that nothing reads out of the program."""
    names = {variable.name for variable in used}
    trains = any(variable.status == "updated" for variable in used)
    return [_noted(note, False, trains) for note in notes if note.name not in names]


def _arguments(graph: ProgramGraph) -> list[ProgramNode]:
    return [node for node in graph.nodes if node.is_argument]


def _noted(note: VariableNote, is_trained: bool, trains: bool) -> Variable:
    status: VariableStatus = "state"
    if note.trainable and note.layer is not None and trains:
        status = "updated" if is_trained else "no_gradient"
    variable = Variable(note.name, note.layer, status, None, note.trainable, note.dtype, note.shape)
    variable.parameters = None if note.layer is None else _parameters(variable)
    return variable


def _parameters(variable: Variable) -> int | None:
    """Seeds and counters are whole numbers, and no parameters."""
    if variable.shape is None or "int" in (variable.dtype or ""):
        return None
    return math.prod(size or 0 for size in variable.shape)
