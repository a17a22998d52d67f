"""Memory worked out from the graph's shapes, for a step that was not measured or never ran."""

import math
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.frameworks.tensorflow.graph.runs import turns_of
from tb_opgraph.frameworks.tensorflow.memory.liveness import Buffers, find_buffers
from tb_opgraph.frameworks.tensorflow.memory.step import StepTensors
from tb_opgraph.frameworks.tensorflow.memory.values import MOST_BYTES, Values
from tb_opgraph.model.arrays import Mask, rows_of
from tb_opgraph.model.columns import Categories, mask_of, taken
from tb_opgraph.model.memory import Lifetimes, Moments, Tensor, element_bytes
from tb_opgraph.model.snapshot import Op
from tb_opgraph.model.wording import counted, listed

# Of all results. Beyond it an estimate would be a guess.
_MOST_UNKNOWN = 0.1
# Their kernels cannot write the result over an input.
_NEVER_IN_PLACE = frozenset({"Transpose", "ReverseV2", "GatherV2", "TensorListStack"})
_STOPPED = (
    "The step stopped where memory ran out, so the rest is missing. To see all of it, wrap it in "
    "tf.function and pass it to tb_opgraph.log_graph."
)


class _Results(NamedTuple):
    """Columns of equal length."""

    tensors: list[Tensor]
    devices: list[str]
    sizes: list[int]
    start: Moments
    end: Moments


def estimated_lifetimes(step: StepTensors) -> list[Lifetimes]:
    """Empty if the graph does not have the shapes for it."""
    flat = step.flat
    if not any(op.output_bytes and op.phase == "forward" and op.inputs for op in flat.ops):
        return []
    values, stopped = Values(flat), _stopped_early(step)
    # A function that is called eagerly returns all its results, also those that nothing takes.
    running = (step.live() | flat.kinds.among("result")) & ~_lesser_branches(flat)
    buffers = find_buffers(values, step.phases, running, _eager_ops(step), stopped)
    unknown = taken(flat.ops, values.op[buffers.value[_lack_size(values, buffers)]])
    if len(unknown) > _MOST_UNKNOWN * len(buffers.value) or any(
        op.kind == "matmul" for op in unknown
    ):
        return []
    turns = {loop: _turns(values, loop) for loop in set().union(*buffers.stacked_by.values())}
    results, variables = _blocks(step, values, buffers, turns), step.variables
    tensors = [tensor for tensor, _, _ in variables] + results.tensors
    sizes = [size for _, size, _ in variables] + results.sizes
    if sum(sizes) > MOST_BYTES:
        return []
    devices = Categories.of([device for _, _, device in variables] + results.devices)
    start = np.append(np.full(len(variables), -np.inf), results.start)
    end = np.append(np.full(len(variables), np.inf), results.end)
    open_loops = [flat.ops[loop].name for loop, count in sorted(turns.items()) if count is None]
    open_loops += [op.name for op in taken(flat.ops, flat.types.among("LoopCond"))]  # TensorFlow 1
    caveats = [*([_STOPPED] if stopped else ()), *_caveats(flat, unknown, open_loops)]
    return [
        Lifetimes(
            device,
            "shapes",
            taken(tensors, own := devices.among(device)),
            np.arange(own.sum(), dtype=np.int32),
            np.array(sizes, np.int64)[own],
            start[own],
            end[own],
            batch=step.batch,
            partial=stopped or bool(open_loops),
            caveats=caveats,
        )
        for device in devices.values
    ]


def _eager_ops(step: StepTensors) -> Mask:
    """Those that Python ran one by one. Unless the step is one function, that includes calls."""
    flat = step.flat
    if step.notes is None or step.notes.function is not None:
        return flat.is_eager
    return flat.is_eager | (flat.kinds.among("call") & (flat.callers < 0))


def _stopped_early(step: StepTensors) -> bool:
    """An eager step is logged op by op, so one that failed has no graph beyond that."""
    failed = bool(step.notes and step.notes.out_of_memory)
    return failed and not any(op.phase == "optimizer" and op.inputs for op in step.flat.ops)


def _lesser_branches(flat: FlatGraph) -> Mask:
    """Only one branch of a condition runs: the estimate takes the one with the largest results."""
    sizes = np.array([float(op.output_bytes or 0) for op in flat.alike.values])
    before = np.append(0, np.cumsum(sizes[flat.alike.codes]))
    skipped = np.zeros(len(flat.ops), np.bool_)
    for caller, frames in flat.bodies.items():
        if flat.ops[caller].kind == "branch":
            starts = [frame.members[0] for frame in frames if frame.members]
            spans = zip(starts, [*starts[1:], flat.inner_range(caller).stop], strict=False)
            for start, stop in sorted(spans, key=lambda s: before[s[1]] - before[s[0]])[:-1]:
                skipped[start:stop] = True
    return skipped


def _turns(values: Values, loop: int) -> int | None:
    """Where the condition does not tell: once for each element of the sequence that it is given."""
    flat = values.flat
    if (turns := turns_of(flat, loop)) is not None:
        return turns
    sequences = (i for i in flat.sources[loop] if flat.ops[i].type == "TensorListFromTensor")
    shapes = (values.outputs[value].shape for i in sequences for value in values.inputs[i][:1])
    return next((shape[0] for shape in shapes if shape), None)


def _lack_size(values: Values, buffers: Buffers) -> Mask:
    """Whole numbers of unknown size are shapes and indices, which are small."""
    value = buffers.value
    is_data = values.outputs.where(lambda o: element_bytes(o.dtype) and "int" not in str(o.dtype))
    # A batch normalization passes its gradient a reserve of no stated size, which is tiny.
    is_reserve = values.flat.types.where(lambda op_type: "BatchNorm" in op_type)[values.op[value]]
    is_spare = (values.port[value] > 0) & ((buffers.last == buffers.first) | is_reserve)
    lacks: Mask = is_data[value] & ~is_spare & (values.sizes[value] < 0)
    return lacks


def _blocks(
    step: StepTensors, values: Values, buffers: Buffers, turns: dict[int, int | None]
) -> _Results:
    flat, (value, first, last, stacked_by) = step.flat, buffers
    op = values.op[value]
    # A list is as large as the tensor that it is cut from.
    cut_from = np.where(flat.types.among("TensorListFromTensor"), values.inputs.first(), -1)[op]
    like = np.where(cut_from >= 0, cut_from, value)
    size, outputs = values.sizes[like], values.outputs.at(like)
    copies = np.ones(len(value), object)
    for row, loops in stacked_by.items():
        copies[row] = math.prod(turns[loop] or 1 for loop in loops)
    stays = flat.kinds.among("constant", "argument")[op]

    # By place: the size of a result that can take over the memory of an input that dies there.
    in_place = flat.kinds.among("compute") & ~flat.types.among(*_NEVER_IN_PLACE)
    takes_over = in_place[op] & (values.port[value] == 0)
    reusable = np.full(len(flat), -1)
    reusable[first[takes_over]] = values.sizes[value[takes_over]]
    fits = np.flatnonzero(~stays & (last > first) & (copies == 1) & (reusable[last] == size))
    is_reused = mask_of(fits[np.unique(last[fits], return_index=True)[1]], len(value))

    rows = size > 0
    op, outputs = op[rows], outputs.at(rows)
    grows = outputs.where(lambda output: step.has_batch(output.shape)) & ~step.is_like_weight[op]
    tensors = rows_of(
        Tensor,
        [each.name for each in taken(flat.ops, op)],
        outputs.mapped(lambda output: output.dtype),
        outputs.mapped(lambda output: output.shape),
        repeat(None),
        repeat(None),
        grows.tolist(),
        copies[rows],
    )
    return _Results(
        tensors,
        list(step.devices.at(op)),
        (np.where(stays, 1, copies) * size)[rows].tolist(),
        np.where(stays, -np.inf, first)[rows],
        np.where(stays, np.inf, last + ~is_reused)[rows],
    )


def _caveats(flat: FlatGraph, unknown: Sequence[Op], open_loops: Sequence[str]) -> Iterator[str]:
    if open_loops:
        yield (
            f"The graph does not say how often a loop turns ({listed(open_loops)}). One turn is "
            "counted, so the real peak is higher."
        )
    if unknown:
        names = listed(list(dict.fromkeys(op.name for op in unknown)))
        yield f"It leaves out {counted(len(unknown), 'tensor')} of unknown size: {names}."
    if any(flat.ops[caller].details.attr("_XlaMustCompile") for caller in flat.bodies):
        yield "XLA compiles this step and fuses its ops, so it needs less than the graph shows."
