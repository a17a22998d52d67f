"""Runs heavy Python in another process.

A thread would not do: each op of a step gives up Python's lock, and would wait 5 ms to get it back.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


def call_apart(is_heavy: bool, function: Callable[..., Result], *arguments: Any) -> Result:
    """The function's module must import no framework."""
    if not is_heavy:
        return function(*arguments)
    # Not multiprocessing, which would run the user's script again.
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!r}; import {__name__}"
         f"; {__name__}.serve()"],
        input=pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL),
        capture_output=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C is for the training, which then waits for this result.
    )  # fmt: skip
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        raise RuntimeError(lines[-1] if lines else f"its process ended with {done.returncode}")
    result: Result = pickle.loads(done.stdout[done.stdout.index(_RESULT) + len(_RESULT) :])
    return result


# Start-up scripts may print before it.
_RESULT = b"\0tb-opgraph result\0"


def serve() -> None:
    gc.disable()
    function, arguments = pickle.load(sys.stdin.buffer)
    sys.stdout.buffer.write(_RESULT + pickle.dumps(function(*arguments), pickle.HIGHEST_PROTOCOL))
