"""Declares partial schemas, and parses protos that may be damaged or hold text in any encoding."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tb_opgraph.model.errors import LogError
from tb_opgraph.readers.wire import UnusualEncodingError, field_at

_Field = descriptor_pb2.FieldDescriptorProto


def parse_proto(path: str, message_type: Any, data: bytes | memoryview) -> Any:
    """Text that is not UTF-8, for which protobuf refuses a whole message, is escaped."""
    try:
        return message_type.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        pass
    try:
        raw = with_text_as_bytes(message_type).FromString(data)
        _escape_text(raw, message_type.DESCRIPTOR)
        return message_type.FromString(raw.SerializeToString())
    except (DecodeError, UnicodeDecodeError):
        raise LogError(f"{path}: its {message_type.DESCRIPTOR.name} is damaged") from None


class Fields:
    """The fields of a message of few and large parts, by number, as views that copy nothing."""

    def __init__(self, path: str, name: str, data: bytes | memoryview) -> None:
        self._path, self._views = path, defaultdict[int, list[memoryview]](list)
        view, end = memoryview(data), 0
        try:
            while end < len(view):
                tag, start, end = field_at(view, end)
                self._views[tag >> 3].append(view[start:end])
        except UnusualEncodingError:
            raise LogError(f"{path}: its {name} is damaged") from None

    def all(self, number: int) -> list[memoryview]:
        return self._views[number]

    def one(self, number: int) -> memoryview:
        return next(reversed(self.all(number)), memoryview(b""))

    def text(self, number: int) -> str:
        return str(self.one(number), "utf-8", "backslashreplace")

    def message(self, number: int, name: str) -> "Fields":
        return Fields(self._path, name, self.one(number))


def declare_messages(messages: Mapping[str, str]) -> dict[str, Any]:
    """Message classes from fields such as "int64 id 1, bytes* names 2".

    A type with "*" is repeated; those with "|" form the message's oneof. The classes live in a
    private pool, because the default one clashes with TensorFlow's own.
    """
    file = descriptor_pb2.FileDescriptorProto(name="partial.proto", syntax="proto3")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        if "|" in fields:
            message.oneof_decl.add(name="choice")
        for declaration in fields.split(","):
            kind, name, number = declaration.split()
            field = message.field.add(name=name, number=int(number))
            field.label = _Field.LABEL_REPEATED if "*" in kind else _Field.LABEL_OPTIONAL
            if "|" in kind:
                field.oneof_index = 0
            kind = kind.rstrip("*|")
            if kind in messages:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return {name: _message_class(pool, name) for name in messages}


def _message_class(pool: Any, name: str) -> Any:
    descriptor = pool.FindMessageTypeByName(name)
    if hasattr(message_factory, "GetMessageClass"):
        return message_factory.GetMessageClass(descriptor)
    factory: Any = message_factory.MessageFactory(pool)  # before protobuf 4.22
    return factory.GetPrototype(descriptor)


@functools.cache
def with_text_as_bytes(message_type: Any) -> Any:
    """A twin of the type that reads the same encoding, and checks no text."""
    pool, added = descriptor_pool.DescriptorPool(), set()

    def add(file: Any) -> None:
        added.add(file.name)
        for dependency in file.dependencies:
            if dependency.name not in added:
                add(dependency)
        declaration = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
        _declare_text_as_bytes(declaration.message_type)
        pool.AddSerializedFile(declaration.SerializeToString())

    add(message_type.DESCRIPTOR.file)
    return _message_class(pool, message_type.DESCRIPTOR.full_name)


def _declare_text_as_bytes(messages: Any) -> None:
    for message in messages:
        # Bytes cannot be the key of a map, so a map becomes a list of its entries.
        message.ClearField("options")
        for field in message.field:
            if field.type == _Field.TYPE_STRING:
                field.type = _Field.TYPE_BYTES
        _declare_text_as_bytes(message.nested_type)


def _escape_text(raw: Any, original: Any) -> None:
    for field, value in raw.ListFields():
        declared = original.fields_by_number[field.number]
        if declared.type == _Field.TYPE_MESSAGE:
            for inner in [value] if hasattr(value, "ListFields") else value:
                _escape_text(inner, declared.message_type)
        elif declared.type == _Field.TYPE_STRING and isinstance(value, bytes):
            setattr(raw, field.name, _escaped(value))
        elif declared.type == _Field.TYPE_STRING:
            value[:] = [_escaped(item) for item in value]


def _escaped(text: bytes) -> bytes:
    return text.decode("utf-8", "backslashreplace").encode()
