"""JSON values, checked and converted by the annotations of the model's classes."""

import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache, partial
from types import UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

Value = TypeVar("Value")
# Takes a JSON value, and the path to it for an error.
_Reader = Callable[[Any, str], Any]


class FieldError(Exception):
    pass


def wrong(value: Any, where: str) -> FieldError:
    problem = "is missing" if value is None else f"cannot be {reprlib.repr(value)}"
    return FieldError(f"{where.removeprefix('.')} {problem}")


def _number(kind: type, value: Any, where: str) -> Any:
    """Other JSON writers turn 2.0 into 2, and 2 into 2.0. A product past 64 bits is a float."""
    if type(value) is float and kind is int and 1 << 63 <= value < math.inf:
        return int(value)
    # Every number of an export is a count, a size or a time. NaN fails both comparisons.
    if type(value) in (int, float) and 0 <= value < 1 << 64 and (kind is float or value % 1 == 0):
        return kind(value)
    raise wrong(value, where)


def checked(kind: type, value: Any, where: str) -> Any:
    if type(value) is not kind:
        raise wrong(value, where)
    return value


def _choice(options: tuple[Any, ...], value: Any, where: str) -> Any:
    if value not in options:
        raise wrong(value, where)
    return value


def _items(read: _Reader, value: Any, where: str) -> tuple[Any, ...]:
    return tuple(
        [read(item, f"{where}[{i}]") for i, item in enumerate(checked(list, value, where))]
    )


def _entries(read_key: _Reader, read: _Reader, value: Any, where: str) -> dict[Any, Any]:
    entries = checked(dict, value, where).items()
    return {read_key(key, where): read(item, f"{where}.{key}") for key, item in entries}


@cache
def _reader(annotation: Any) -> _Reader:
    """Checks a JSON value against an annotation of the model, and converts it."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        read = _reader(arguments[0])
        return lambda value, where: None if value is None else read(value, where)
    if origin is Literal:
        return partial(_choice, arguments)
    if origin in (Sequence, tuple, list):
        return partial(_items, _reader(arguments[0]))
    if origin in (Mapping, dict):
        return partial(_entries, _reader(arguments[0]), _reader(arguments[1]))
    if is_dataclass(annotation):
        return partial(read_record, cast(type, annotation))
    return partial(_number if annotation in (int, float) else checked, annotation)


@cache
def _fields(kind: type) -> list[tuple[str, _Reader, bool]]:
    """Each with whether it has a default. Without one, both kinds of default are MISSING."""
    hints = get_type_hints(kind)
    return [
        (each.name, _reader(hints[each.name]), each.default is not each.default_factory)
        for each in fields(kind)
    ]


def read_record(kind: type[Value], value: Any, where: str, /, **known: Any) -> Value:
    """A class of the model from an object with the same fields, but for those that are known."""
    found = checked(dict, value, where)
    for name, read, has_default in _fields(cast(type, kind)):
        if name not in known and ((item := found.get(name)) is not None or not has_default):
            known[name] = read(item, f"{where}.{name}")
    return kind(**known)


def read_field(record: dict[str, Any], name: str, annotation: Any, where: str = "") -> Any:
    return _reader(annotation)(record.get(name), f"{where}.{name}")
