"""Memory worked out from the graph's shapes, for a step that was not measured or never ran."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph
from tb_opgraph.frameworks.tensorflow.graph.pruning import live_ops
from tb_opgraph.frameworks.tensorflow.graph.runs import turns_of
from tb_opgraph.frameworks.tensorflow.memory.liveness import Buffer, find_buffers
from tb_opgraph.frameworks.tensorflow.memory.step import StepTensors
from tb_opgraph.frameworks.tensorflow.memory.values import Values
from tb_opgraph.model.capture import EAGER_ATTR
from tb_opgraph.model.memory import Lifetimes, Tensor, element_bytes, size_in_bytes
from tb_opgraph.model.snapshot import Op
from tb_opgraph.model.wording import counted, listed

# Of all results. Beyond it an estimate would be a guess.
_MOST_UNKNOWN = 0.1
# Sums of sizes stay within 64 bits. No device comes near it.
_MOST_BYTES = 1 << 62
# Their kernels cannot write the result over an input.
_NEVER_IN_PLACE = frozenset({"Transpose", "ReverseV2", "GatherV2", "TensorListStack"})
_STOPPED = (
    "The step stopped where memory ran out, so the rest is missing. To see all of it, wrap it in "
    "tf.function and pass it to tb_opgraph.log_graph."
)


class _Block(NamedTuple):
    tensor: Tensor
    size: int
    start: float
    end: float


def estimated_lifetimes(step: StepTensors) -> list[Lifetimes]:
    """Empty if the graph does not have the shapes for it."""
    flat, values = step.flat, Values(step.flat)
    if not any(op.output_bytes and op.phase == "forward" and op.inputs for op in flat.ops):
        return []
    live = live_ops(flat, step.flow)
    # A function that is called eagerly returns all its results, also those that nothing takes.
    running = [index for index, op in enumerate(flat.ops) if live[index] or op.kind == "result"]
    stopped = _stopped_early(step)
    buffers = find_buffers(
        values, _without_lesser_branches(flat, running), _eager_ops(step), stopped
    )
    unknown = [flat.ops[each.value[0]] for each in buffers if _lacks_size(values, each)]
    if len(unknown) > _MOST_UNKNOWN * len(buffers) or any(op.kind == "matmul" for op in unknown):
        return []
    turns = {
        loop: _turns(values, loop) for loop in {n for each in buffers for n in each.stacked_by}
    }
    blocks: defaultdict[str, list[_Block]] = defaultdict(list)
    for tensor, size, device in step.variables:
        blocks[device].append(_Block(tensor, size, -math.inf, math.inf))
    for index, block in _blocks(step, values, buffers, turns):
        blocks[step.devices[index]].append(block)
    if sum(block.size for own in blocks.values() for block in own) > _MOST_BYTES:
        return []
    open_loops = [flat.ops[loop].name for loop, count in sorted(turns.items()) if count is None]
    open_loops += [op.name for op in flat.ops if op.type == "LoopCond"]  # TensorFlow 1
    caveats = [*([_STOPPED] if stopped else ()), *_caveats(flat, unknown, open_loops)]
    return [
        Lifetimes(
            device,
            "shapes",
            [block.tensor for block in own],
            np.arange(len(own), dtype=np.int32),
            np.array([block.size for block in own], np.int64),
            np.array([block.start for block in own], np.float64),
            np.array([block.end for block in own], np.float64),
            batch=step.batch,
            partial=stopped or bool(open_loops),
            caveats=caveats,
        )
        for device, own in blocks.items()
    ]


def _eager_ops(step: StepTensors) -> set[int]:
    """Those that Python ran one by one. Unless the step is one function, that includes calls."""
    ops, calls_too = step.flat.ops, step.notes is not None and step.notes.function is None
    return {
        index
        for index in step.flat.frames[0].members
        if ops[index].details.attr(EAGER_ATTR) or (calls_too and ops[index].kind == "call")
    }


def _stopped_early(step: StepTensors) -> bool:
    """An eager step is logged op by op, so one that failed has no graph beyond that."""
    failed = bool(step.notes and step.notes.out_of_memory)
    return failed and not any(op.phase == "optimizer" and op.inputs for op in step.flat.ops)


def _without_lesser_branches(flat: FlatGraph, running: list[int]) -> list[int]:
    """Only one branch of a condition runs: the estimate takes the one with the largest results."""
    before = [0, *np.cumsum([float(op.output_bytes or 0) for op in flat.ops]).tolist()]
    skipped = np.zeros(len(flat.ops), np.bool_)
    for caller, frames in flat.bodies.items():
        if flat.ops[caller].kind == "branch":
            starts = [frame.members[0] for frame in frames if frame.members]
            spans = zip(starts, [*starts[1:], flat.inner_range(caller).stop], strict=False)
            for start, stop in sorted(spans, key=lambda s: before[s[1]] - before[s[0]])[:-1]:
                skipped[start:stop] = True
    return [index for index in running if not skipped[index]]


def _turns(values: Values, loop: int) -> int | None:
    """Where the condition does not tell: once for each element of the sequence that it is given."""
    flat = values.flat
    if (turns := turns_of(flat, loop)) is not None:
        return turns
    sequences = (i for i in flat.sources[loop] if flat.ops[i].type == "TensorListFromTensor")
    shapes = (values.output_of(value).shape for i in sequences for value in values.inputs_of(i)[:1])
    return next((shape[0] for shape in shapes if shape), None)


def _lacks_size(values: Values, buffer: Buffer) -> bool:
    """Whole numbers of unknown size are shapes and indices, which are small."""
    index, port = buffer.value
    dtype = values.output_of(buffer.value).dtype
    is_data = element_bytes(dtype) is not None and "int" not in (dtype or "")
    # A batch normalization passes its gradient a reserve of no stated size, which is tiny.
    is_spare = buffer.last == buffer.first or "BatchNorm" in values.flat.ops[index].type
    return is_data and not (port and is_spare) and values.size_of(buffer.value) is None


def _blocks(
    step: StepTensors, values: Values, buffers: Sequence[Buffer], turns: dict[int, int | None]
) -> Iterator[tuple[int, _Block]]:
    """Each with the index of its op."""
    flat = step.flat
    # By place: the size of a result that can take over the memory of an input that dies there.
    reusable = {
        each.first: values.size_of(each.value)
        for each in buffers
        if each.value[1] == 0 and _works_in_place(flat.ops[each.value[0]])
    }
    for each in buffers:
        index, op = each.value[0], flat.ops[each.value[0]]
        # A list is as large as the tensor that it is cut from.
        like = values.inputs_of(index) if op.type == "TensorListFromTensor" else []
        output = values.output_of(like[0] if like else each.value)
        if not (size := size_in_bytes(output.dtype, output.shape)):
            continue
        copies = math.prod(turns[loop] or 1 for loop in each.stacked_by)
        grows = step.grows(index, output.shape)
        tensor = Tensor(op.name, output.dtype, output.shape, grows=grows, copies=copies)
        if op.kind in ("constant", "argument"):
            yield index, _Block(tensor, size, -math.inf, math.inf)
        elif each.last > each.first and copies == 1 and reusable.get(each.last) == size:
            del reusable[each.last]
            yield index, _Block(tensor, size, each.first, each.last)
        else:
            yield index, _Block(tensor, size * copies, each.first, each.last + 1)


def _works_in_place(op: Op) -> bool:
    return op.kind == "compute" and op.type not in _NEVER_IN_PLACE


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
