"""The step as one sequence in creation order, in which phases are contiguous stretches.

A call that holds a whole gradient computation is replaced by its ops. Any other call stays one
unit, and its ops take its phase.
"""

from functools import cached_property

import numpy as np
from msgspec import Struct

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.frameworks.tensorflow.op_types import is_data_source, is_heavy
from tb_opgraph.model.arrays import Integers, Mask
from tb_opgraph.model.columns import Adjacency, Categories, mask_of, rows_where

# The backward pass adds these to a forward body, under its own scope, to keep what it will need.
_KEPT_FOR_GRADIENT = frozenset(
    {
        "Const", "Identity", "Shape", "ShapeN", "Size", "Rank", "VariableShape", "EmptyTensorList",
        "TensorListPushBack", "TensorListLength", "TensorListElementShape", "OptionalFromValue",
        "OptionalNone",
    }
)  # fmt: skip


class StepSequence(Struct, eq=False, dict=True):
    """Units are op indices. Each column has a row for every op, empty for an op inside a unit."""

    flat: FlatGraph
    flow: Dataflow
    # The ops that are backward by name, with their gradient scope.
    gradient_scopes: dict[int, str]
    is_named: Mask
    # The callers that were replaced by their ops.
    opened: set[int]
    is_unit: Mask
    unit_of: Integers
    # Only edges that follow creation order: a loop's accumulators, which the backward pass
    # plugs into the forward loop afterwards, would otherwise make all that follows look backward.
    inputs: Adjacency
    # Variables.
    reads: Adjacency
    writes: Adjacency
    is_heavy: Mask
    is_data_source: Mask

    @property
    def types(self) -> Categories[str]:
        return self.flat.types

    @cached_property
    def users(self) -> Adjacency:
        return self.inputs.inverse()

    @cached_property
    def custom_gradients(self) -> list[int]:
        """The units by which `tf.custom_gradient` ends a forward part."""
        bundles = rows_where(self.is_unit & self.types.among("IdentityN"))
        return [unit for unit in bundles if self.flat.ops[unit].details.attr("_gradient_op_type")]

    def units(self, start: int, stop: int) -> list[int]:
        units: list[int] = (np.flatnonzero(self.is_unit[start:stop]) + start).tolist()
        return units

    def scope(self, unit: int) -> str:
        return self.flat.ops[unit].name.rpartition("/")[0]


def sequence_of(flat: FlatGraph, flow: Dataflow, named: dict[int, str]) -> StepSequence:
    size, types = len(flat), flat.types
    is_named = mask_of(named, size)
    opened = _callers_to_open(flat, flow, is_named)
    is_opened, unit_of = mask_of(opened, size), np.arange(size)
    for frame in flat.frames:
        if frame.caller is not None and frame.caller not in opened:
            unit_of[frame.members] = unit_of[frame.caller]
    is_unit = (unit_of == np.arange(size)) & ~is_opened
    users, producers = flow.producers.rows, flow.producers.items
    sources = unit_of[producers]
    kept = is_unit[users] & (sources < users) & ~is_opened[sources] & ~flow.is_handle[producers]
    inputs = Adjacency(size, users[kept], sources[kept])
    reads, writes = (
        Adjacency(size, unit_of[each.rows], each.items)
        for each in (flow.variables_read, flow.variables_written)
    )
    heavy = mask_of(unit_of[types.where(is_heavy)], size)
    feeds = mask_of(unit_of[types.where(is_data_source)], size) & ~heavy
    if "IteratorGetNextAsOptional" in types.values:
        feeds |= is_unit & types.among("OptionalGetValue", "OptionalHasValue")
    return StepSequence(
        flat, flow, named, is_named, opened, is_unit, unit_of, inputs, reads, writes, heavy, feeds
    )


def _callers_to_open(flat: FlatGraph, flow: Dataflow, is_named: Mask) -> set[int]:
    """Those that hold several phases: a gradient computation, or a model with its metrics."""
    if is_named.any():
        splits = is_named & ~flat.types.among(*_KEPT_FOR_GRADIENT)
    else:
        splits = (flow.variables_written.counts > 0) | flat.types.where(is_data_source)
    opened: set[int] = set()
    for caller, frames in flat.bodies.items():
        outer = frames[0].outer
        if is_named[caller] or (outer and outer.caller is not None and outer.caller not in opened):
            continue
        if splits[caller + 1 : flat.inner_range(caller).stop].any():
            opened.add(caller)
    return opened
