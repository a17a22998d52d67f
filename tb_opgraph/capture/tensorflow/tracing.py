"""Traces a model or a function from examples, and never runs it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tb_opgraph.capture.notes.keras_layers import is_keras
from tb_opgraph.capture.protocol import Description, Observed, Training
from tb_opgraph.capture.tensorflow import private
from tb_opgraph.capture.tensorflow.describing import describe
from tb_opgraph.capture.tensorflow.recorded import EagerOp, EagerTensor, TfStep


def describe_trace(
    traced: Any, function: Any, examples: tuple[Any, Any], *, sources: bool
) -> Description:
    """`function` and `examples` are what `trace` made of `traced`."""
    step, owner = _as_step(function, examples), getattr(traced, "__self__", traced)
    training = Training(sources, model=owner if is_keras(type(owner), "Layer") else None)
    return describe(Observed(step, (), False, [step], None, ()), training)


def trace(
    traced: Any, examples: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Any, tuple[Any, Any]]:
    """The concrete function, and the arguments and keywords that stand for its call."""
    # On the type, as the property of an unbuilt Keras 2 model raises.
    is_layer = hasattr(type(traced), "trainable_weights")
    if is_layer and not examples and not keywords.keys() - {"training"}:
        examples = [_declared_inputs(traced)]
    args, kwargs = tf.nest.map_structure(_as_spec, (tuple(examples), dict(keywords)))
    if is_layer and args:
        args = (_with_input_names(args[0], traced), *args[1:])
    if isinstance(traced, tf.types.experimental.ConcreteFunction):
        return traced, (args, kwargs)
    if getattr(traced, "input_signature", None) is not None:
        # The signature alone decides the trace, and a call would cast an array to it.
        return traced.get_concrete_function(), (args, kwargs)
    if hasattr(traced, "get_concrete_function"):
        return traced.get_concrete_function(*args, **kwargs), (args, kwargs)

    def call(*inputs: Any, **named: Any) -> Any:
        return traced(*inputs, **named)

    function = tf.function(call if is_layer else traced)
    return function.get_concrete_function(*args, **kwargs), (args, kwargs)


def _declared_inputs(model: Any) -> Any:
    try:
        inputs = model.input if hasattr(model, "input") else model.inputs[0]
        return tf.nest.map_structure(_symbolic_spec, inputs)
    except (AttributeError, TypeError, ValueError):
        raise TypeError(
            f"log_graph needs an example of the input of {model.name!r}, which does not declare "
            "one: log_graph(model, tf.TensorSpec([32, 28, 28]), logdir=...)"
        ) from None


def _with_input_names(example: Any, model: Any) -> Any:
    """Only a model that was made from inputs has their names."""
    names = [tensor.name for tensor in getattr(model, "inputs", None) or ()]
    specs = tf.nest.flatten(example)
    if len(names) != len(specs):
        return example
    # Keras matches a dict to a list of inputs by name.
    if isinstance(example, Mapping) and set(example) == set(names):
        names = sorted(names)
    named = [
        tf.TensorSpec.from_spec(spec, name) if isinstance(spec, tf.TensorSpec) else spec
        for spec, name in zip(specs, names, strict=True)
    ]
    return tf.nest.pack_sequence_as(example, named)


def _symbolic_spec(tensor: Any) -> Any:
    if hasattr(type(tensor), "type_spec"):  # Keras 2
        return tensor.type_spec
    if getattr(tensor, "sparse", False):
        return tf.SparseTensorSpec(tensor.shape, tensor.dtype)
    if getattr(tensor, "ragged", False):
        rank, splits = (getattr(tensor, name, None) for name in ("ragged_rank", "row_splits_dtype"))
        return tf.RaggedTensorSpec(tensor.shape, tensor.dtype, rank, splits or tf.int64)
    return tf.TensorSpec(tensor.shape, tensor.dtype)


def _as_spec(example: Any) -> Any:
    if type(example).__name__.endswith("KerasTensor"):
        return _symbolic_spec(example)
    if isinstance(example, np.ndarray | np.generic):
        dtype = tf.string if example.dtype.kind in "OSU" else example.dtype
        return tf.TensorSpec(example.shape, dtype)
    return (
        tf.TensorSpec(example.shape, example.dtype) if isinstance(example, tf.Tensor) else example
    )


def _as_step(function: Any, examples: tuple[Any, Any]) -> TfStep:
    """The step that one call of it would be."""
    captured = function.captured_inputs
    given = function.inputs[: len(function.inputs) - len(captured)]
    inputs = _arguments(function, given, examples)
    inputs += map(EagerTensor.of, captured)
    runtime_function = private.runtime_function(function)
    name = tf.compat.as_str(runtime_function.name)
    return TfStep([EagerOp(name, inputs, (), function=runtime_function, function_owner=function)])


def _arguments(
    function: Any, traced: Sequence[Any], examples: tuple[Any, Any]
) -> list[EagerTensor]:
    """An example knows the sizes that a signature leaves open, and which variable is meant."""
    inputs = [EagerTensor(None, tf.TensorSpec(tensor.shape, tensor.dtype)) for tensor in traced]
    parts = private.flat_arguments(function, *examples)
    if len(parts) != len(inputs):
        return inputs
    for index, (known, part) in enumerate(zip(inputs, parts, strict=True)):
        if isinstance(part, tf.Variable) and known.spec.dtype == tf.resource:
            inputs[index] = EagerTensor.of(part.handle)
        elif isinstance(part, tf.TensorSpec) and known.spec.shape.is_compatible_with(part.shape):
            shape = known.spec.shape.merge_with(part.shape)
            inputs[index] = EagerTensor(None, tf.TensorSpec(shape, known.spec.dtype, part.name))
    return inputs
