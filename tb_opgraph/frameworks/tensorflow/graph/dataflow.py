"""Where values really come from, across call boundaries, and which variable each op touches."""

from functools import cached_property
from itertools import chain

import numpy as np
from msgspec import Struct

from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.frameworks.tensorflow.op_types import (
    READS,
    REFERENCE_VARIABLES,
    VARIABLE_DEFINITIONS,
    is_fused_update,
    is_write,
)
from tb_opgraph.model.arrays import Integers, Mask
from tb_opgraph.model.columns import Adjacency, mask_of, spread
from tb_opgraph.model.snapshot import Op

# These hand a variable's handle on unchanged.
_HANDLE_RELAYS = frozenset(
    {"_Arg", "_Retval", "Identity", "Enter", "RefEnter", "Switch", "RefSwitch"}
)
_EXTERNAL = frozenset({"_Arg", "Placeholder"})
_INITIAL_CHECKS = frozenset({"IsVariableInitialized", "VarIsInitializedOp"})


class Dataflow(Struct, eq=False, dict=True):
    """A variable is known by the index of the top-level op that stands for it."""

    # Per op: its data producers. An output of a caller or an IdentityN is traced to its source.
    producers: Adjacency
    reads: dict[int, int]
    # The variable itself first, then any slots.
    writes: dict[int, list[int]]
    # Every op that yields a variable's handle, with the variable.
    handles: dict[int, int]

    @cached_property
    def users(self) -> Adjacency:
        """Per op: the ops that have it among their producers."""
        return self.producers.inverse()

    @cached_property
    def variables_read(self) -> Adjacency:
        columns = (np.fromiter(each, np.intp) for each in (self.reads, self.reads.values()))
        return Adjacency(len(self.producers), *columns)

    @cached_property
    def variables_written(self) -> Adjacency:
        return Adjacency.of_lists(len(self.producers), self.writes)

    @cached_property
    def is_handle(self) -> Mask:
        return mask_of(self.handles, len(self.producers))


def downstream(
    start: Mask, among: Mask, inputs: Adjacency, reads: Adjacency, writes: Adjacency
) -> Mask:
    """`start`, and the ops `among` which its values flow on, in the order of the step.

    They flow through variables too: an optimizer writes its slots, and then reads them back.
    """
    size = len(start)
    inputs, reads, writes = (each.only(among[each.rows]) for each in (inputs, reads, writes))
    # A variable's value is one more node, behind those of the ops.
    sources, targets = in_order(
        (inputs.rows, inputs.items, inputs.rows),
        (reads.rows, reads.items + size, reads.rows),
        (writes.rows, writes.rows, writes.items + size),
    )
    return spread(np.append(start, np.zeros_like(start)), sources, targets)[:size]


def in_order(*edges: tuple[Integers, Integers, Integers]) -> tuple[Integers, Integers]:
    """Columns of a turn, a source and a target, as one list of edges that is sorted by turn."""
    turns, sources, targets = map(np.concatenate, zip(*edges, strict=True))
    order = np.argsort(turns, kind="stable")
    return sources[order], targets[order]


def trace_dataflow(flat: FlatGraph) -> Dataflow:
    flow = Dataflow(producers := _producers(flat), {}, {}, {})
    handles, ops = flow.handles, flat.ops
    first = producers.first()
    may_hold = flat.types.where(_may_yield_handle)
    rows = np.flatnonzero(np.where(first < 0, may_hold, may_hold[first]))
    for index, source, op_type in zip(
        rows.tolist(), first[rows].tolist(), flat.types.at(rows), strict=True
    ):
        if source < 0:
            if op_type in VARIABLE_DEFINITIONS or op_type in _EXTERNAL:
                handles[index] = index
            continue
        variable = handles.get(source)
        if variable is None:
            continue
        if is_write(op_type):
            others = producers[index][1:] if is_fused_update(op_type) else ()
            slots = (handles[other] for other in others if other in handles)
            flow.writes[index] = [variable, *(slot for slot in slots if _is_variable(ops[slot]))]
        elif ops[variable].type in REFERENCE_VARIABLES and op_type not in _INITIAL_CHECKS:
            if op_type.startswith("Ref"):
                handles[index] = variable
            else:
                flow.reads[index] = variable
        elif op_type in READS:
            flow.reads[index] = variable
        elif op_type in _HANDLE_RELAYS:
            handles[index] = variable
    # Only its use shows that an argument is a variable, and no batch, iterator or table.
    used = {*flow.reads.values(), *(v for targets in flow.writes.values() for v in targets)}
    flow.handles = {
        index: variable
        for index, variable in handles.items()
        if variable in used or ops[variable].type in VARIABLE_DEFINITIONS
    }
    return flow


def _is_variable(op: Op) -> bool:
    """A learning rate can be an argument too."""
    dtype = op.details.attr("T" if op.type == "_Arg" else "dtype")
    return op.type in VARIABLE_DEFINITIONS or dtype == "resource"


def _may_yield_handle(op_type: str) -> bool:
    return op_type in _HANDLE_RELAYS | _EXTERNAL | VARIABLE_DEFINITIONS or op_type.startswith("Ref")


def _producers(flat: FlatGraph) -> Adjacency:
    sources, ports, is_bundle = flat.sources, flat.ports, flat.types.among("IdentityN")
    found, port = sources.items.copy(), ports.items.copy()
    edges = np.flatnonzero(is_bundle[found])
    while len(edges):
        edges = edges[is_bundle[found[edges]] & (port[edges] < sources.counts[found[edges]])]
        inner = sources.starts[found[edges]] + port[edges]
        is_earlier = sources.items[inner] < found[edges]
        edges, inner = edges[is_earlier], inner[is_earlier]
        found[edges], port[edges] = sources.items[inner], ports.items[inner]
    # A branch has a result for each of its cases.
    edges = np.flatnonzero(mask_of(flat.bodies, len(flat))[found])
    outputs = zip(found[edges].tolist(), port[edges].tolist(), strict=True)
    results = [flat.results_behind(caller, number) or [caller] for caller, number in outputs]
    counts = np.ones(len(found), np.intp)
    counts[edges] = list(map(len, results))
    found = np.repeat(found, counts)
    found[np.repeat(mask_of(edges, len(counts)), counts)] = list(chain.from_iterable(results))
    return Adjacency(len(flat), np.repeat(sources.rows, counts), found)
