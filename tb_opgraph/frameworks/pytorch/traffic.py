"""The bytes that an op reads and writes. A trace has only its inputs, which imply its result."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from math import prod

from tb_opgraph.frameworks.pytorch import families
from tb_opgraph.model.memory import element_bytes
from tb_opgraph.model.snapshot import Op
from tb_opgraph.readers.pytorch.calls import Arguments, Call, dtype_of
from tb_opgraph.readers.pytorch.op_types import is_in_place

# The bytes of an element, and the shape.
Tensor = tuple[int, Sequence[int]]
# Beyond this a size is damage.
MAX_BYTES = 1 << 56


def tensors_in(arguments: Arguments) -> list[Tensor | None]:
    """For each argument. None for one that is no single tensor."""
    pairs = zip(map(element_bytes, map(dtype_of, arguments.types)), arguments.shapes, strict=False)
    return [(size, shape) if size and _is_shape(shape) else None for size, shape in pairs]


def _is_shape(shape: object) -> bool:
    return isinstance(shape, list) and all(type(size) is int and size >= 0 for size in shape)


def bytes_of(tensors: Sequence[Tensor | None]) -> int:
    return sum(size * prod(shape) for size, shape in filter(None, tensors))


def add_bytes(calls: Sequence[Call], ops: Mapping[int, Op]) -> None:
    """Of the ops without FLOPs. Each byte counts on one op: the outermost that has a rule."""
    # Autocast calls the same op again, on what is really computed.
    repeated = {c.parent for c in calls if c.parent >= 0 and calls[c.parent].name == c.name}
    is_counted = [False] * (len(calls) + 1)
    known: dict[tuple[str, int], int | None] = {}
    for index, call in enumerate(calls):
        op = ops.get(index)
        is_counted[index] = is_counted[call.parent] or bool(op and op.flops)
        if op is None or is_counted[index] or index in repeated or call.arguments is None:
            continue
        if (key := (call.name, id(call.arguments))) not in known:
            moved = _bytes_moved(call.name, tensors_in(call.arguments))
            known[key] = moved if moved and moved < MAX_BYTES else None
        op.bytes_moved = known[key]
        is_counted[index] = op.bytes_moved is not None


def _bytes_moved(op_type: str, arguments: Sequence[Tensor | None]) -> int | None:
    name, tensors = families.base_name(op_type), list(filter(None, arguments))
    read = bytes_of(tensors)
    # A compiled kernel is given its results too. A reduction's result is small.
    if op_type.startswith("triton_") or name in families.REDUCING | families.FILLING | {"copy"}:
        return read
    if name in families.NORMALIZING or (name in families.ELEMENTWISE and is_in_place(op_type)):
        return read + bytes_of(tensors[:1])
    if name not in families.ELEMENTWISE or not tensors:
        return None
    sizes = zip_longest(*(shape[::-1] for _, shape in tensors), fillvalue=1)
    # A number that is wrapped in a tensor does not widen the result.
    widest = max((bool(shape), size) for size, shape in tensors)[1]
    return read + prod(map(max, sizes)) * (1 if name in families.COMPARING else widest)
