"""The user's functions in a tf.data pipeline. A profile names only their stages."""

from typing import Any

from tb_opgraph.capture.notes.sources import definition_of
from tb_opgraph.capture.tensorflow import private
from tb_opgraph.model.capture import InputFunctionNote

_PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
# As a profile calls them, where that is not the name of their class.
_STAGES = {"ParallelMap": "ParallelMapV2", "ParallelInterleave": "ParallelInterleaveV4"}


def find_input_functions(data: object, *, sources: bool) -> list[InputFunctionNote]:
    notes = []
    for kind, function, trace in private.dataset_functions(data):
        stage = kind.lstrip("_").removesuffix("Dataset")
        source = definition_of(function)
        runs_python = trace is None or _runs_python(trace)
        # tf.data makes stages of its own.
        if source is not None or runs_python:
            note = InputFunctionNote(
                _STAGES.get(stage, stage), source if sources else None, runs_python
            )
            notes.append(note)
    return notes


def _runs_python(trace: Any) -> bool:
    functions = private.traced_functions([private.runtime_function(trace)])
    return any(op.type in _PYTHON_OPS for function in functions for op in function.operations)
