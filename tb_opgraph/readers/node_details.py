"""Attributes and outputs of a NodeDef, decoded when asked for."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from tensorboard.compat.proto import types_pb2

from tb_opgraph.model.capture import EAGER_ATTR
from tb_opgraph.model.graph import Output

MAX_LISTED_ELEMENTS = 16
MAX_LISTED_ITEMS = 256
MAX_TEXT_LENGTH = 256
# No real op has more outputs; a larger count is damage.
MAX_OUTPUTS = 1 << 16

_DTYPE_SPELLINGS = {"float": "float32", "double": "float64", "half": "float16"}
_VALUE_FIELDS = {
    "float32": "float_val", "float64": "double_val", "int64": "int64_val", "bool": "bool_val",
    "int32": "int_val", "int16": "int_val", "int8": "int_val", "uint8": "int_val",
}  # fmt: skip
# Private attributes that say something a user cares about.
_SHOWN_PRIVATE = frozenset(
    {"_gradient_op_type", "_user_specified_name", "_XlaMustCompile", EAGER_ATTR}
)


@functools.cache
def dtype_name(number: int) -> str | None:
    if number == 0 or number not in types_pb2.DataType.values():
        return None
    name: str = types_pb2.DataType.Name(number).lower().removeprefix("dt_").removesuffix("_ref")
    return _DTYPE_SPELLINGS.get(name, name)


def _shape(shape: Any) -> list[int | None] | None:
    if shape.unknown_rank:
        return None
    return [dim.size if dim.size >= 0 else None for dim in shape.dim]


def _number(value: float) -> float | str:
    """JSON has no NaN or infinity; float32 values are shown with the digits they have."""
    if not math.isfinite(value):
        return str(value)
    short = float(f"{value:.7g}")
    with np.errstate(over="ignore"):
        return short if np.float32(short) == value else value


def _text(raw: bytes) -> str:
    text = raw[:MAX_TEXT_LENGTH].decode("utf-8", "backslashreplace")
    return text if len(raw) <= MAX_TEXT_LENGTH else f"{text}… ({len(raw):,} bytes)"


def _elements(tensor: Any, dtype: str | None, count: int) -> list[Any] | None:
    if dtype == "string":
        return [_text(item) for item in tensor.string_val[:count]]
    if dtype not in _VALUE_FIELDS:
        return None
    if content := tensor.tensor_content:
        if len(content) != count * np.dtype(dtype).itemsize:
            return None
        values = np.frombuffer(content, dtype).tolist()
    else:
        # TensorFlow drops the repeats at the end, and writes no value at all for zeros.
        values = getattr(tensor, _VALUE_FIELDS[dtype])[:count] or [np.zeros((), dtype).item()]
        values = (values + values[-1:] * count)[:count]
    return [_number(item) if isinstance(item, float) else item for item in values]


def _tensor(tensor: Any) -> dict[str, Any]:
    dtype, shape = dtype_name(tensor.dtype), _shape(tensor.tensor_shape)
    described: dict[str, Any] = {"dtype": dtype, "shape": shape}
    if (
        shape is not None
        and (count := math.prod(size or 0 for size in shape)) <= MAX_LISTED_ELEMENTS
    ):
        described["values"] = _elements(tensor, dtype, count)
    return described


_CONVERTERS: dict[str, Any] = {
    "s": _text, "i": int, "f": _number, "b": bool, "type": dtype_name, "shape": _shape,
    "tensor": _tensor, "func": lambda function: function.name, "placeholder": str,
}  # fmt: skip


def _value(attr: Any) -> Any:
    kind = attr.WhichOneof("value")
    if kind != "list":
        return None if kind is None else _CONVERTERS[kind](getattr(attr, kind))
    return [
        _CONVERTERS[field.name](item) for field, items in attr.list.ListFields() for item in items
    ]


def _shortened(value: Any) -> Any:
    if isinstance(value, list) and len(value) > MAX_LISTED_ITEMS:
        return [*value[:MAX_LISTED_ITEMS], f"… ({len(value):,} items)"]
    return value


@dataclass(frozen=True, slots=True)
class _OutputRule:
    name: str
    dtype: str
    count_attr: str | None = None


@functools.cache
def _output_table() -> dict[str, str]:
    table: dict[str, str] = msgspec.json.decode(
        Path(__file__).with_name("op_outputs.json").read_bytes()
    )
    return table


@functools.lru_cache(maxsize=4096)
def _output_rules(op_type: str) -> tuple[_OutputRule, ...] | None:
    rules = _output_table().get(op_type)
    return None if rules is None else tuple(_OutputRule(*r.split(":")) for r in rules.split())


class ProtoDetails:
    __slots__ = ("_extra", "_node")

    def __init__(self, node: Any, extra: Any = None) -> None:
        self._node = node
        # A function's argument keeps its attributes apart from its declaration.
        self._extra = extra

    def attr(self, name: str) -> Any:
        attrs = self._node.attr
        if name in attrs:
            return _value(attrs[name])
        if self._extra is not None and name in self._extra:
            return _value(self._extra[name])
        return None

    @property
    def attrs(self) -> Mapping[str, Any]:
        return {
            name: _shortened(_value(attr))
            for name, attr in sorted(self._node.attr.items())
            if not name.startswith("_") or name in _SHOWN_PRIVATE
        }

    @property
    def outputs(self) -> Sequence[Output] | None:
        rules, shapes = _output_rules(self._node.op), self._shapes()
        if rules is None and shapes is None:
            return None
        dtypes = [dtype for rule in rules or () for dtype in self._dtypes(rule)]
        shapes = shapes or []
        return [
            Output(
                dtypes[index] if index < len(dtypes) else None,
                shapes[index] if index < len(shapes) else None,
            )
            for index in range(max(len(dtypes), len(shapes)))
        ]

    @property
    def fingerprint(self) -> bytes | None:
        """Equal for nodes of equal type and attributes, and far cheaper than decoding them."""
        if self._extra is not None:
            return None
        bare = type(self._node)()
        bare.CopyFrom(self._node)
        for field in ("name", "input", "experimental_debug_info"):
            bare.ClearField(field)
        data: bytes = bare.SerializeToString(deterministic=True)
        return data

    def first_index_of(self, output_name: str) -> int:
        """Where a named output starts among all outputs; 0 for an op type that is not known."""
        rules = _output_rules(self._node.op) or ()
        for position, rule in enumerate(rules):
            if rule.name == output_name:
                return sum(len(self._dtypes(earlier)) for earlier in rules[:position])
        return 0

    def _dtypes(self, rule: _OutputRule) -> list[str | None]:
        if rule.dtype[0] == "*":
            listed = self.attr(rule.dtype[1:])
            return [d if isinstance(d, str) else None for d in _as_list(listed)]
        dtype = self.attr(rule.dtype[1:]) if rule.dtype[0] == "@" else rule.dtype
        count = self.attr(rule.count_attr) if rule.count_attr else 1
        if not isinstance(count, int) or count > MAX_OUTPUTS:
            count = 0
        return [dtype if isinstance(dtype, str) else None] * count

    def _shapes(self) -> list[tuple[int | None, ...] | None] | None:
        attrs, op_type = self._node.attr, self._node.op
        if "_output_shapes" in attrs:
            protos = attrs["_output_shapes"].list.shape
        elif self._extra is not None and "_output_shapes" in self._extra:
            protos = self._extra["_output_shapes"].list.shape
        elif op_type == "Const" and "value" in attrs:
            protos = [attrs["value"].tensor.tensor_shape]
        elif op_type in ("Placeholder", "VariableV2") and "shape" in attrs:
            protos = [attrs["shape"].shape]
        else:
            return None
        return [None if (shape := _shape(proto)) is None else tuple(shape) for proto in protos]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
