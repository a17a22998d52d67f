"""The user's line behind an op. A program holds the whole Python stack of each instruction."""

import re
from functools import lru_cache

from tb_opgraph.model.capture import Source
from tb_opgraph.model.program import StackFrame
from tb_opgraph.readers.xla.names import function_key, program_key

# By the path alone: the program may have run on another machine.
_LIBRARY = re.compile(
    r"/(site|dist)-packages/|/lib/python3[\d.]*/|^<frozen "
    r"|/(jax/_src|keras/src|optax/_src|flax/(linen|nnx|core)|third_party/py|tb_opgraph/capture)/"
)
_OPTIMIZER = re.compile(r"/optax/(?!losses/|_src/(loss|utils)\b)|/keras/src/optimizers/")


def source_of(frame: StackFrame | None, program: str) -> Source | None:
    """Only a line inside the compiled function counts: `fit` and the loop compute no op."""
    if frame is None:
        return None
    stack, key = list(frame.outwards()), program_key(program)
    inside = [
        depth
        for depth, each in enumerate(stack)
        if function_key((each.function or "").rpartition(".")[2]) == key
    ]
    for each in stack[: inside[-1] + 1 if inside else 1]:
        if not _matches(_LIBRARY, each.file):
            return Source(each.file, each.line, each.function and each.function.rpartition(".")[2])
    return None


def is_in_optimizer(frame: StackFrame | None) -> bool:
    """Whether optax or an optimizer of Keras made the op."""
    return frame is not None and _matches(_OPTIMIZER, frame.file)


@lru_cache(maxsize=1024)
def _matches(pattern: re.Pattern[str], file: str) -> bool:
    return pattern.search(file.replace("\\", "/")) is not None
