"""What Kineto notes on a kernel: how it was launched, and which collective it runs."""

from math import prod
from typing import Any, NamedTuple

from tb_opgraph.model.collectives import CollectiveCall, collective_type
from tb_opgraph.model.memory import element_bytes
from tb_opgraph.model.trace import KernelAttributes
from tb_opgraph.readers.pytorch.calls import Arguments, dtype_of

# As c10 names a scalar type, where that says nothing of its bits.
_BYTES = {"byte": 1, "char": 1, "short": 2, "int": 4, "long": 8}


class KernelDetails(NamedTuple):
    """The JSON values of these arguments, each None if it is not there."""

    grid: Any = None
    block: Any = None
    registers: Any = None
    shared_memory: Any = None
    collective: Any = None
    group: Any = None
    group_size: Any = None
    elements_in: Any = None
    elements_out: Any = None
    dtype: Any = None

    def attributes(self) -> KernelAttributes | None:
        grid, block = _sizes(self.grid), _sizes(self.block)
        if grid is None or block is None:
            return None
        return KernelAttributes(grid, block, _count(self.registers), _count(self.shared_memory))

    def collective_call(self, op: str, kernel: str, arguments: Arguments | None) -> CollectiveCall:
        """Older traces, and gloo's, have only the tensors of the op."""
        dtype = str(self.dtype).lower()
        element = _BYTES.get(dtype) or element_bytes(dtype)
        elements = max(_count(self.elements_in) or 0, _count(self.elements_out) or 0)
        return CollectiveCall(
            collective_type(str(self.collective or ""), op, kernel),
            str(self.group or ""),
            _count(self.group_size),
            elements * element if element else _tensor_bytes(arguments),
        )


def _count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 1 << 48 else None


def _sizes(value: Any) -> tuple[int, ...] | None:
    is_list = isinstance(value, list) and None not in map(_count, value)
    return tuple(value) if is_list else None


def _tensor_bytes(arguments: Arguments | None) -> int | None:
    total = 0
    for shape, cpp_type in zip(*arguments[:2], strict=False) if arguments else ():
        if (sizes := _sizes(shape)) is not None:
            total += prod(sizes) * (element_bytes(dtype_of(cpp_type)) or 0)
    return _count(total) or None
