"""The FLOPs of matmuls, convolutions, attention and RNNs, and the bytes that they move.

They are those of `torch.utils.flop_counter`, where that has a formula.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from tb_opgraph.frameworks.pytorch.traffic import MAX_BYTES, bytes_of, tensors_in
from tb_opgraph.model.graph import Output, PlainDetails
from tb_opgraph.model.kernel_names import PRODUCT_KERNELS, kernel_kind
from tb_opgraph.model.memory import element_bytes, size_in_bytes
from tb_opgraph.model.snapshot import CAUSAL_ATTR, Op
from tb_opgraph.readers.pytorch.calls import Arguments, Call, dtype_of
from tb_opgraph.readers.pytorch.roles import Role

Shape = Sequence[int]
# Beyond this a size is damage, and a sum of products could not be written as JSON.
_MAX_FLOPS = 1 << 56


class _Cost(NamedTuple):
    flops: int
    # Its shape, where the arguments tell it.
    result: Shape | None = None
    # How many of the arguments it reads, and the elements that it writes beside `result`.
    reads: int = 0
    writes: int = 0
    recomputed_share: float = 0.0
    is_causal: bool = False


class _Figures(NamedTuple):
    """A cost in the dtype of its arguments."""

    cost: _Cost
    dtype: str | None
    result: Output | None
    result_bytes: int | None
    bytes_moved: int | None


_Rule = Callable[[Arguments], _Cost]


def _matmul(first: int) -> _Rule:
    def cost(arguments: Arguments) -> _Cost:
        left, right = map(_sizes, arguments.shapes[first : first + 2])
        columns = right[1:][-1:]  # A vector has none.
        return _Cost(2 * prod(left) * prod(columns), [*left[:-1], *columns], first + 2)

    return cost


def _convolution(arguments: Arguments) -> _Cost:
    image, weight = map(_sizes, arguments.shapes[:2])
    stride, padding, dilation, is_transposed = arguments.values[3:7]
    if is_transposed:
        places = prod(image[2:]) * prod((_sizes(stride) * len(image))[: len(image) - 2])
        written = image[0] * weight[1] * int(arguments.values[8]) * places
        return _Cost(2 * prod(image) * prod(weight[1:]), None, 3, written)
    # One number stands for all dimensions.
    steps = (_sizes(each) * len(weight) for each in (stride, padding, dilation))
    sizes = zip(image[2:], weight[2:], *steps, strict=False)
    result = [
        image[0],
        weight[0],
        *((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in sizes),
    ]
    return _Cost(2 * prod(result) * prod(weight[1:]), result, 3)


def _convolution_backward(arguments: Arguments) -> _Cost:
    """With groups, PyTorch's counter is wrong: it counts the weight's gradient once for each."""
    gradient, image, weight = map(_sizes, arguments.shapes[:3])
    is_transposed, (of_image, of_weight) = arguments.values[7], map(bool, arguments.values[10][:2])
    forward = 2 * prod(image if is_transposed else gradient) * prod(weight[1:])
    # Each gradient reads the other's argument, so together they move each of the two once.
    both = of_image and of_weight
    return _Cost(forward * (of_image + of_weight), None, 3, both * (prod(image) + prod(weight)))


def _attention(*, is_backward: bool, length_axis: int) -> _Rule:
    def cost(arguments: Arguments) -> _Cost:
        query, key, value = map(_sizes, arguments.shapes[is_backward : is_backward + 3])
        if len(query) != 4:
            raise ValueError("packed sequences, whose lengths are data")
        scores = prod(query[:-1]) * key[length_axis]
        # `is_causal` is the first flag after the share of dropout.
        values = arguments.values
        after = next(iter(at + 1 for at, v in enumerate(values) if type(v) is float), len(values))
        is_causal = next((v for v in values[after:] if type(v) is bool), False)
        is_causal = is_causal and query[length_axis] == key[length_axis]
        if not is_backward:
            flops, written = 2 * scores * (query[-1] + value[-1]), prod(query[:-1]) * value[-1]
            return _Cost(flops, None, 4, written, 0.0, is_causal)
        # It computes the scores again.
        width, written = 3 * query[-1] + 2 * value[-1], sum(map(prod, (query, key, value)))
        return _Cost(2 * scores * width, None, 6, written, query[-1] / width, is_causal)

    return cost


def _recurrence(passes: int, *, is_listed: bool) -> _Rule:
    """At each time, each matrix weighs one vector. cuDNN is given those of all layers in a list."""

    def cost(arguments: Arguments) -> _Cost:
        weights = arguments.shapes[1] if is_listed else arguments.shapes[1:3]
        elements = sum(prod(_sizes(each)) for each in weights if len(each) == 2)
        if not elements:
            raise ValueError("older traces have no shapes for a list")
        return _Cost(2 * passes * prod(_sizes(arguments.shapes[0])[:-1]) * elements)

    return cost


def _aten(names: str) -> list[str]:
    return [f"aten::{name}" for name in names.split()]


_FUSED_ATTENTION = "flash_attention efficient_attention cudnn_attention flash_attention_for_cpu"
_RULES: Mapping[str, _Rule] = {
    **dict.fromkeys(_aten("mm bmm mv dot _scaled_mm _int_mm"), _matmul(0)),
    **dict.fromkeys(_aten("addmm addmm_ _addmm_activation addmv baddbmm addbmm"), _matmul(1)),
    **dict.fromkeys(_aten("convolution _convolution"), _convolution),
    "aten::convolution_backward": _convolution_backward,
    **{
        f"aten::_scaled_dot_product_{name}{end}": _attention(is_backward=bool(end), length_axis=2)
        for name in _FUSED_ATTENTION.split()
        for end in ("", "_backward")
    },
    **{
        f"{name}_{end}": _attention(is_backward=end == "backward", length_axis=1)
        for name in ("aten::_flash_attention", "flash_attn::_flash_attn")
        for end in ("forward", "backward")
    },
    **{
        f"aten::{name}{end}": _recurrence(passes, is_listed="layer" not in name)
        for name in ("_cudnn_rnn", "miopen_rnn", "mkldnn_rnn_layer")
        for end, passes in (("", 1), ("_backward", 2))
    },
}
# Until 2021 each gradient of a convolution was an op, with as many FLOPs as the forward one.
_OLD_GRADIENTS = ("_backward_input", "_backward_weight", "_backward_weights")
# These may hold no product at all, as an `einsum` that only transposes.
_COMPOSITE = frozenset(
    _aten("einsum tensordot _cudnn_rnn_flatten_weight _use_cudnn_rnn_flatten_weight")
)


def _sizes(shape: Any) -> list[int]:
    if not shape or not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError("no shape")
    return list(shape)


def add_flops(calls: Sequence[Call], ops: Mapping[int, Op]) -> None:
    """Counts each product on one op only, and gives that op the result that it implies."""
    results = {call.forward: call.arguments for call in calls if call.role == Role.NODE}
    # By call: the counted op that it is or is in, and the forward op of the node that it is in.
    counted, differentiated = [-1] * len(calls), [-1] * len(calls)
    repeats = _repeating_the_forward_pass(calls)
    # A model repeats its blocks, and calls with the same shapes share their arguments.
    known: dict[tuple[str, int], _Figures | None] = {}
    for index, call in enumerate(calls):
        if call.parent >= 0:
            counted[index], differentiated[index] = (
                counted[call.parent],
                differentiated[call.parent],
            )
        if call.role == Role.NODE:
            differentiated[index] = call.forward
        outer = counted[index]
        if index not in ops or ops[index].kind != "matmul":
            continue
        ops[index].recomputed_share = float(index in repeats)
        # Autocast and tensor subclasses call the same op again, on what is really computed.
        if call.arguments is None or (outer >= 0 and calls[outer].name != call.name):
            continue
        if (key := (call.name, id(call.arguments))) not in known:
            known[key] = _figures(call.arguments, _cost(call, call.arguments))
        figures = known[key] or _figures(
            call.arguments, _old_cost(calls, index, results, differentiated[index])
        )
        if figures is not None:
            counted[index] = index
            _set_figures(ops[index], figures)
            if outer >= 0:
                ops[outer].flops = ops[outer].bytes_moved = None


def _repeating_the_forward_pass(calls: Sequence[Call]) -> set[int]:
    """Autograd records no op inside a backward node, unless a checkpoint runs it again.

    It also does under `create_graph=True`, and then a later node differentiates the op.
    """
    node = [-1] * (len(calls) + 1)
    for index, call in enumerate(calls):
        is_node = call.role in (Role.NODE, Role.ENGINE) and node[call.parent] < 0
        node[index] = index if is_node else node[call.parent]
    later = {c.forward for i, c in enumerate(calls) if node[i] != node[c.forward]}
    no_repeats = {-1, *(node[index] for index in later)}
    return {i for i, c in enumerate(calls) if c.is_recorded and node[i] not in no_repeats}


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
        if source == index:
            return _Cost(flops, result, 2)
        return _Cost(flops, None, 3, prod(image if name.endswith("input") else weight))
    return None


def _figures(arguments: Arguments, cost: _Cost | None) -> _Figures | None:
    if cost is None or not 0 <= cost.flops < _MAX_FLOPS:
        return None
    dtype = next(filter(None, map(dtype_of, arguments.types)), None)
    shape, written, result, result_bytes, moved = cost.result, cost.writes, None, None, 0
    if shape is not None and min(shape, default=0) >= 0 and prod(shape) < _MAX_FLOPS:
        result, written = Output(dtype, tuple(shape)), prod(shape)
        result_bytes = size_in_bytes(dtype, shape)
    if cost.reads and (size := element_bytes(dtype)):
        moved = bytes_of(tensors_in(arguments)[: cost.reads]) + written * size
    return _Figures(cost, dtype, result, result_bytes, moved if 0 < moved < MAX_BYTES else None)


def _set_figures(op: Op, figures: _Figures) -> None:
    cost, op.flops_dtype, op.bytes_moved = figures.cost, figures.dtype, figures.bytes_moved
    op.flops, op.recomputed_share = cost.flops, max(op.recomputed_share, cost.recomputed_share)
    if figures.result is not None:
        op.details, op.output_bytes = PlainDetails(op.attrs, [figures.result]), figures.result_bytes
    if cost.is_causal:
        op.details = PlainDetails({**op.attrs, CAUSAL_ATTR: True})


def assign_step_flops(ops: Sequence[Op], timed: Mapping[str, int] | None) -> None:
    """`timed` has the mean FLOPs of a timed step by op. Without it, each op runs once.

    An op that ran on several devices has a row for each, with the FLOPs of its runs there.
    """
    rows: defaultdict[str, list[Op]] = defaultdict(list)
    for op in ops:
        # A matmul without FLOPs has them in an op in or around it.
        if op.flops is not None or (op.kind == "matmul" and op.origin == "graph"):
            first = op.name.rpartition("@")[0]
            rows[first if first in rows else op.name].append(op)
    for name, own in rows.items():
        total = (own[0].flops or 0) if timed is None else timed.get(name, 0)
        counts = [(op.timing and op.timing.count) or 1 for op in own]
        for op, count in zip(own, counts, strict=True):
            op.step_flops = total * count // sum(counts)


def mark_uncounted(ops: Sequence[Op]) -> None:
    """The timed ops that multiply matrices, and whose FLOPs no op in or around them has."""
    counted: set[str | None] = {op.name for op in ops if op.flops is not None}
    around: set[str | None] = set()
    for op in reversed(ops):
        if op.kind == "matmul" or op.name in around:
            around.add(op.parent)
    for op in ops:
        if op.parent in counted:
            counted.add(op.name)
        elif op.name not in counted and op.timing is not None:
            launches = any(kernel_kind(k.name) in PRODUCT_KERNELS for k in op.timing.kernels)
            # Without FLOPs, a recomputed op is the one at which a checkpoint stopped.
            computes = op.kind == "matmul" and op.name not in around and not op.recomputed_share
            is_host = op.timing.launch_us is None
            op.has_uncounted_flops = launches or (
                computes and is_host and op.type not in _COMPOSITE
            )
