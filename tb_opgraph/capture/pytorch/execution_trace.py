"""Reads the file in which PyTorch's ExecutionTraceObserver lists each op with its tensors."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import msgspec

from tb_opgraph.readers.pytorch.calls import Arguments, dtype_of

# It is no JSON if a span's name holds a quote, so each node is cut out by itself.
_NODE = re.compile(
    rb'"id": (\d+), "name": "(.*?)", "ctrl_deps": \d+,\s*"inputs": (.*?),\n\s*"outputs": (.*?),\n'
    rb'\s*"attrs": ([^\n]*)',
    re.DOTALL,
)
_ATTRIBUTE = re.compile(rb'"(seq_id|scope|tid|fw_tid)", "type": "\w+", "value": (-?\d+)')
_TENSOR = re.compile(r"Tensor\((.*)\)")
_LIST = re.compile(r"(?:GenericList|Tuple)\[(.*)\]")
_USER_SCOPE = 7


class TensorUse(NamedTuple):
    # A tensor's number goes to another once it is freed. A storage's is its own.
    number: int
    storage: int
    offset: int
    size_bytes: int
    dtype: str | None
    shape: tuple[int, ...]
    device: str


@dataclass(slots=True, eq=False)
class Execution:
    """One run of an op or a span."""

    number: int
    name: str
    is_annotation: bool
    thread: int
    # Autograd's number, or -1; and for a backward node the thread of its forward op, else 0.
    sequence: int
    forward_thread: int
    arguments: Arguments
    inputs: Sequence[TensorUse]
    outputs: Sequence[TensorUse]
    holder: "Execution | None" = None


class _Storage(NamedTuple):
    number: int
    # The number of the execution in which it appeared.
    since: int
    dtypes: set[str | None]


def read_executions(text: bytes) -> list[Execution]:
    """In the order in which they began."""
    found = []
    for number, name, inputs, outputs, attributes in _NODE.findall(text):
        facts = {key: int(value) for key, value in _ATTRIBUTE.findall(attributes)}
        values, shapes, types = _columns(inputs)
        cpp_types = [match[1] if (match := _TENSOR.fullmatch(each)) else "" for each in types]
        found.append(
            Execution(
                int(number),
                name.decode(errors="replace"),
                facts[b"scope"] == _USER_SCOPE,
                facts[b"tid"],
                facts[b"seq_id"],
                facts[b"fw_tid"],
                Arguments(shapes, cpp_types, values if b"convolution" in name else ()),
                list(_tensors(values, shapes, types)),
                list(_tensors(*_columns(outputs))),
            )
        )
    if not found:
        raise ValueError("the execution trace has a format that is not known")
    _find_holders(found)
    begun = sorted(found, key=lambda each: each.number)
    _tell_storages_apart(begun, found)
    return begun


def _find_holders(ended: Sequence[Execution]) -> None:
    """By what began earlier and ended later. The observer's own links go wrong once an op raises,
    which is how a checkpoint stops recomputing. It does not list such an op.
    """
    waiting: defaultdict[int, list[Execution]] = defaultdict(list)
    for each in ended:
        own = waiting[each.thread]
        while own and own[-1].number > each.number:
            own.pop().holder = each
        own.append(each)


def _tell_storages_apart(begun: Sequence[Execution], ended: Sequence[Execution]) -> None:
    """The observer numbers a storage by its address, which the next one can have too."""
    storages: dict[int, _Storage] = {}
    numbers, waiting = count(), deque(begun)

    def renumbered(
        tensors: Sequence[TensorUse], now: Execution, maker: Execution | None
    ) -> list[TensorUse]:
        """A storage is new if `maker` neither took it nor got it from an op inside. Without a
        maker it is new if it never had this type, as with a tensor that wraps a Python number.
        """
        taken, found = {tensor.storage for tensor in maker.inputs} if maker else set(), []
        for tensor in tensors:
            known = storages.get(tensor.storage)
            if known is None or (
                known.number not in taken and known.since < maker.number
                if maker
                else tensor.dtype not in known.dtypes
            ):
                known = storages[tensor.storage] = _Storage(next(numbers), now.number, set())
            known.dtypes.add(tensor.dtype)
            found.append(tensor._replace(storage=known.number))
        return found

    for each in ended:
        while waiting and waiting[0].number <= each.number:
            entered = waiting.popleft()
            # A kernel can make its result unseen, and hand it to an op inside.
            holder = entered.holder
            maker = holder if holder and holder.name.startswith("aten::") else None
            entered.inputs = renumbered(entered.inputs, entered, maker)
        each.outputs = renumbered(each.outputs, each, each)


def _columns(text: bytes) -> tuple[list[Any], list[Any], list[str]]:
    try:
        columns = msgspec.json.decode(text)
    except msgspec.DecodeError:  # A string among the arguments was not escaped.
        return [], [], []
    return columns["values"], columns["shapes"], columns["types"]


def _tensors(values: list[Any], shapes: list[Any], types: list[str]) -> Iterator[TensorUse]:
    for value, shape, kind in zip(values, shapes, types, strict=False):
        if "Tensor(" not in kind:
            continue
        if items := _LIST.fullmatch(kind):
            yield from _tensors(value, shape, items[1].split(","))
        elif (tensor := _TENSOR.fullmatch(kind)) and len(value) == 6 and "nullptr" not in kind:
            number, storage, offset, elements, element_bytes, device = value
            # A sparse tensor has no storage.
            yield TensorUse(
                number, storage or -number, offset, elements * element_bytes,
                dtype_of(tensor[1]), tuple(shape), device_name(device),
            )  # fmt: skip


def device_name(device: str) -> str:
    """As a trace's reader names it."""
    kind, _, index = device.partition(":")
    return "/device:CPU:0" if kind in ("cpu", "") else f"/device:GPU:{index or 0}"
