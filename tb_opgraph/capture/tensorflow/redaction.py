"""Takes out of a log what may be weights, data or the user's text."""

import functools
import re
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tb_opgraph.capture.tensorflow import private

# The inputs, by their names in TensorFlow's op definitions, that hold sizes and axes.
_LAYOUT_INPUTS = frozenset(
    {
        "axis", "begin", "dims", "element_shape", "end", "filter_sizes", "input_sizes",
        "multiples", "orig_input_shape", "paddings", "perm", "reduction_indices", "s0", "s1",
        "shape", "size", "size_splits", "strides",
    }
)  # fmt: skip
# What `tf.shape(x)` becomes where the shape is known. It is the bound of many loops.
_STATIC_SHAPE = re.compile(r"(^|/)Shape(_\d+)?$")
# The attributes whose text is a setting or the name of a node, and never the user's own words.
_SETTINGS = frozenset(
    {
        "activation_mode", "api_implements", "api_preferred_device", "backward_function_name",
        "communication_hint", "data_format", "dst_format", "equation", "executor_type",
        "fill_mode", "forward_function_name", "frame_name", "fused_ops", "interpolation",
        "kernel_type", "padding", "src_format", "token", "_class", "_construction_context",
        "_gradient_op_type", "_kernel", "_tpu_replicate", "_user_specified_name", "_XlaScope",
    }
)  # fmt: skip
# Nearly every node has these, so they are not even looked at.
_TYPES_AND_SHAPES = ("T", "dtype", "_output_shapes")
# These name a variable. A lookup table's hold the path of its vocabulary.
_VARIABLE_NAMES = ("shared_name", "debug_name")


def redact(graph_def: Any) -> None:
    """Keeps only the attributes that are known to be harmless."""
    for function in graph_def.library.function:
        for attrs in (function.attr, *(argument.attr for argument in function.arg_attr.values())):
            for name in [name for name in attrs if _may_hold_data(attrs[name], name, "")]:
                del attrs[name]
    for nodes in (graph_def.node, *(f.node_def for f in graph_def.library.function)):
        data = _used_as_data(nodes)
        for node in nodes:
            node.ClearField("experimental_debug_info")
            left_out = [
                name
                for name in node.attr
                if name not in _TYPES_AND_SHAPES
                and _may_hold_data(node.attr[name], name, node.op, is_layout=node.name not in data)
            ]
            for name in sorted(left_out):
                del node.attr[name]
                # The Graphs tab's own way to say that a value was left out.
                node.attr["_too_large_attrs"].list.s.append(name.encode())


def _may_hold_data(attr: Any, name: str, op_type: str, *, is_layout: bool = False) -> bool:
    match attr.WhichOneof("value"):
        case "s":
            return bool(attr.s) and not _is_setting(name, op_type)
        case "tensor":
            return not _is_harmless(attr.tensor, is_layout)
        case "list":
            # A list of floats, such as the boundaries of buckets, is learned from data.
            values = attr.list
            return bool(values.f or values.tensor or (values.s and not _is_setting(name, op_type)))
    return False


@functools.cache
def _is_setting(name: str, op_type: str) -> bool:
    if name in _SETTINGS or (op_type == "VarHandleOp" and name in _VARIABLE_NAMES):
        return True
    declared = getattr(private.op_definition(op_type), "attr", ())
    return any(attr.name == name and attr.HasField("allowed_values") for attr in declared)


def _is_harmless(tensor: Any, is_layout: bool) -> bool:
    """A constant keeps its value only if it is a single number, or says a shape or an axis."""
    dtype = tf.as_dtype(tensor.dtype)
    if not tensor.tensor_shape.dim:
        return bool(dtype.is_numeric or dtype.is_bool)
    return dtype.is_integer and is_layout and len(tensor.tensor_shape.dim) <= 2


def _used_as_data(nodes: Iterable[Any]) -> set[str]:
    """The nodes that anything reads as more than a shape, or that nothing reads."""
    as_layout, as_data, names = set[str](), set[str](), set[str]()
    for node in nodes:
        names.add(node.name)
        inputs = [tensor.partition(":")[0] for tensor in node.input if not tensor.startswith("^")]
        definition = private.op_definition(node.op)
        arguments = [argument.name for argument in definition.input_arg] if definition else []
        if len(arguments) != len(inputs):
            as_data.update(inputs)
            continue
        for name, argument in zip(inputs, arguments, strict=True):
            (as_layout if argument in _LAYOUT_INPUTS else as_data).add(name)
    return {name for name in as_data | (names - as_layout) if not _STATIC_SHAPE.search(name)}
