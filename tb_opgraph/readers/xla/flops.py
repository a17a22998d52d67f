"""Two FLOPs for each multiply-add of a matmul or a convolution, also where a library runs it."""

import math
import re
from collections.abc import Sequence
from typing import Any

from tb_opgraph.model.program import Instruction

_Sizes = Sequence[int]
_CONTRACTED = re.compile(rb'"lhs_contracting_dimensions":\s*\[([^\]]*)\]')
_SCORES = re.compile(rb'"intermediate_tensor_shape":\s*\{[^{}]*"dimensions":\s*\[([^\]]*)\]')
_TRANSPOSED = re.compile(rb'"transpose_a":\s*true')


def flops_of(instruction: Instruction, message: Any, config: bytes) -> int | None:
    """None for any other instruction, and where the shapes do not fit each other."""
    try:
        left, right, result = map(_sizes, (*instruction.operands[:2], instruction))
        products = _products(instruction, message, config, left, right, result)
    except (ValueError, IndexError, ZeroDivisionError):
        return None
    return None if products is None else 2 * products


def _sizes(instruction: Instruction) -> _Sizes:
    shape = instruction.outputs[0].shape
    if shape is None:
        raise ValueError
    return [size or 0 for size in shape]


def _products(
    instruction: Instruction, message: Any, config: bytes, left: _Sizes, right: _Sizes, out: _Sizes
) -> int | None:
    target = instruction.target
    if instruction.opcode == "dot":
        return _matmul(left, out, message.dot.lhs_contracting)
    if target.startswith("__cublas$") and (axes := _CONTRACTED.search(config)):
        return _matmul(left, out, [int(axis) for axis in re.findall(rb"\d+", axes[1])])
    if target == "__onednn$matmul":
        return _matmul(left, out, [-2 if _TRANSPOSED.search(config) else -1])
    if target.startswith("__cudnn$fmha") and (scores := _SCORES.search(config)):
        # Of the scores with the keys and the values; backward five such, one of them repeated.
        elements = math.prod(map(int, re.findall(rb"\d{1,18}", scores[1])))
        return elements * left[-1] * (5 if "Backward" in target else 2)
    if instruction.opcode == "convolution":
        return _convolution(message, left, right, out)
    if target.startswith("__cudnn$conv"):
        # Its dimensions are described as those of the forward convolution, also for a gradient.
        forward, kernel = {
            "__cudnn$convBackwardInput": (left, right),
            "__cudnn$convBackwardFilter": (right, out),
        }.get(target, (out, right))
        filters = kernel[message.convolution.kernel_output_feature]
        return int(math.prod(forward) * math.prod(kernel) // filters)
    return None


def _matmul(left: _Sizes, out: _Sizes, contracted: Sequence[int]) -> int:
    return math.prod(out) * math.prod(left[axis] for axis in contracted)


def _convolution(message: Any, image: _Sizes, kernel: _Sizes, out: _Sizes) -> int:
    """The gradient of an input has as many products as its forward convolution.

    It is a convolution over the result's gradient with zeros put in: between the elements for a
    stride, and a whole window around them for "valid" padding. Those zeros do not count.
    """
    axes, places = message.convolution, list(out)
    spatial = zip(message.window.dimensions, axes.input_spatial, axes.output_spatial, strict=True)
    for window, image_axis, out_axis in spatial:
        reach = (window.size - 1) * window.window_dilation
        if window.size == window.base_dilation == image[image_axis] == out[out_axis]:
            # XLA makes an axis of the groups, along which each result meets one input.
            places[out_axis] = 1
        elif window.base_dilation > 1 or 0 < window.padding_low == reach:
            places[out_axis] = min(out[out_axis], image[image_axis])
    return int(math.prod(places) * math.prod(kernel) // kernel[axes.kernel_output_feature])
