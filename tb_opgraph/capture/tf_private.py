"""Every use of TensorFlow's and Keras' private parts, the names in their stack frames included.

They are looked up on use, never on import, so that a change in them costs a warning and no more.
"""

import enum
import functools
import importlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import tensorflow as tf

from tb_opgraph.model.phase import Phase


def _python(name: str) -> Any:
    return importlib.import_module(f"tensorflow.python.{name}")


def _context() -> Any:
    return _python("eager.context").context()


# Eager ops


def add_op_callback(callback: Callable[..., Any]) -> Callable[[], None]:
    """For the calling thread. Returns what removes it, which any thread may call."""
    module, callbacks = _python("framework.op_callbacks"), _context().op_callbacks
    module.add_op_callback(callback)

    def remove() -> None:
        if _context().op_callbacks is not callbacks:
            # Each thread has its own list, but only a removal takes all of them off the slow path.
            callbacks.remove(callback)
            if callbacks:
                return
            module.add_op_callback(callback)
        module.remove_op_callback(callback)

    return remove


def requested_device() -> str:
    return str(_context().device_name)


def tensor_id(tensor: Any) -> int | None:
    """Unlike `id`, never used twice. None for a Python value that an op took as it is."""
    return getattr(tensor, "_id", None)


@functools.cache
def op_definition(op_type: str) -> Any:
    """The OpDef; None for the name of a function."""
    return _python("framework.op_def_registry").get(op_type)


def attr_value(value: Any, definition: Any) -> Any:
    convert = _python("framework.op_def_library").value_to_attr_value
    return convert(value, definition.type, definition.name)


def variables_read_in_passing(frame: FrameType, op_type: str, input_count: int) -> list[Any]:
    """For each input of the op that `frame` runs, the variable that was passed for it, or None.

    TensorFlow's fast path reads such a variable without telling the op callbacks.
    """
    given: list[Any] = []
    if "gen_" in frame.f_code.co_filename:
        local = frame.f_locals
        for name, argument in zip(
            frame.f_code.co_varnames, op_definition(op_type).input_arg, strict=False
        ):
            is_list = argument.number_attr or argument.type_list_attr
            value = local.get(name)
            given += value if is_list and isinstance(value, list | tuple) else [value]
    if len(given) != input_count:
        return [None] * input_count
    return [value if isinstance(value, tf.Variable) else None for value in given]


# What the stack says about an eager op


class _Role(enum.Enum):
    GRADIENT = enum.auto()
    CUSTOM_GRADIENT = enum.auto()
    CUSTOM_FORWARD = enum.auto()
    RECOMPUTATION = enum.auto()
    RUNTIME_FUNCTION = enum.auto()
    CONCRETE_FUNCTION = enum.auto()


# Matched against "<file>:<function>".
_ROLES: dict[str, _Role | Phase] = {
    r"/eager/backprop\.py:_gradient_function": _Role.GRADIENT,
    r"/ops/custom_gradient\.py:actual_grad_fn": _Role.CUSTOM_GRADIENT,
    r"/ops/custom_gradient\.py:_eager_mode_decorator": _Role.CUSTOM_FORWARD,
    r"/ops/custom_gradient\.py:inner_recompute_grad": _Role.RECOMPUTATION,
    r"/atomic_function\.py:(call_flat|__call__)": _Role.RUNTIME_FUNCTION,
    r"/concrete_function\.py:_call_flat": _Role.CONCRETE_FUNCTION,
    r"/eager/imperative_grad\.py:imperative_grad": "backward",
    r"(keras|tensorflow)/.*optimizer\w*\.py:(apply|\w*apply_gradients\w*|_?distributed_\w+)": (
        "optimizer"
    ),
    r"keras/.*:(update_state|result|reset_state)": "other",
    r"keras/.*/metrics_utils\.py:decorated": "other",
}


@functools.cache
def _role(file: str, function: str) -> _Role | Phase | None:
    where = f"{file}:{function}".replace("\\", "/")
    return next((role for rule, role in _ROLES.items() if re.search(rule + "$", where)), None)


@dataclass(slots=True)
class StackFacts:
    phase: Phase | None = None
    # Inside a gradient function: the key of the op that it differentiates.
    differentiates: int | None = None
    # The key of the custom gradient that this op stands for.
    custom_gradient: int | None = None
    # It repeats a forward op for tf.recompute_grad.
    is_recomputed: bool = False
    # The function that is being called, and the object without which its graph is dismantled.
    function: Any = None
    function_owner: Any = None


def gradient_key(attrs: Any) -> int:
    """A gradient function is handed the very tuple of attributes that its forward op had."""
    return id(attrs)


def read_stack(frames: Sequence[FrameType]) -> StackFacts:
    """`frames` go from the op outwards."""
    facts = StackFacts()
    for frame in frames:
        code: CodeType = frame.f_code
        role = _role(code.co_filename, code.co_name)
        if isinstance(role, str):
            facts.phase = role
            break
        if role is _Role.GRADIENT:
            facts.differentiates = gradient_key(frame.f_locals["attr_tuple"])
        elif role is _Role.CUSTOM_GRADIENT:
            facts.differentiates = id(frame.f_locals["grad_fn"])
        elif role is _Role.CUSTOM_FORWARD and "grad_fn" in frame.f_locals:
            facts.custom_gradient = id(frame.f_locals["grad_fn"])
        elif role is _Role.RECOMPUTATION:
            facts.is_recomputed = True
        elif role is _Role.RUNTIME_FUNCTION and facts.function is None:
            facts.function = frame.f_locals["self"]
        elif role is _Role.CONCRETE_FUNCTION and facts.function_owner is None:
            facts.function_owner = frame.f_locals["self"]
    return facts


# Functions


@dataclass(frozen=True, slots=True)
class TracedFunction:
    # A FunctionDef of our own, which has the names that the profile uses.
    definition: Any
    # What the graph that it was traced into knows: shapes and tracebacks. Empty if that is gone.
    arguments: Sequence[Any]
    operations: Sequence[Any]


def runtime_function(concrete_function: Any) -> Any:
    return concrete_function._inference_function


def _with_callees(functions: Sequence[Any]) -> Iterator[Any]:
    """These runtime functions and all that they may call, once each."""
    pending, seen = list(functions), set()
    while pending:
        function = pending.pop()
        if function.name in seen:
            continue
        seen.add(function.name)
        pending += function.children
        yield function


def traced_functions(functions: Sequence[Any]) -> Iterator[TracedFunction]:
    for function in _with_callees(functions):
        # A function that was loaded from a file has no graph until one is made from its definition.
        graph = function._cached_graph or function.graph
        arguments = {tensor.op for tensor in graph.inputs}
        operations = [op for op in graph.get_operations() if op not in arguments]
        yield TracedFunction(function.definition, graph.inputs, operations)


def flat_arguments(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The specs and variables in a call of a concrete function, in the order of its inputs."""
    parameters = function.function_type.parameters
    # A SavedModel's signature has keywords only, and takes them by position too.
    named = dict(zip(parameters, args, strict=False)) | dict(kwargs)
    parts = tf.nest.flatten([named.get(name) for name in parameters])
    return [part for part in parts if isinstance(part, tf.TypeSpec | tf.Variable)]


def op_count(function: Any) -> int:
    """Of a runtime function and all that it may call. Builds no graph, as an op is running."""
    return sum(len(callee.cached_definition.node_def) for callee in _with_callees([function]))


def backward_function_name(definition: Any) -> str | None:
    name = "backward_function_name"
    return definition.attr[name].s.decode() if name in definition.attr else None


# Variables


def handle_id(variable: Any) -> int | None:
    """None for what only wraps or repeats a variable, such as the result of an assignment."""
    if type(variable).__name__ == "_UnreadVariable":
        return None
    return tensor_id(vars(variable).get("_handle"))


def replicas_of(variable: Any) -> Sequence[Any]:
    """The plain variables behind a Keras, mixed-precision or mirrored one."""
    fields = vars(variable)
    for name in ("_value", "_variable"):
        if isinstance(fields.get(name), tf.Variable):
            return replicas_of(fields[name])
    if isinstance(fields.get("_values"), list | tuple):
        return [plain for replica in fields["_values"] for plain in replicas_of(replica)]
    return [variable] if isinstance(variable, tf.Variable) else []


# Keras


def first_batch_size(frames: Sequence[FrameType]) -> int | None:
    """Keras 2's `fit` looks at a generator's first batch, and then traces without any size."""
    fit = next((frame for frame in frames if "data_handler" in frame.f_code.co_varnames), None)
    if fit is None or tf.distribute.get_strategy().num_replicas_in_sync > 1:
        return None
    adapter = getattr(fit.f_locals.get("data_handler"), "_adapter", None)
    return getattr(adapter, "_first_batch_size", None)


# Profiles


class _AnnouncedLock:
    def __init__(self, lock: Any, action: Callable[[], None]) -> None:
        self._lock, self._action = lock, action

    def __enter__(self) -> None:
        self._action()
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def before_profiler_use(action: Callable[[], None]) -> Callable[[], None]:
    """Calls `action` before each start or stop, until the returned function is called.

    Both take this lock first, under whichever of their many names they were imported.
    """
    module = _python("profiler.profiler_v2")
    lock = module._profiler_lock
    module._profiler_lock = _AnnouncedLock(lock, action)
    return lambda: setattr(module, "_profiler_lock", lock)


def parse_profile(data: bytes) -> Any:
    schema = importlib.import_module("tensorflow.tsl.profiler.protobuf.xplane_pb2")
    return schema.XSpace.FromString(data)


def parse_program(data: bytes) -> Any:
    schema = importlib.import_module("tensorflow.compiler.xla.service.hlo_pb2")
    return schema.HloProto.FromString(data)
