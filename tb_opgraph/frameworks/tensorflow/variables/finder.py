"""The name, status and size of each variable."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.frameworks.tensorflow.layers.scopes import join
from tb_opgraph.frameworks.tensorflow.op_types import VARIABLE_DEFINITIONS
from tb_opgraph.frameworks.tensorflow.variables.roles import MOVING_STATISTICS, NORM_ROLES, role_of
from tb_opgraph.frameworks.tensorflow.variables.updates import Updates, Use
from tb_opgraph.model.capture import VariableNote
from tb_opgraph.model.graph import LoggedGraph
from tb_opgraph.model.snapshot import Op, Variable, VariableStatus

_STATISTIC = re.compile(r"(moving|running)_(mean|var|stddev)")
_LATER_REPLICA = re.compile(r"(^|/)replica_[1-9]")


def find_variables(
    flat: FlatGraph, flow: Dataflow, updates: Updates, logged: LoggedGraph
) -> list[Variable]:
    """Also sets `variable` of the ops that stand for, read or update one."""
    notes = logged.notes.variables if logged.notes else ()
    noted = {note.node: note for note in notes}
    taken: Counter[str] = Counter()
    variables: dict[int, Variable] = {}
    # Weights first: a slot is named after its weight.
    for index in sorted(updates.uses, key=lambda variable: variable not in updates.trained):
        weight = variables.get(updates.slots.get(index, -1))
        facts = _VariableFacts(flat, flow, updates, index, noted.get(flat.ops[index].name), weight)
        variable = variables[index] = facts.variable(logged)
        taken[name := variable.name] += 1
        if taken[name] > 1:
            variable.name = f"{name}_{taken[name] - 1}"
    _name_in_ops(flat.ops, flow, updates, variables)
    unused = [note for note in notes if note.node is None]
    layers = {op.layer for op in flat.ops} if unused else set()
    return [*(variables[index] for index in updates.uses), *(_unused(n, layers) for n in unused)]


class _VariableFacts:
    """What the step does with one variable. For a Dense layer's kernel under Adam:

    net/dense/ReadVariableOp -> net/dense/MatMul    a forward read: its layer, its role "kernel"
    adam/AssignSubVariableOp, fed by a gradient     so it is trained: "updated"
    adam/AssignAddVariableOp on another variable    which that update reads: a slot, "state"
    """

    def __init__(
        self,
        flat: FlatGraph,
        flow: Dataflow,
        updates: Updates,
        index: int,
        note: VariableNote | None,
        slot_of: Variable | None,
    ) -> None:
        self._ops, self._op, self._note, self._slot_of = flat.ops, flat.ops[index], note, slot_of
        self._use: Use = updates.uses[index]
        self._layer = self._op.layer
        self._is_trained, self._step_trains = index in updates.trained, bool(updates.trained)
        reads = self._use.reads
        role = role_of(flat, flow.users, reads[0]) if reads and slot_of is None else None
        self._role = None if self._is_trained and role in MOVING_STATISTICS else role

    def variable(self, logged: LoggedGraph) -> Variable:
        note = self._note
        name = note.name if note else self._made_up_name()
        variable = Variable(name, self._layer, self._status(), self._op.name)
        variable.trainable = note.trainable if note else None
        variable.dtype, variable.shape = (
            (note.dtype, note.shape) if note else _type(self._op, logged)
        )
        if self._is_in_model(variable) and not self._is_replica():
            variable.parameters = _parameters(variable)
        return variable

    def _made_up_name(self) -> str:
        """A trace drops variables' names, so they are made from the layer and their role."""
        ops, use, role = self._ops, self._use, self._role
        if self._op.type in VARIABLE_DEFINITIONS:
            return self._op.name
        if self._slot_of is not None:
            return f"{self._slot_of.name}/slot"
        if use.forward_reads or self._layer:
            is_state = bool(use.writes) and not self._is_trained and role not in NORM_ROLES
            return join(self._layer, "state" if is_state else role or "weight") or ""
        if any(ops[index].phase == "optimizer" for index in (*use.reads, *use.writes)):
            is_counter = any(ops[w].details.attr("dtype") in ("int32", "int64") for w in use.writes)
            return "optimizer/step_counter" if is_counter else "optimizer/state"
        return "metric/state" if use.writes else "variable"

    def _status(self) -> VariableStatus:
        # A GAN's critic is frozen for one function of the step, and trained by the other.
        if self._is_trained:
            return "updated"
        lacks_update = self._step_trains and self._use.forward_reads and not self._is_written()
        return "no_gradient" if lacks_update and self._could_be_trained() else "state"

    def _is_written(self) -> bool:
        """TensorFlow 1 also writes each variable to initialize and to restore it."""
        is_defined_here = self._op.type in VARIABLE_DEFINITIONS
        return any(self._ops[w].phase != "other" or not is_defined_here for w in self._use.writes)

    def _could_be_trained(self) -> bool:
        """Not a loop bound, a lookup table, or a frozen batch normalization's statistics."""
        if self._note is not None and self._note.trainable is not None:
            if not self._note.trainable:
                return False
        elif self._role in MOVING_STATISTICS or _STATISTIC.search(self._op.name):
            return False
        touching = (self._op, *(self._ops[read] for read in self._use.reads))
        dtypes = (str(op.details.attr("dtype")) for op in touching)
        return not any(dtype.startswith(("int", "uint", "bool", "string")) for dtype in dtypes)

    def _is_in_model(self, variable: Variable) -> bool:
        # The optimizer writes a loss scale, which is a scalar in no layer. It also writes a
        # teacher that follows its student, which is a model.
        is_steered = any(self._ops[write].phase == "optimizer" for write in self._use.writes)
        if is_steered and not self._is_trained and not (self._layer and variable.shape):
            return False
        return bool(self._use.forward_reads) or (self._layer is not None and self._slot_of is None)

    def _is_replica(self) -> bool:
        """MirroredStrategy gives each further replica its own copy, and a scope."""
        if self._note is not None:
            return self._note.is_replica
        reads = self._use.forward_reads
        return bool(reads) and all(_LATER_REPLICA.search(self._ops[read].name) for read in reads)


def _parameters(variable: Variable) -> int | None:
    """Seeds and counters are whole numbers, and no parameters."""
    if variable.shape is None or None in variable.shape or "int" in (variable.dtype or ""):
        return None
    return math.prod(size or 0 for size in variable.shape)


def _unused(note: VariableNote, layers: set[str | None]) -> Variable:
    scope = note.layer or note.name.rpartition("/")[0]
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
        row = logged.runtime_nodes.by_name.get(op.name)
        details = op.details if row is None else logged.runtime_nodes.details_of(row)
        dtypes, shapes = details.attr("_handle_dtypes"), details.attr("_handle_shapes")
        dtype, shape = (
            each[0] if each and isinstance(each, list) else None for each in (dtypes, shapes)
        )
    is_shape = isinstance(shape, list) and all(s is None or isinstance(s, int) for s in shape)
    return dtype if isinstance(dtype, str) else None, tuple(shape) if is_shape else None


def _name_in_ops(
    ops: Sequence[Op], flow: Dataflow, updates: Updates, variables: dict[int, Variable]
) -> None:
    """An op on a slot names the weight that the slot serves."""
    names = {index: variable.name for index, variable in variables.items()}
    touched = flow.handles | flow.reads | {i: targets[0] for i, targets in flow.writes.items()}
    for index, variable in touched.items():
        ops[index].variable = names[variable]
    for op, owner in zip(ops, updates.owners, strict=True):
        if owner and owner[0] is not None:
            op.variable = names[owner[0]]
