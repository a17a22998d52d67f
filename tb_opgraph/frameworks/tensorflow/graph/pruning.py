"""The ops that can run. The runtime drops each one that no result and no effect needs."""

import numpy as np

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.frameworks.tensorflow.op_types import (
    LOOPS,
    VARIABLE_DEFINITIONS,
    is_report,
    kind_of,
)
from tb_opgraph.model.arrays import Mask
from tb_opgraph.model.columns import Adjacency, Categories, mask_of, rows_where
from tb_opgraph.model.kinds import PLUMBING_KINDS
from tb_opgraph.model.layer_paths import unnumbered
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.snapshot import Op


def live_ops(flat: FlatGraph, flow: Dataflow, phases: Categories[Phase]) -> Mask:
    """Dead are, for instance, the gradients of the batch and of frozen layers, and the call of a
    cell by which Keras learns its output's shape.

    A call, loop or branch keeps only the outputs that are used.
    """
    asked = _results(flat, flow, phases)
    for caller, frames in flat.bodies.items():
        for frame in frames if asked[caller] and flat.callers[caller] < 0 else ():
            asked[frame.results] = True
    return _needs(flat).reached_from(asked | flat.types.where(_has_effect))


def _needs(flat: FlatGraph) -> Adjacency:
    """For each op, those that must run if it does."""
    size, sources, is_caller = len(flat), flat.sources, mask_of(flat.bodies, len(flat))
    # A caller needs what decides its course. The inner ops ask for their own arguments.
    is_first = np.diff(sources.rows, prepend=-1) > 0
    is_needed = ~is_caller[sources.rows] | (is_first & flat.kinds.among("branch")[sources.rows])
    others = {
        index: [flat.by_name[name] for name in op.control_inputs if name in flat.by_name]
        for index, op in enumerate(flat.ops)
        if op.control_inputs
    }
    for caller, frames in flat.bodies.items():
        others.setdefault(caller, []).extend(frames[0].results * (flat.types[caller] in LOOPS))
    called = is_needed & is_caller[sources.items]
    columns = sources.rows[called], sources.items[called], flat.ports.items[called]
    for user, caller, port in zip(*(column.tolist() for column in columns), strict=True):
        others.setdefault(user, []).extend(flat.results_behind(caller, port))
    inner = np.flatnonzero(flat.callers >= 0)
    callers = Adjacency(size, inner, flat.callers[inner])
    return Adjacency.union(sources.only(is_needed), callers, Adjacency.of_lists(size, others))


def _has_effect(op_type: str) -> bool:
    acts = kind_of(op_type) in ("write", "collective", "python")
    return acts or op_type == "Assert" or is_report(op_type)


def _results(flat: FlatGraph, flow: Dataflow, phases: Categories[Phase]) -> Mask:
    """The top-level ops whose values are asked for."""
    top, eager = flat.callers < 0, flat.is_eager
    ends = top & ~eager & ~flat.sources.items_of(top)
    trains = phases.among("optimizer")[flow.variables_written.rows].any()
    if flat.types.among(*VARIABLE_DEFINITIONS)[top].any():
        # A session can fetch any op, but hardly a gradient that its optimizer does not take.
        return ends & ~phases.among("backward") if trains else ends
    if returned := [index for index in rows_where(ends) if _is_returned(flat.ops[index])]:
        return eager | mask_of(returned, len(flat))
    if (eager | flat.kinds.among("call", *PLUMBING_KINDS))[top].all():
        return top  # Python calls each function of the step for all of its results
    return eager.copy() if trains else eager | ends


def _is_returned(op: Op) -> bool:
    return op.type == "_Retval" or unnumbered(op.name) == op.type == "Identity"
