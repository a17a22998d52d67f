"""Takes out of a log what may be weights or data: tracing makes constants of what it captures."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tb_opgraph.capture import tf_private

# The inputs, by their names in TensorFlow's op definitions, that hold sizes and axes.
_LAYOUT_INPUTS = frozenset(
    {
        "axis", "begin", "dims", "element_shape", "end", "filter_sizes", "input_sizes",
        "multiples", "orig_input_shape", "paddings", "perm", "reduction_indices", "s0", "s1",
        "shape", "size", "size_splits", "strides",
    }
)  # fmt: skip
# By op type. tf.print writes Python values into its template, and boundaries are learned from data.
_DATA_ATTRS = {"StringFormat": ("template",), "Bucketize": ("boundaries",)}


def redact(graph_def: Any) -> None:
    """A constant keeps its value only if it is a single number, or says a shape or an axis."""
    for nodes in (graph_def.node, *(f.node_def for f in graph_def.library.function)):
        data = _used_as_data(nodes)
        for node in nodes:
            node.ClearField("experimental_debug_info")
            left_out = [
                name
                for name, attr in node.attr.items()
                if name in _DATA_ATTRS.get(node.op, ())
                or (attr.HasField("tensor") and not _is_harmless(attr.tensor, node.name in data))
            ]
            for name in left_out:
                del node.attr[name]
                # The Graphs tab's own way to say that a value was left out.
                node.attr["_too_large_attrs"].list.s.append(name.encode())


def redact_programs(profile: Any) -> None:
    """A profile holds every XLA program of the process, with its constants and source files."""
    for plane in profile.planes:
        ids = {number for number, stat in plane.stat_metadata.items() if stat.name == "Hlo Proto"}
        stats = (stat for event in plane.event_metadata.values() for stat in event.stats)
        for stat in (stat for stat in stats if stat.metadata_id in ids):
            program = tf_private.parse_program(stat.bytes_value)
            module = program.hlo_module
            if "stack_frame_index" in module.DESCRIPTOR.fields_by_name:
                module.ClearField("stack_frame_index")
            for instruction in (i for c in module.computations for i in c.instructions):
                if instruction.metadata.source_file:
                    instruction.metadata.ClearField("source_file")
                if instruction.shape.dimensions or instruction.shape.tuple_shapes:
                    instruction.ClearField("literal")
            stat.bytes_value = program.SerializeToString()


def _is_harmless(tensor: Any, is_used_as_data: bool) -> bool:
    dtype = tf.as_dtype(tensor.dtype)
    if not tensor.tensor_shape.dim:
        return bool(dtype.is_numeric or dtype.is_bool)
    return dtype.is_integer and not is_used_as_data and len(tensor.tensor_shape.dim) <= 2


def _used_as_data(nodes: Iterable[Any]) -> set[str]:
    """The nodes that anything reads as more than a shape, or that nothing reads."""
    as_layout, as_data, names = set[str](), set[str](), set[str]()
    for node in nodes:
        names.add(node.name)
        inputs = [tensor.partition(":")[0] for tensor in node.input if not tensor.startswith("^")]
        definition = tf_private.op_definition(node.op)
        arguments = [argument.name for argument in definition.input_arg] if definition else []
        if len(arguments) != len(inputs):
            as_data.update(inputs)
            continue
        for name, argument in zip(inputs, arguments, strict=True):
            (as_layout if argument in _LAYOUT_INPUTS else as_data).add(name)
    return as_data | (names - as_layout)
