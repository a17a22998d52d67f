"""From when until when each result of the graph is needed, with the ops run one by one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph, Frame
from tb_opgraph.frameworks.tensorflow.memory.values import SHAPE_READERS, Values
from tb_opgraph.model.arrays import Integers, Mask
from tb_opgraph.model.columns import Adjacency, Categories, mask_of, rows_where
from tb_opgraph.model.kinds import PLUMBING_KINDS
from tb_opgraph.model.phase import Phase

# TensorFlow knows that their gradients need only their results, or nothing.
_INPUTS_NOT_TAPED = frozenset(
    {
        "BiasAdd", "Relu", "Relu6", "Elu", "Selu", "Sigmoid", "Tanh", "Softmax", "LogSoftmax",
        "Exp", "Neg", "Sqrt", "Rsqrt", "Reciprocal", "Identity", "StopGradient", "Transpose",
        "Split", "SplitV", "Pack", "Unpack", "AddN",
    }
)  # fmt: skip


class Buffers(NamedTuple):
    """The results with memory of their own. Columns of equal length."""

    # A row of `Values`.
    value: Integers
    # The places of the op that makes it, and of the last one that needs it.
    first: Integers
    last: Integers
    # By row: the loops that keep one for each of their turns.
    stacked_by: Mapping[int, Sequence[int]]


def find_buffers(
    values: Values, phases: Categories[Phase], running: Mask, eager: Mask, stopped: bool
) -> Buffers:
    """`running` has the ops that are not pruned.

    `eager` ops are neither moved nor merged. If they `stopped`, the tape never let go of anything.
    """
    flat, kinds = values.flat, values.flat.kinds
    # By op: the last op inside it, or itself.
    end = np.arange(len(flat))
    end[list(flat.bodies)] = [flat.inner_range(caller).stop - 1 for caller in flat.bodies]
    is_caller = mask_of(flat.bodies, len(flat))
    is_free = phases.among("other") & ~kinds.among("argument", "result") & ~is_caller & ~eager
    place = _places(flat, end, is_free)
    owns, refers, shared = values.sharing(running, eager)

    only_refers = kinds.among(*PLUMBING_KINDS) | is_caller | refers[values.first]
    only_refers |= flat.types.among(*SHAPE_READERS)
    in_loop = kinds.among("argument") & (flat.callers >= 0) & kinds.among("loop")[flat.callers]
    reads = running & ~in_loop & (kinds.among("write") | eager | ~only_refers)
    needs_inputs_until = np.where(reads, place, 0)
    for index, released in _on_tape(flat, rows_where(eager), stopped):
        needs_inputs_until[index] = max(needs_inputs_until[index], place[released])
    used = np.zeros(len(owns), np.intp)
    # Each turn of a loop needs its arguments anew.
    used[values.first[running & in_loop]] = place[end[flat.callers[running & in_loop]]]
    np.maximum.at(used, values.inputs.items, needs_inputs_until[values.inputs.rows])
    last = _latest(used, shared)

    listed = np.zeros(len(owns), np.intp)
    for index, element in values.appended(running):
        listed[element] = max(listed[element], last[values.first[index]])
    value, loops = np.flatnonzero(owns), _loops_around(flat)
    op, in_list_until = values.op[value], _latest(listed, shared)[value]
    stacked_by = {
        row: [
            loop for loop in loops[flat.frame_of[op[row]]] if place[end[loop]] < in_list_until[row]
        ]
        for row in rows_where(in_list_until > 0)
    }
    return Buffers(value, place[op], np.maximum(place[op], last[value]), stacked_by)


def _on_tape(flat: FlatGraph, eager: Sequence[int], stopped: bool) -> Iterator[tuple[int, int]]:
    """Eager ops whose inputs the tape keeps, each with the op after which it lets them go.

    It keeps whatever a gradient function might look at: both sides of an `AddV2`, for their shapes.
    """
    partners = {op.forward_op: index for index, op in enumerate(flat.ops if eager else ())}
    released: dict[int, int] = {}
    for index in eager:
        op = flat.ops[index]
        # A gradient that passes through unchanged has no op. It passes before its inputs' do.
        sources = flat.sources[index] if op.type in ("Add", "AddV2", "Sub", "Identity") else ()
        later = (released[source] for source in sources if source in released)
        end = eager[-1] if stopped else partners.get(op.name) or min(later, default=0)
        if op.phase == "forward" and end:
            released[index] = end
            if op.type not in _INPUTS_NOT_TAPED and index not in flat.bodies:
                yield index, end


def _latest(used: Integers, shared: Adjacency) -> Integers:
    """For each value, the last place that uses it or any value that shares its memory."""
    latest = used.copy().data
    values = np.flatnonzero((used > 0) & (shared.counts > 0))
    for value in values[np.argsort(-used[values])].tolist():
        pending, place = shared[value], latest[value]
        while pending:
            if latest[other := pending.pop()] < place:
                latest[other] = place
                pending += shared[other]
    return np.asarray(latest)


def _places(flat: FlatGraph, end: Integers, is_free: Mask) -> Integers:
    """The order of creation, except that a metric runs as soon as it can, as it really does.

    Keras writes `ArgMax(logits)` after the update, and that would keep the logits all step long.
    """
    ready = np.arange(len(flat))
    starts = np.array([frame.members[0] if frame.members else 0 for frame in flat.frames])
    is_constant = flat.kinds.among("constant")
    ready[is_constant] = starts[flat.frame_of.codes[is_constant]]
    for index in rows_where(is_free & (flat.sources.counts > 0)):
        ready[index] = min(index, max(ready[end[source]] for source in flat.sources[index]))
    return np.argsort(np.argsort(ready, kind="stable"))


def _loops_around(flat: FlatGraph) -> dict[Frame, tuple[int, ...]]:
    loops: dict[Frame, tuple[int, ...]] = {}
    for frame in flat.frames:
        outer = loops[frame.outer] if frame.outer else ()
        is_loop = frame.caller is not None and flat.ops[frame.caller].kind == "loop"
        loops[frame] = (*outer, frame.caller or 0) if is_loop else outer
    return loops
