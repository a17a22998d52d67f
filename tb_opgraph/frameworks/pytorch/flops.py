"""The FLOPs of matmuls, convolutions and attention, as `torch.utils.flop_counter` counts them."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

from tb_opgraph.model.graph import Output, PlainDetails
from tb_opgraph.model.memory import size_in_bytes
from tb_opgraph.model.snapshot import Op
from tb_opgraph.readers.pytorch.calls import Arguments, Call, dtype_of
from tb_opgraph.readers.pytorch.roles import Role

Shape = Sequence[int]
# The FLOPs, and the result's shape where they tell it.
_Cost = tuple[int, Shape | None]
# Beyond this a size is damage, and a sum of products could not be written as JSON.
_MAX_FLOPS = 1 << 56


def _matmul(first: int) -> Callable[[Arguments], _Cost]:
    def cost(arguments: Arguments) -> _Cost:
        left, right = map(_sizes, arguments.shapes[first : first + 2])
        return 2 * prod(left) * right[-1], [*left[:-1], right[-1]]

    return cost


def _convolution(arguments: Arguments) -> _Cost:
    image, weight = map(_sizes, arguments.shapes[:2])
    stride, padding, dilation, is_transposed = arguments.values[3:7]
    if is_transposed:
        return 2 * prod(image) * prod(weight[1:]), None
    # One number stands for all dimensions.
    steps = (_sizes(each) * len(weight) for each in (stride, padding, dilation))
    sizes = zip(image[2:], weight[2:], *steps, strict=False)
    result = [
        image[0],
        weight[0],
        *((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in sizes),
    ]
    return 2 * prod(result) * prod(weight[1:]), result


def _convolution_backward(arguments: Arguments) -> _Cost:
    """With groups, PyTorch's counter is wrong: it counts the weight's gradient once for each."""
    gradient, image, weight = map(_sizes, arguments.shapes[:3])
    is_transposed, wanted = arguments.values[7], arguments.values[10]
    forward = 2 * prod(image if is_transposed else gradient) * prod(weight[1:])
    return forward * (bool(wanted[0]) + bool(wanted[1])), None


def _attention(first: int, products: tuple[int, int]) -> Callable[[Arguments], _Cost]:
    """`products`: how many it makes of the size of query × key, and of scores × value."""

    def cost(arguments: Arguments) -> _Cost:
        query, key, value = map(_sizes, arguments.shapes[first : first + 3])
        width = products[0] * query[-1] + products[1] * value[-1]
        return 2 * prod(query[:-1]) * key[-2] * width, None

    return cost


_ATTENTION = [f"aten::_scaled_dot_product_{k}_attention" for k in ("flash", "efficient", "cudnn")]
_RULES: Mapping[str, Callable[[Arguments], _Cost]] = {
    **dict.fromkeys(("aten::mm", "aten::bmm", "aten::_scaled_mm"), _matmul(0)),
    **dict.fromkeys(("aten::addmm", "aten::baddbmm"), _matmul(1)),
    **dict.fromkeys(("aten::convolution", "aten::_convolution"), _convolution),
    "aten::convolution_backward": _convolution_backward,
    **dict.fromkeys(_ATTENTION, _attention(0, (1, 1))),
    # It computes the scores again.
    **dict.fromkeys((f"{name}_backward" for name in _ATTENTION), _attention(1, (3, 2))),
}
# Until 2021 each gradient of a convolution was an op, with as many FLOPs as the forward one.
_OLD_GRADIENTS = ("_backward_input", "_backward_weight", "_backward_weights")


def _sizes(shape: Any) -> list[int]:
    if not shape or not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError("no shape")
    return list(shape)


def add_flops(calls: Sequence[Call], ops: Mapping[int, Op]) -> None:
    """Counts each product on one op only, and gives that op the result that it implies."""
    results = {call.forward: call.arguments for call in calls if call.role == Role.NODE}
    # By call: the counted op that it is or is in, and the forward op of the node that it is in.
    counted, differentiated = [-1] * len(calls), [-1] * len(calls)
    for index, call in enumerate(calls):
        if call.parent >= 0:
            counted[index], differentiated[index] = (
                counted[call.parent],
                differentiated[call.parent],
            )
        if call.role == Role.NODE:
            differentiated[index] = call.forward
        outer = counted[index]
        if index not in ops or call.arguments is None or ops[index].kind != "matmul":
            continue
        # Autocast and tensor subclasses call the same op again, on what is really computed.
        if outer >= 0 and calls[outer].name != call.name:
            continue
        cost = _cost(call, call.arguments) or _old_cost(
            calls, index, results, differentiated[index]
        )
        if cost is not None and 0 <= cost[0] < _MAX_FLOPS:
            counted[index], ops[index].flops = index, cost[0]
            _set_result(ops[index], call.arguments, cost[1])
            if outer >= 0:
                ops[outer].flops = None


def _cost(call: Call, arguments: Arguments) -> _Cost | None:
    with contextlib.suppress(LookupError, ValueError, TypeError, ArithmeticError):
        return _RULES[call.name](arguments)
    return None


def _old_cost(
    calls: Sequence[Call], index: int, results: Mapping[int, Arguments | None], forward: int
) -> _Cost | None:
    """An old trace has no strides. A convolution's result has the shape of its gradient, though."""
    name = calls[index].name
    if "convolution" not in name:
        return None
    source = forward if name.endswith(_OLD_GRADIENTS) else index
    given, gradient = calls[source].arguments if source >= 0 else None, results.get(source)
    if given is None or gradient is None:
        return None
    with contextlib.suppress(LookupError, ValueError, TypeError):
        image, weight, result = map(_sizes, [*given.shapes[:2], gradient.shapes[0]])
        outer = calls[source].parent
        is_transposed = "transpose" in calls[source].name + (
            calls[outer].name if outer >= 0 else ""
        )
        flops = 2 * prod(image if is_transposed else result) * prod(weight[1:])
        return flops, result if source == index else None
    return None


def _set_result(op: Op, arguments: Arguments, shape: Shape | None) -> None:
    dtype = next(filter(None, map(dtype_of, arguments.types)), None)
    if shape is not None and min(shape) >= 0 and prod(shape) < _MAX_FLOPS:
        op.details = PlainDetails(op.attrs, [Output(dtype, tuple(shape))])
        op.output_bytes = size_in_bytes(dtype, shape)
