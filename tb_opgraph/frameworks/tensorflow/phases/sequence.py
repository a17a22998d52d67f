"""The step as one sequence in creation order, in which phases are contiguous stretches.

A call that holds a whole gradient computation is replaced by its ops. Any other call stays one
unit, and its ops take its phase.
"""

from dataclasses import dataclass

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph
from tb_opgraph.frameworks.tensorflow.op_types import is_data_source, is_heavy

# The backward pass adds these to a forward body, under its own scope, to keep what it will need.
_KEPT_FOR_GRADIENT = frozenset(
    {
        "Const", "Identity", "Shape", "ShapeN", "Size", "Rank", "VariableShape", "EmptyTensorList",
        "TensorListPushBack", "TensorListLength", "TensorListElementShape", "OptionalFromValue",
        "OptionalNone",
    }
)  # fmt: skip


@dataclass(slots=True, eq=False)
class StepSequence:
    """Units are op indices. The lists are indexed by op, and are empty for an op inside a unit."""

    flat: FlatGraph
    flow: Dataflow
    # The ops that are backward by name, with their gradient scope.
    gradient_scopes: dict[int, str]
    types: list[str]
    units: list[int]
    # The callers that were replaced by their ops.
    opened: set[int]
    # Only edges that follow creation order: a loop's accumulators, which the backward pass
    # plugs into the forward loop afterwards, would otherwise make all that follows look backward.
    inputs: list[list[int]]
    users: list[list[int]]
    reads: dict[int, list[int]]
    writes: dict[int, list[int]]
    heavy: set[int]
    data_sources: set[int]

    def scope(self, unit: int) -> str:
        return self.flat.ops[unit].name.rpartition("/")[0]


def sequence_of(flat: FlatGraph, flow: Dataflow, named: dict[int, str]) -> StepSequence:
    opened = _callers_to_open(flat, flow, named)
    unit_of = list(range(len(flat.ops)))
    units = []
    for index, frame in enumerate(flat.frame_of):
        if frame.caller is not None and frame.caller not in opened:
            unit_of[index] = unit_of[frame.caller]
        elif index not in opened:
            units.append(index)
    inputs: list[list[int]] = [[] for _ in unit_of]
    users: list[list[int]] = [[] for _ in unit_of]
    for unit in units:
        for producer in flow.producers[unit]:
            source = unit_of[producer]
            if source < unit and source not in opened and producer not in flow.handles:
                inputs[unit].append(source)
                users[source].append(unit)
    reads: dict[int, list[int]] = {}
    writes: dict[int, list[int]] = {}
    for index, variable in flow.reads.items():
        reads.setdefault(unit_of[index], []).append(variable)
    for index, variables in flow.writes.items():
        writes.setdefault(unit_of[index], []).extend(variables)
    types = [op.type for op in flat.ops]
    heavy_types, source_types = ({*filter(test, set(types))} for test in (is_heavy, is_data_source))
    heavy = {unit_of[i] for i, op_type in enumerate(types) if op_type in heavy_types}
    sources = {unit_of[i] for i, op_type in enumerate(types) if op_type in source_types} - heavy
    if "IteratorGetNextAsOptional" in source_types:
        sources.update(u for u in units if types[u] in ("OptionalGetValue", "OptionalHasValue"))
    return StepSequence(
        flat, flow, named, types, units, opened, inputs, users, reads, writes, heavy, sources
    )


def _callers_to_open(flat: FlatGraph, flow: Dataflow, named: dict[int, str]) -> set[int]:
    """Those that hold several phases: a gradient computation, or a model with its metrics."""
    opened: set[int] = set()
    has_backward = bool(named)
    for caller, frames in flat.bodies.items():
        outer = frames[0].outer
        if caller in named or (outer and outer.caller is not None and outer.caller not in opened):
            continue
        inner = flat.inner_range(caller)
        if has_backward:
            holds_phases = any(
                i in named and flat.ops[i].type not in _KEPT_FOR_GRADIENT for i in inner
            )
        else:
            holds_phases = any(i in flow.writes or is_data_source(flat.ops[i].type) for i in inner)
        if holds_phases:
            opened.add(caller)
    return opened
