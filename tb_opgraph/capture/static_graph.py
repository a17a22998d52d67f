"""`log_graph`: the graph alone, traced and never run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tb_opgraph.capture import tf_private
from tb_opgraph.capture.log_files import write_graph
from tb_opgraph.capture.recorder import Logdir, Options
from tb_opgraph.capture.report import Report
from tb_opgraph.capture.step_graph import build_step_graph
from tb_opgraph.capture.watcher import SeenOp, SeenStep, SeenTensor
from tb_opgraph.model.wording import counted


def log_graph(
    model_or_function: Callable[..., Any],
    /,
    *examples: Any,
    logdir: Logdir,
    sources: bool = True,
    **keywords: Any,
) -> None:
    """Logs the graph of a model or a function without running it.

        tb_opgraph.log_graph(model, example, logdir="logs/model")

    Args:
        model_or_function: A Keras model or layer, a tf.function, or any function that TensorFlow
            can trace. The graph of a training step includes the backward pass.
        examples: Its arguments: tensors, arrays or tf.TensorSpecs, also nested. Only their shapes
            and types are used. A model or function that knows its inputs needs none.
        logdir: The folder of the run.
        sources: False leaves the file and line of each op out of the log.
        keywords: Its keyword arguments, such as `training=True`.
    """
    options = Options.checked(logdir, 0, 0, sources)
    if not callable(model_or_function):
        raise TypeError(
            f"log_graph takes a model or a function first, not {type(model_or_function).__name__}"
        )
    function, given = _trace(model_or_function, examples, keywords)
    report = Report(options.logdir)
    with report.attempting("log the graph"):
        graph = build_step_graph(_as_step(function, given), sources=sources)
        write_graph(options.logdir, graph.graph_def, graph.notes, step=0)
        report.announce(f"a graph of {counted(graph.op_count, 'op')}")


def _trace(
    traced: Any, examples: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Any, tuple[Any, Any]]:
    """The concrete function, and the arguments and keywords that stand for its call."""
    # On the type, as the property of an unbuilt Keras 2 model raises.
    is_layer = hasattr(type(traced), "trainable_weights")
    if is_layer and not examples and not keywords.keys() - {"training"}:
        examples = [_declared_inputs(traced)]
    args, kwargs = tf.nest.map_structure(_as_spec, (tuple(examples), dict(keywords)))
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


def _as_step(function: Any, examples: tuple[Any, Any]) -> SeenStep:
    """The step that one call of it would be."""
    captured = function.captured_inputs
    given = function.inputs[: len(function.inputs) - len(captured)]
    inputs = _arguments(function, given, examples)
    inputs += map(SeenTensor.of, captured)
    runtime_function = tf_private.runtime_function(function)
    name = tf.compat.as_str(runtime_function.name)
    return SeenStep([SeenOp(name, inputs, (), function=runtime_function)])


def _arguments(function: Any, traced: Sequence[Any], examples: tuple[Any, Any]) -> list[SeenTensor]:
    """An example knows the sizes that a signature leaves open, and which variable is meant."""
    inputs = [SeenTensor(None, tf.TensorSpec(tensor.shape, tensor.dtype)) for tensor in traced]
    parts = tf_private.flat_arguments(function, *examples)
    if len(parts) != len(inputs):
        return inputs
    for index, (known, part) in enumerate(zip(inputs, parts, strict=True)):
        if isinstance(part, tf.Variable) and known.spec.dtype == tf.resource:
            inputs[index] = SeenTensor.of(part.handle)
        elif isinstance(part, tf.TensorSpec) and known.spec.shape.is_compatible_with(part.shape):
            shape = known.spec.shape.merge_with(part.shape)
            inputs[index] = SeenTensor(None, tf.TensorSpec(shape, known.spec.dtype))
    return inputs
