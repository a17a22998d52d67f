"""Parsing a proto whose bytes may be damaged."""

from typing import Any

from google.protobuf.message import DecodeError

from tb_opgraph.model.errors import LogError


def parse_proto(path: str, message_type: Any, data: bytes) -> Any:
    try:
        return message_type.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise LogError(
            f"{path}: its {message_type.DESCRIPTOR.name} cannot be decoded "
            "(it is damaged, or holds a name that is not UTF-8)"
        ) from None
