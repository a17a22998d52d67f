"""The user's functions in a tf.data pipeline. A profile names only their stages."""

import re
from typing import Any

from tb_opgraph.capture.notes.sources import definition_of
from tb_opgraph.capture.tensorflow import private
from tb_opgraph.model.capture import InputFunctionNote

_PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_RANDOM_OP = re.compile(r"Random|TruncatedNormal|Multinomial|SampleDistorted|^Rng")
# As a profile calls them, where that is not the name of their class.
_STAGES = {"ParallelMap": "ParallelMapV2", "ParallelInterleave": "ParallelInterleaveV4"}


def find_input_functions(data: object, *, sources: bool) -> list[InputFunctionNote]:
    notes = []
    for stage, function, trace in private.dataset_functions(data):
        source, types = definition_of(function), _op_types(trace) if trace else set()
        runs_python = trace is None or not types.isdisjoint(_PYTHON_OPS)
        is_random = any(map(_RANDOM_OP.search, types)) or (None if runs_python else False)
        # tf.data makes stages of its own.
        if source is not None or runs_python or is_random:
            shown = _STAGES.get(stage, stage), source if sources else None
            notes.append(InputFunctionNote(*shown, runs_python, is_random))
    return notes


def _op_types(trace: Any) -> set[str]:
    functions = private.traced_functions([private.runtime_function(trace)])
    return {op.type for function in functions for op in function.operations}
