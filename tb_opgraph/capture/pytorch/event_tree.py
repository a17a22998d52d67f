"""Reads each op of a step, with the tensors that it took, from the profiler's tree of events."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from tb_opgraph.capture.pytorch import private
from tb_opgraph.capture.pytorch.recorded import Execution, TensorUse, View
from tb_opgraph.readers.pytorch.calls import Arguments
from tb_opgraph.readers.pytorch.op_types import is_in_place, kind_of

# Every other op that gives a view calls one of these. The first have its sizes as an argument.
_SIZED_VIEWS = frozenset(
    ("aten::as_strided", "aten::view", "aten::_unsafe_view", "aten::_reshape_alias")
)
_SAME_VIEWS = frozenset(("aten::detach", "aten::alias", "aten::_conj", "aten::_neg_view"))
_OTHER_VIEWS = frozenset(("aten::view_as_real", "aten::view_as_complex"))
_NO_ARGUMENTS = Arguments((), ())


def read_executions(results: Any) -> list[Execution]:
    """In the order in which they began."""
    reader = _TreeReader(results)
    pending: list[tuple[Any, Execution | None]]
    pending = [(event, None) for event in reversed(results.experimental_event_tree())]
    executions = []
    while pending:
        event, parent = pending.pop()
        if (execution := reader.read(event, parent)) is not None:
            executions.append(execution)
            pending += [(child, execution) for child in reversed(event.children)]
    return executions


class _TreeReader:
    def __init__(self, results: Any) -> None:
        # The tree lacks lists of numbers, and the thread of a backward node's forward op.
        self._flat = {event.correlation_id(): event for event in results.events()}
        self._tensors: dict[tuple[Any, ...], TensorUse] = {}

    def read(self, event: Any, parent: Execution | None) -> Execution | None:
        fields = event.extra_fields
        if type(fields) is not private.OpFields:
            is_new = type(fields) is private.AllocationFields and fields.alloc_size > 0
            if is_new and parent is not None:
                parent.allocated = (*parent.allocated, fields.allocation_id)
            return None
        name, flat, sequence = event.name, self._flat[event.correlation_id], fields.sequence_number
        given = [self._tensors_in(each) for each in fields.inputs]
        execution = Execution(
            name,
            flat.is_user_annotation(),
            event.start_tid,
            sequence,
            flat.fwd_thread_id(),
            _arguments(name, given, flat),
            [tensor for tensors in given for tensor in tensors],
            parent,
        )
        if execution.inputs:
            _note_result(execution, event.overload_name, given, flat)
        return execution

    def _tensors_in(self, argument: Any) -> Sequence[TensorUse]:
        if type(argument) is list:
            return [self._tensor(each) for each in argument]
        return (self._tensor(argument),) if type(argument) is private.TensorFields else ()

    def _tensor(self, seen: Any) -> TensorUse:
        number, shape = seen.impl_ptr, tuple(seen.sizes)
        # All that have no memory share one id: empty, sparse and meta tensors, and wrappers.
        storage = seen.allocation_id if seen.storage_data_ptr else -number
        if (tensor := self._tensors.get((number, storage, shape))) is None:
            dtype = seen.dtype
            size = math.prod(shape) * dtype.itemsize * (seen.layout is torch.strided)
            facts = _dtype_name(dtype), shape, str(seen.device), tuple(seen.strides)
            tensor = self._tensors[number, storage, shape] = TensorUse(
                number, storage, size, *facts
            )
        return tensor


@functools.cache
def _dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _arguments(name: str, given: Sequence[Sequence[TensorUse]], flat: Any) -> Arguments:
    """Only an op with FLOPs needs them."""
    if kind_of(name) != "matmul":
        return _NO_ARGUMENTS
    shapes = [list(tensors[0].shape) if len(tensors) == 1 else [] for tensors in given]
    return Arguments(shapes, flat.dtypes(), flat.concrete_inputs() if "convolution" in name else ())


def _note_result(
    op: Execution, overload: str, given: Sequence[Sequence[TensorUse]], flat: Any
) -> None:
    if is_in_place(op.name):
        op.written = [tensor for index in _written(op.name, overload) for tensor in given[index]]
    elif overload.endswith(("out", "grad_input")):
        op.written = given[-1]
    elif op.name in _SIZED_VIEWS:
        op.view = View(*(each for each in flat.concrete_inputs()[1:3] if isinstance(each, list)))
    elif op.name in _SAME_VIEWS:
        op.view = View(op.inputs[0].shape, op.inputs[0].strides)
    elif op.name in _OTHER_VIEWS:
        op.view = View()


@functools.cache
def _written(name: str, overload: str) -> list[int]:
    """The places of the arguments that an op writes. A fused optimizer has several."""
    schema = private.schema_of(name, overload)
    marks = (each.alias_info for each in schema.arguments)
    return [index for index, mark in enumerate(marks) if mark is not None and mark.is_write]
