"""Variables: their names, their state, and the optimizer ops that serve each."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph
from tb_opgraph.frameworks.tensorflow.layers.scopes import join
from tb_opgraph.frameworks.tensorflow.op_types import VARIABLE_DEFINITIONS
from tb_opgraph.frameworks.tensorflow.variables.roles import MOVING_STATISTICS, NORM_ROLES, role_of
from tb_opgraph.frameworks.tensorflow.variables.updates import Served, served_weights
from tb_opgraph.model.capture import VariableNote
from tb_opgraph.model.graph import LoggedGraph
from tb_opgraph.model.snapshot import Op, Variable, VariableStatus

_LATER_REPLICA = re.compile(r"(^|/)replica_[1-9]")


@dataclass(slots=True)
class _Use:
    reads: list[int] = field(default_factory=list)
    writes: list[int] = field(default_factory=list)


def find_variables(
    flat: FlatGraph, flow: Dataflow, users: list[list[int]], logged: LoggedGraph
) -> list[Variable]:
    """Also sets `variable` and `layer` of the ops that stand for, read or update one."""
    ops = flat.ops
    uses = {handle: _Use() for handle in sorted(set(flow.handles.values()))}
    for index, handle in flow.reads.items():
        uses[handle].reads.append(index)
    for index, targets in flow.writes.items():
        for handle in targets:
            uses[handle].writes.append(index)
    forward_reads = {
        variable: reads
        for variable, use in uses.items()
        if (reads := [index for index in use.reads if ops[index].phase == "forward"])
    }
    layers = {variable: ops[reads[0]].layer for variable, reads in forward_reads.items()}
    served = served_weights(flat, flow, users, layers)
    notes = {n.node: n for n in logged.notes.variables if n.node} if logged.notes else {}
    taken: Counter[str] = Counter()
    variables: dict[int, Variable] = {}
    # Weights first: a slot is named after its weight.
    for index in sorted(uses, key=lambda variable: variable not in served.trained):
        op, use, note = ops[index], uses[index], notes.get(ops[index].name)
        owner = variables.get(served.slots.get(index, -1))
        touching = (ops[i].layer for i in (*use.writes, *use.reads) if ops[i].phase == "forward")
        layer = owner.layer if owner else layers.get(index) or next(filter(None, touching), None)
        role = role_of(flat, users, use.reads[0]) if use.reads and owner is None else None
        name = note.name if note else _name(ops, index, use, role, layer, owner, served)
        taken[name] += 1
        status = _status(ops, index, use, index in forward_reads, served, note)
        if status == "no_gradient" and note is None and role in MOVING_STATISTICS:
            status = "state"  # of a frozen batch normalization: never trained, and now not moved
        variable = Variable(
            name if taken[name] == 1 else f"{name}_{taken[name] - 1}", layer, status
        )
        variable.op, variable.trainable = op.name, note.trainable if note else None
        variable.dtype, variable.shape = (note.dtype, note.shape) if note else _type(op, logged)
        in_model = index in forward_reads or (layer is not None and owner is None)
        is_steered = any(ops[write].phase == "optimizer" for write in use.writes)
        # A loss scale. A teacher that follows its student is written there too, and is a model.
        if is_steered and index not in served.trained and not (layer and variable.shape):
            in_model = False
        if in_model and not (note.is_replica if note else _is_replica(flat, use)):
            variable.parameters = _parameters(variable)
        variables[index] = variable
    _label_ops(flat, flow, served, variables)
    unused = [n for n in logged.notes.variables if n.node is None] if logged.notes else []
    layer_names = {op.layer for op in ops} if unused else set()
    return [*(variables[index] for index in uses), *(_unused(n, layer_names) for n in unused)]


def _status(
    ops: Sequence[Op],
    index: int,
    use: _Use,
    in_forward: bool,
    served: Served,
    note: VariableNote | None,
) -> VariableStatus:
    if note is not None and note.trainable is False:
        return "state"
    if index in served.trained:
        return "updated"
    # TensorFlow 1 also writes each variable to initialize and to restore it.
    written = any(
        ops[write].phase != "other" or ops[index].type not in VARIABLE_DEFINITIONS
        for write in use.writes
    )
    if written or not in_forward or not served.trained:
        return "state"
    # A loop bound or a lookup table cannot have a gradient.
    dtypes = (ops[i].details.attr("dtype") for i in (index, *use.reads))
    is_whole = any(str(dtype).startswith(("int", "uint", "bool", "string")) for dtype in dtypes)
    return "state" if is_whole else "no_gradient"


def _is_replica(flat: FlatGraph, use: _Use) -> bool:
    """MirroredStrategy gives each further replica its own copy, and a scope."""
    reads = [flat.ops[read].name for read in use.reads if flat.ops[read].phase == "forward"]
    return bool(reads) and all(_LATER_REPLICA.search(name) for name in reads)


def _parameters(variable: Variable) -> int | None:
    """Seeds and counters are whole numbers, and no parameters."""
    if variable.shape is None or None in variable.shape or "int" in (variable.dtype or ""):
        return None
    return math.prod(size or 0 for size in variable.shape)


def _unused(note: VariableNote, layers: set[str | None]) -> Variable:
    scope = note.name.rpartition("/")[0]
    layer = scope if scope in layers else None
    variable = Variable(note.name, layer, "state", None, note.trainable, note.dtype, note.shape)
    if note.trainable and not note.is_replica:
        variable.parameters = _parameters(variable)
    return variable


def _type(op: Op, logged: LoggedGraph) -> tuple[str | None, tuple[int | None, ...] | None]:
    """A trace states a variable's dtype and shape only in the optimized graphs."""
    if op.type in VARIABLE_DEFINITIONS:
        dtype, shape = op.details.attr("dtype"), op.details.attr("shape")
    else:
        details = (logged.runtime_nodes.get(op.name) or op).details
        dtypes, shapes = details.attr("_handle_dtypes"), details.attr("_handle_shapes")
        dtype, shape = (
            each[0] if each and isinstance(each, list) else None for each in (dtypes, shapes)
        )
    is_shape = isinstance(shape, list) and all(s is None or isinstance(s, int) for s in shape)
    return dtype if isinstance(dtype, str) else None, tuple(shape) if is_shape else None


def _name(
    ops: Sequence[Op],
    index: int,
    use: _Use,
    role: str | None,
    layer: str | None,
    owner: Variable | None,
    served: Served,
) -> str:
    """A trace drops variables' names, so they are made from the layer and the part they play."""
    if ops[index].type in VARIABLE_DEFINITIONS:
        return ops[index].name
    if owner is not None:
        return f"{owner.name}/slot"
    if any(ops[read].phase == "forward" for read in use.reads) or layer:
        is_state = bool(use.writes) and index not in served.trained and role not in NORM_ROLES
        return join(layer, "state" if is_state else role or "weight") or ""
    phases = {ops[i].phase for i in (*use.reads, *use.writes)}
    if "optimizer" in phases:
        is_counter = any(ops[w].details.attr("dtype") in ("int32", "int64") for w in use.writes)
        return "optimizer/step_counter" if is_counter else "optimizer/state"
    return "metric/state" if use.writes else "variable"


def _label_ops(
    flat: FlatGraph, flow: Dataflow, served: Served, variables: dict[int, Variable]
) -> None:
    ops = flat.ops
    for index, variable in (*flow.handles.items(), *flow.reads.items()):
        ops[index].variable = variables[variable].name
        if index == variable:
            ops[index].layer = variables[variable].layer
        elif index in flow.handles or ops[index].phase == "forward":
            ops[index].layer = ops[index].layer or variables[variable].layer
    for index, targets in flow.writes.items():
        ops[index].variable = variables[targets[0]].name
    for index, (weight, layer) in served.ops.items():
        ops[index].layer = ops[index].layer or layer
        if weight is not None:
            ops[index].variable = variables[weight].name
