"""Which functions the timed steps traced anew, and why. No value of an argument is noted."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tb_opgraph.capture.notes.sources import definition_of
from tb_opgraph.capture.tensorflow import private
from tb_opgraph.capture.tensorflow.profiler import TfProfile
from tb_opgraph.capture.tensorflow.recorded import TfStep
from tb_opgraph.model.capture import RetraceNote


def find_retraces(
    steps: Sequence[TfStep], timing: TfProfile, *, sources: bool
) -> list[RetraceNote]:
    # For each name: the tf.functions that each of the steps called.
    called: dict[str, list[list[Any]]] = {}
    for index, step in enumerate(steps):
        for function in (call.tf_function for call in step.calls if call.tf_function is not None):
            name = getattr(function, "__name__", "function")
            called.setdefault(name, [[] for _ in steps])[index].append(function)
    notes = (
        _note(name, called[name], sources) for name in sorted(timing.traced_functions(set(called)))
    )
    return [note for note in notes if note is not None]


def _note(name: str, by_step: Sequence[Sequence[Any]], sources: bool) -> RetraceNote | None:
    """None for a function's first trace, as in a capture without warm-up."""
    *earlier, last = filter(None, by_step)
    function = max(last, key=lambda each: len(private.traces_of(each)))
    source = definition_of(function.python_function) if sources else None
    traces = private.traces_of(function)
    argument, change = _difference(*traces[-2:]) if len(traces) > 1 else (None, None)
    # A function that makes variables is traced twice for its first call.
    if argument or len(traces) > 2:
        return RetraceNote(name, argument, change, source)
    is_new = bool(earlier) and all(function is not other for other in earlier[-1])
    return RetraceNote(name, None, "function", source) if is_new else None


def _difference(old: Any, new: Any) -> tuple[str | None, str | None]:
    """The first parameter in which two traces differ, and how."""
    old_types, old_values, new_values = old.function_type.parameters, _values(old), _values(new)
    for name, parameter in new.function_type.parameters.items():
        if name not in old_types:
            return name, "structure"
        if parameter.type_constraint != old_types[name].type_constraint:
            return name, _change(old_values.get(name), new_values.get(name))
    return None, None


def _values(trace: Any) -> dict[str, Any]:
    """Each tensor stands as its spec."""
    args, kwargs = trace.structured_input_signature
    return dict(zip(trace.function_type.parameters, args, strict=False)) | dict(kwargs)


def _change(old: Any, new: Any) -> str:
    old_parts, new_parts = tf.nest.flatten(old), tf.nest.flatten(new)
    if len(old_parts) != len(new_parts):
        return "structure"
    for before, after in zip(old_parts, new_parts, strict=True):
        if isinstance(before, tf.TypeSpec) and isinstance(after, tf.TypeSpec) and before != after:
            is_cast = getattr(before, "dtype", None) != getattr(after, "dtype", None)
            return "dtype" if is_cast else "shape"
    return "value"
