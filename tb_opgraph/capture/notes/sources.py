"""Which line of a stack is the user's."""

import functools
import inspect
import os
import re
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from tb_opgraph.model.capture import Source

_PACKAGES = re.compile(r"/(site|dist)-packages/")
_FRAMEWORK = re.compile(
    r"/(tensorflow/(python|_api|core|dtensor)|(tf_)?keras/src)/"
    r"|/__autograph_generated_file|^<(frozen |embedded)"
    r"|-packages/(torch|jax|jaxlib|flax|optax|absl)/"
    # These only pass a call on: Keras casts through optree, and tf.summary lives in tensorboard.
    r"|-packages/(optree|tree|wrapt|numpy|tensorboard|tqdm|rich)/"
)
# Whoever calls one of these starts a training or a trace, and computes no op of it.
_DRIVER_FILES = re.compile(r"keras/src/.*(trainer|training)\.py$|/capture/drivers/log_graph\.py$")
_DRIVERS = re.compile(r"fit|evaluate|predict|(train|test|predict)_(step|on_batch)|log_graph")
_STANDARD_LIBRARY = sysconfig.get_paths()["stdlib"] + os.sep
_OUR_PACKAGE = str(Path(__file__).parents[2]) + os.sep


@functools.cache
def is_users(file: str) -> bool:
    path = file.replace("\\", "/")
    is_standard = file.startswith(_STANDARD_LIBRARY) and not _PACKAGES.search(path)
    return not (is_standard or file.startswith(_OUR_PACKAGE) or _FRAMEWORK.search(path))


@functools.cache
def is_own(file: str) -> bool:
    """It is the user's, and not of a library that is installed."""
    return is_users(file) and not _PACKAGES.search(file.replace("\\", "/"))


@functools.cache
def may_decide(file: str) -> bool:
    """False if `users_line` passes over every line of this file."""
    return is_users(file) or _DRIVER_FILES.search(file.replace("\\", "/")) is not None


def users_line(lines: Iterable[tuple[str, int, str]]) -> Source | None:
    """Of these (file, line, function), from an op outwards: the user's line that computes it."""
    for file, line, function in lines:
        if is_users(file):
            return Source(file, line, function)
        if may_decide(file) and _DRIVERS.fullmatch(function):
            break
    return None


def definition_of(function: Any) -> Source | None:
    """Where a function, a method or a generator begins, if it is the user's."""
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(function, "gi_code", None) or getattr(inspect.unwrap(function), "__code__", None)
    return code and users_line([(code.co_filename, code.co_firstlineno, code.co_name)])


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
