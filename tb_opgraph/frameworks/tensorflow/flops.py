"""Output bytes and FLOPs of one run of an op, from shapes. A multiply-add is two FLOPs."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.model.columns import rows_where
from tb_opgraph.model.graph import Output
from tb_opgraph.model.memory import Shape, size_in_bytes
from tb_opgraph.model.snapshot import Op


class _Operands(NamedTuple):
    """The shapes around one op."""

    op: Op
    inputs: Sequence[Shape | None]

    def input(self, index: int) -> Shape | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def output(self) -> Shape | None:
        return _output_shape(self.op, 0)

    def attr(self, name: str) -> object:
        return self.op.details.attr(name)


def assign_costs(flat: FlatGraph) -> None:
    """Sets `output_bytes` and `flops` wherever every size that they depend on is known."""
    ops = flat.ops
    # A graph has the shapes of all its ops, or only those of its inputs: a sample tells.
    sample = (op for op in ops[:: len(ops) // 200 + 1] if op.inputs and op.type != "_Arg")
    if not any(op.details.attr("_output_shapes") for op in sample):
        return
    for op, size in zip(ops, flat.alike.mapped(lambda op: output_bytes(op.outputs)), strict=True):
        op.output_bytes = size
    for index in rows_where(flat.types.among(*_MULTIPLY_ADDS)):
        edges = zip(flat.sources[index], flat.ports[index], strict=True)
        inputs = [_output_shape(ops[source], port) for source, port in edges]
        # With an input missing, the positions are unknown.
        ops[index].flops = flops_of(ops[index], inputs * (len(inputs) == len(ops[index].inputs)))
        ops[index].flops_dtype = next((each.dtype for each in ops[index].outputs or ()), None)


def flops_of(op: Op, inputs: Sequence[Shape | None]) -> int | None:
    rule = _MULTIPLY_ADDS.get(op.type)
    count = rule(_Operands(op, inputs)) if rule else None
    return None if count is None else 2 * count


def _output_shape(op: Op, slot: int) -> Shape | None:
    outputs = op.outputs
    return outputs[slot].shape if outputs and slot < len(outputs) else None


def _product(*shapes: Sequence[int | None] | None) -> int | None:
    sizes = [size for shape in shapes for size in ((None,) if shape is None else shape)]
    known = [size for size in sizes if size is not None]
    return math.prod(known) if len(known) == len(sizes) else None


def output_bytes(outputs: Sequence[Output] | None) -> int | None:
    if outputs is None:
        return None
    sizes = [size_in_bytes(output.dtype, output.shape) for output in outputs]
    known = [size for size in sizes if size is not None]
    return sum(known) if len(known) == len(sizes) else None


def _matmul(operands: _Operands) -> int | None:
    """Each element of the result sums over the inner axis, whose size either side may tell."""

    def inner_size(index: int, axis: int, *transposes: str) -> int | None:
        shape = operands.input(index)
        if shape is None or len(shape) < 2:
            return None
        return shape[-3 - axis if any(map(operands.attr, transposes)) else axis]

    inner = inner_size(0, -1, "transpose_a", "adj_x")
    if inner is None:
        inner = inner_size(1, -2, "transpose_b", "adj_y")
    return _product(operands.output, [inner])


def _einsum(operands: _Operands) -> int | None:
    """One multiply-add per element of the result and value of the axes that both sides lose."""
    equation = operands.attr("equation")
    if not isinstance(equation, str):
        return None
    terms, _, result = equation.partition("->")
    sides = [_axis_sizes(term, operands.input(i)) for i, term in enumerate(terms.split(","))]
    if len(sides) != 2:
        return None
    left, right = sides
    contracted = [axis for axis in left if axis in right and axis not in result]
    sizes = [right[axis] if left[axis] is None else left[axis] for axis in contracted]
    return _product(operands.output, sizes)


def _axis_sizes(term: str, shape: Shape | None) -> dict[str, int | None]:
    before, _, after = term.partition("...")
    if shape is None or len(shape) < len(before + after):
        return dict.fromkeys(before + after)
    sizes = shape[: len(before)] + shape[len(shape) - len(after) :]
    return dict(zip(before + after, sizes, strict=True))


def _convolution(
    *, result: int | None, kernel: int | None, depthwise: bool = False
) -> Callable[[_Operands], int | None]:
    """A convolution and its two gradients all make the same products.

    `result` and `kernel` say which input has the shape of the forward op's result and of its
    kernel. None is the op's own output.
    """

    def count(operands: _Operands) -> int | None:
        result_shape = operands.output if result is None else operands.input(result)
        kernel_shape = operands.output if kernel is None else operands.input(kernel)
        if kernel_shape is None or len(kernel_shape) < 3:
            return None
        # A depthwise kernel reads one input channel for each element of the result.
        return _product(result_shape, kernel_shape[: -2 if depthwise else -1])

    return count


def _recurrence(passes: int, result: int | None) -> Callable[[_Operands], int | None]:
    """cuDNN's layer: at each time, each gate weighs the input and the last state.

    `result` is the input with the shape of the forward op's output. None is the op's own output.
    """

    def count(operands: _Operands) -> int | None:
        inputs, states = operands.input(0), operands.input(1)
        outputs = operands.output if result is None else operands.input(result)
        gates = _GATES.get(str(operands.attr("rnn_mode") or "lstm"))
        if not inputs or not states or inputs[-1] is None or states[-1] is None:
            return None
        return _product(outputs, [passes, gates, inputs[-1] + states[-1]])

    return count


_GATES = {"lstm": 4, "gru": 3, "rnn_relu": 1, "rnn_tanh": 1}
_MULTIPLY_ADDS: dict[str, Callable[[_Operands], int | None]] = {
    **dict.fromkeys(
        ["MatMul", "SparseMatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"], _matmul
    ),
    **dict.fromkeys(["Einsum", "XlaEinsum"], _einsum),
    **dict.fromkeys(["Conv", "Conv2D", "Conv3D"], _convolution(result=None, kernel=1)),
    **dict.fromkeys(
        [f"Conv{rank}DBackpropInput{version}" for rank in "23" for version in ("", "V2")],
        _convolution(result=2, kernel=1),
    ),
    **dict.fromkeys(
        [f"Conv{rank}DBackpropFilter{version}" for rank in "23" for version in ("", "V2")],
        _convolution(result=2, kernel=None),
    ),
    "DepthwiseConv2dNative": _convolution(result=None, kernel=1, depthwise=True),
    "DepthwiseConv2dNativeBackpropInput": _convolution(result=2, kernel=1, depthwise=True),
    "DepthwiseConv2dNativeBackpropFilter": _convolution(result=2, kernel=None, depthwise=True),
    **dict.fromkeys(["CudnnRNN", "CudnnRNNV2", "CudnnRNNV3"], _recurrence(1, None)),
    **dict.fromkeys(["CudnnRNNBackprop", "CudnnRNNBackpropV2"], _recurrence(2, 4)),
    "CudnnRNNBackpropV3": _recurrence(2, 5),
}
