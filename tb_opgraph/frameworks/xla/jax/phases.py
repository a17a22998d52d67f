"""JAX's names mark the ops that are differentiated. The others get their phase from the edges."""

import re
from collections.abc import Sequence

from tb_opgraph.frameworks.xla.arguments import is_float
from tb_opgraph.frameworks.xla.graph import ProgramGraph, ProgramNode
from tb_opgraph.frameworks.xla.jax.names import phase_of, scope_of
from tb_opgraph.frameworks.xla.jax.sources import is_in_optimizer
from tb_opgraph.model.optimizer_names import OPTIMIZER_PATTERN
from tb_opgraph.model.phase import Phase
from tb_opgraph.readers.xla.op_types import is_product, moving_kind

# The scopes that Keras' optimizers open by default.
_OPTIMIZER_SCOPE = re.compile(rf"(?:{OPTIMIZER_PATTERN}|\w*optimizer)(?:_\d+)*(?:/|$)", re.I)
# A step without `jit` runs a program for each op: dozens. A compiled one runs a few.
_MAX_COMPILED_PROGRAMS = 5


def phase_by_name(name: str, trains: bool) -> Phase:
    """For an op whose program is not in the profile."""
    if (phase := phase_of(name)) or not trains:
        return phase or "forward"
    return "optimizer" if _OPTIMIZER_SCOPE.match(scope_of(name) or "") else "other"


def is_training(graph: ProgramGraph) -> bool:
    return any(phase_of(node.name) == "backward" for node in graph.nodes if not node.is_argument)


def is_op_by_op(graphs: Sequence[ProgramGraph]) -> bool:
    """Such programs are shared by all their callers, so nothing says which pass ran them."""
    return len(graphs) > _MAX_COMPILED_PROGRAMS and all(
        sum(is_product(node.instruction) for node in graph.nodes) <= 1 and not is_training(graph)
        for graph in graphs
    )


def assign_phases(graphs: Sequence[ProgramGraph]) -> dict[ProgramNode, Phase]:
    """Of all ops but the arguments. The program with the most time comes first."""
    training = [graph for graph in graphs if is_training(graph)]
    phases: dict[ProgramNode, Phase] = {}
    for graph in training:
        phases |= _phases_of_training([node for node in graph.nodes if not node.is_argument])
    # Gradients that no optimizer has taken yet go to another program.
    gradients = {
        output
        for graph in (() if "optimizer" in phases.values() else training)
        for output, makers in graph.results()
        if any(phases.get(maker) == "backward" for maker in makers)
    }
    for graph in graphs:
        if graph in training:
            continue
        ops = [node for node in graph.nodes if not node.is_argument]
        if not training:
            phase: Phase = "forward" if graph is graphs[0] and not is_op_by_op(graphs) else "other"
        elif any(is_in_optimizer(node.instruction.frame) for node in ops):
            phase = "optimizer"
        else:
            is_update = any(output in gradients and output.shape for output, _ in graph.results())
            phase = "optimizer" if is_update else "other"
        phases |= dict.fromkeys(ops, phase)
    return phases


def _phases_of_training(ops: Sequence[ProgramNode]) -> dict[ProgramNode, Phase]:
    """
    x = batch / 255                forward: a forward op needs it
    loss, g = value_and_grad(...)  forward and backward, by their names
    rate = schedule(count)         optimizer: only the update needs it
    w = w - rate * g               optimizer: it comes from a gradient
    mean = mean + loss             other
    """
    phases = {node: phase for node in ops if (phase := phase_of(node.name))}
    layers = {scope_of(node.name) for node in phases} - {None}
    rest = [node for node in ops if node not in phases]
    feeds_model = _reaching(rest, set(phases))
    for node in rest:
        before = {phases.get(source) for source in node.sources}
        if is_in_optimizer(node.instruction.frame):
            phases[node] = "optimizer"
        elif node.instruction.op is None or moving_kind(node.instruction.opcode):
            # XLA's own work, such as an all-reduce, belongs to the pass that it continues.
            if continued := [each for each in ("optimizer", "backward") if each in before]:
                phases[node] = continued[0]
        # A GAN runs its generator with the weights that it has just updated.
        elif scope_of(node.name) in layers or (node in feeds_model and _is_product(node)):
            phases[node] = "forward"
        elif before & {"backward", "optimizer"}:
            phases[node] = "optimizer"
    rest = [node for node in rest if node not in phases]
    updates = {node for node, phase in phases.items() if phase == "optimizer"}
    feeds_update = _reaching(rest, updates)
    scopes = {scope_of(node.name) for node in updates if is_float(node)} - {None}
    for node in rest:
        if node in feeds_model:
            phases[node] = "forward"
        else:
            is_update = node in feeds_update or scope_of(node.name) in scopes
            phases[node] = "optimizer" if is_update else "other"
    return phases


def _is_product(node: ProgramNode) -> bool:
    return is_product(node.instruction)


def _reaching(nodes: Sequence[ProgramNode], targets: set[ProgramNode]) -> set[ProgramNode]:
    """Those from which a path through `nodes` alone leads to a target."""
    found: set[ProgramNode] = set()
    for node in reversed(nodes):
        if any(user in targets or user in found for user in node.users):
            found.add(node)
    return found
