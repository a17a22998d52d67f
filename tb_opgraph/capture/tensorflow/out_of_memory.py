"""Learns that a step ran out of memory, and which op asked for it."""

import contextlib
import math
import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tb_opgraph.capture.notes.out_of_memory import requested_bytes
from tb_opgraph.capture.tensorflow import private
from tb_opgraph.model.capture import TOP_LEVEL, OutOfMemoryNote

_TENSOR = re.compile(r"tensor (?:with|of) shape ?\[([\d, ]*)\](?: and type (\w+))?(?: on (/\S+))?")
_NODE = re.compile(r"\{\{node (\S+?)\}\}")
_EAGER_OP = re.compile(r"\[Op:(\w+)\]")
_IS_ABOUT_MEMORY = re.compile(r"\bOOM\b|memory|alloc", re.IGNORECASE)
# The message has C++'s names.
_DTYPES = {"float": "float32", "double": "float64", "half": "float16"}

_listeners: list[Callable[[str], None]] = []
_original_init = tf.errors.ResourceExhaustedError.__init__


def on_out_of_memory(listener: Callable[[str], None]) -> Callable[[], None]:
    """Tells it each such error's message as the error is made, until the result is called.

    The body of a `for` loop shows its exception to no iterator, so there is no catching it.
    """
    _listeners.append(listener)
    tf.errors.ResourceExhaustedError.__init__ = _announcing_init

    def remove() -> None:
        _listeners.remove(listener)
        if not _listeners:
            tf.errors.ResourceExhaustedError.__init__ = _original_init

    return remove


def _announcing_init(error: Any, *args: Any, **kwargs: Any) -> None:
    _original_init(error, *args, **kwargs)
    for listener in list(_listeners):
        with contextlib.suppress(Exception):  # The user's error must go on unchanged.
            if _IS_ABOUT_MEMORY.search(error.message):
                listener(error.message)


def out_of_memory_note(message: str, graph_def: Any) -> OutOfMemoryNote:
    function, node = _asking_node(message, graph_def)
    shape = dtype = device = None
    requested = requested_bytes(message)
    if tensor := _TENSOR.search(message):
        shape, device = tuple(map(int, re.findall(r"\d+", tensor[1]))), tensor[3]
        with contextlib.suppress(TypeError):
            known = tf.as_dtype(_DTYPES.get(tensor[2], tensor[2]))
            dtype, requested = known.name, math.prod(shape) * known.size
    name, op_type = (None, None) if node is None else (node.name, node.op)
    return OutOfMemoryNote(name, function, op_type, device, shape, dtype, requested)


def _asking_node(message: str, graph_def: Any) -> tuple[str, Any]:
    """In a function it is named, with the calls around it in front. An eager op is the last."""
    last, eager = graph_def.node[-1], _EAGER_OP.search(message)
    if eager and private.op_definition(eager[1]) is not None:
        return TOP_LEVEL, last if last.op == eager[1] else None
    named = _NODE.search(message)
    path = f"/{named[1]}" if named else ""
    bodies = {f.signature.name: f.node_def for f in graph_def.library.function}
    found = [
        (function, node)
        for function, nodes in ({TOP_LEVEL: graph_def.node} | bodies).items()
        for node in nodes
        if path.endswith(f"/{node.name}")
    ]
    return max(found, key=lambda pair: len(pair[1].name), default=(TOP_LEVEL, None))
