"""What a compiled program adds to the ops of a framework that names each of them apart."""

from collections.abc import Sequence
from functools import cache

from tb_opgraph.frameworks.xla.arguments import is_optimizer_state, served_weights, trained_weights
from tb_opgraph.frameworks.xla.details import describe
from tb_opgraph.frameworks.xla.graph import ProgramNode
from tb_opgraph.frameworks.xla.memory import planned_lifetimes
from tb_opgraph.frameworks.xla.runs import RanProgram, programs_that_ran
from tb_opgraph.frameworks.xla.traffic import assign_compiled_bytes
from tb_opgraph.model.memory import Lifetimes, Tensor
from tb_opgraph.model.snapshot import Op, Variable
from tb_opgraph.model.trace import Indices, Trace


def describe_compiled_ops(profile: Trace, ops: Sequence[Op], op_of_label: Indices) -> None:
    """Sets the `inputs`, `details`, FLOPs and `output_bytes` of the ops that no graph holds.

    Where no graph was logged at all, the program is the graph, and `origin` says so.
    """
    assign_compiled_bytes(profile, ops, op_of_label)
    if not profile.programs or all(op.origin != "profile" for op in ops):
        return
    has_graph = any(op.origin == "graph" for op in ops)
    nodes_of: dict[Op, list[tuple[ProgramNode, RanProgram]]] = {}
    sources: dict[ProgramNode, dict[Op, None]] = {}
    for ran in programs_that_ran(profile):
        op_of = _ops_of_nodes(ran, profile, ops, op_of_label)
        for node in ran.graph.nodes:
            # A node without an op, such as a reshape that took no time, hands its inputs on.
            before = (
                {op_of[each]: None} if each in op_of else sources[each] for each in node.sources
            )
            sources[node] = {op: None for found in before for op in found}
            if node in op_of and op_of[node].origin == "profile":
                nodes_of.setdefault(op_of[node], []).append((node, ran))
    places = {node: place for place, node in enumerate(sources)}
    last = {op: places[parts[-1][0]] for op, parts in nodes_of.items()}
    for op, parts in nodes_of.items():
        # XLA can make several instructions of one op, and the function may be compiled twice.
        own = [(node, ran) for node, ran in parts if ran is parts[0][1]]
        describe(op, *max(reversed(own), key=lambda part: part[0].instruction.flops or 0))
        flops = [ran.step_flops(node) for node, ran in parts if node.instruction.flops]
        op.step_flops = None if None in flops or not flops else sum(filter(None, flops))
        inputs = dict.fromkeys(each for node, _ in own for each in sources[node])
        op.inputs = [f"{each.name}:0" for each in inputs if last.get(each, -1) < last[op]]
        op.origin = op.origin if has_graph else "graph"


def compiled_lifetimes(
    profile: Trace, ops: Sequence[Op], op_of_label: Indices, variables: Sequence[Variable]
) -> list[Lifetimes]:
    """The memory plan of the program with the most time; empty if the profile holds none."""
    if not profile.programs:
        return []
    ran = programs_that_ran(profile)[0]
    graph, op_of = ran.graph, _ops_of_nodes(ran, profile, ops, op_of_label)
    phases = {node: op.phase for node, op in op_of.items()}
    trained = trained_weights(graph, phases)
    weights, served = set(trained), served_weights(graph, phases, trained)
    named: dict[object, list[Variable]] = {}
    for variable in reversed(variables):
        if variable.parameters:
            named.setdefault((variable.layer, variable.shape), []).append(variable)

    @cache
    def argument(node: ProgramNode) -> Tensor:
        """It has a number for a name. A variable of its shape in its reader's layer is the one."""
        dtype, shape = node.output.dtype, node.output.shape
        readers = [op_of[user] for user in served.get(node, node).users if user in op_of]
        layer = next((op.layer for op in readers if op.phase == "forward"), None)
        if is_optimizer_state(node, phases):
            return Tensor(node.name, dtype, shape, "optimizer", layer)
        if found := named.get((layer, shape)):
            return Tensor(found.pop().name, dtype, shape, "weights", layer, batch_power=0)
        if node in weights:
            return Tensor(node.name, dtype, shape, "weights", layer, batch_power=0)
        return Tensor(node.name, dtype, shape, "other")

    return planned_lifetimes(ran, op_of, argument)


def _ops_of_nodes(
    ran: RanProgram, profile: Trace, ops: Sequence[Op], op_of_label: Indices
) -> dict[ProgramNode, Op]:
    """A timed node's op is its label's. Another node's is found by its name."""
    op_of = {ran.graph.owners[each]: ops[op_of_label[index]] for index, each in ran.timed.items()}
    functions = {profile.labels[index].function for index in ran.timed}
    by_name = {op.name: op for op in ops} | {node.name: op for node, op in op_of.items()}
    for node in ran.graph.nodes:
        if node not in op_of and node.instruction.op and not node.is_argument:
            # An op whose name was taken has its function's in front.
            names = (*(f"{function}/{node.name}" for function in functions), node.name)
            if op := next(filter(None, map(by_name.get, names)), None):
                op_of[node] = op
    return op_of
