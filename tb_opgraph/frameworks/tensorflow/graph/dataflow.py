"""Where values really come from, across call boundaries, and which variable each op touches."""

from dataclasses import dataclass

from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph
from tb_opgraph.frameworks.tensorflow.op_types import (
    READS,
    REFERENCE_VARIABLES,
    VARIABLE_DEFINITIONS,
    is_fused_update,
    is_write,
)

# These hand a variable's handle on unchanged.
_HANDLE_RELAYS = frozenset(
    {"_Arg", "_Retval", "Identity", "Enter", "RefEnter", "Switch", "RefSwitch"}
)
_EXTERNAL = frozenset({"_Arg", "Placeholder"})
_INITIAL_CHECKS = frozenset({"IsVariableInitialized", "VarIsInitializedOp"})


@dataclass(slots=True, eq=False)
class Dataflow:
    """A variable is known by the index of the top-level op that stands for it."""

    # Per op: its data producers. An output of a caller or an IdentityN is traced to its source.
    producers: list[list[int]]
    # Per op: the ops that have it among their producers.
    users: list[list[int]]
    reads: dict[int, int]
    # The variable itself first, then any slots.
    writes: dict[int, list[int]]
    # Every op that yields a variable's handle, with the variable.
    handles: dict[int, int]


def trace_dataflow(flat: FlatGraph) -> Dataflow:
    producers = _producers(flat)
    flow = Dataflow(producers, _users(producers), {}, {}, {})
    handles, ops = flow.handles, flat.ops
    for index, op in enumerate(ops):
        inputs, op_type = producers[index], op.type
        if not inputs:
            if op_type in VARIABLE_DEFINITIONS or (
                op_type in _EXTERNAL and _is_resource(flat, index)
            ):
                handles[index] = index
            continue
        variable = handles.get(inputs[0])
        if variable is None:
            continue
        if is_write(op_type):
            targets = inputs if is_fused_update(op_type) else inputs[:1]
            flow.writes[index] = [handles[target] for target in targets if target in handles]
        elif ops[variable].type in REFERENCE_VARIABLES and op_type not in _INITIAL_CHECKS:
            if op_type.startswith("Ref"):
                handles[index] = variable
            else:
                flow.reads[index] = variable
        elif op_type in READS:
            flow.reads[index] = variable
        elif op_type in _HANDLE_RELAYS:
            handles[index] = variable
    # Iterators, tables and summary writers are resources too.
    used = {*flow.reads.values(), *(v for targets in flow.writes.values() for v in targets)}
    flow.handles = {
        index: variable
        for index, variable in handles.items()
        if variable in used or ops[variable].type in VARIABLE_DEFINITIONS
    }
    return flow


def _is_resource(flat: FlatGraph, index: int) -> bool:
    op = flat.ops[index]
    return bool(op.details.attr("T" if op.type == "_Arg" else "dtype") == "resource")


def _producers(flat: FlatGraph) -> list[list[int]]:
    bundles = {index for index, op in enumerate(flat.ops) if op.type == "IdentityN"}
    indirect = bundles | flat.bodies.keys()
    producers = list(flat.sources)
    for index, sources in enumerate(flat.sources):
        if indirect.isdisjoint(sources):
            continue
        resolved = producers[index] = []
        for source, port in zip(sources, flat.ports[index], strict=True):
            while source in bundles and port < len(flat.sources[source]):
                if flat.sources[source][port] >= source:
                    break
                source, port = flat.sources[source][port], flat.ports[source][port]
            resolved += (source in flat.bodies and flat.results_behind(source, port)) or [source]
    return producers


def _users(producers: list[list[int]]) -> list[list[int]]:
    users: list[list[int]] = [[] for _ in producers]
    for index, inputs in enumerate(producers):
        for source in inputs:
            users[source].append(index)
    return users
