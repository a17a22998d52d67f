"""What `deviceProperties` says of each GPU. It has neither a clock nor a bandwidth."""

import re

import msgspec

from tb_opgraph.model.amounts import Count
from tb_opgraph.model.hardware import Hardware

_LIST = re.compile(rb'"deviceProperties"\s*:\s*(\[[^\]]*\])')
_AMD_WARP = 64


class _Properties(msgspec.Struct, rename="camel"):
    id: Count
    name: str = ""
    compute_major: Count = 0
    compute_minor: Count = 0
    num_sms: Count | None = None
    warp_size: Count = 0


def hardware_of(header: bytes, kind: str) -> dict[str, Hardware]:
    found = _LIST.search(header)
    try:
        devices = msgspec.json.decode(found[1] if found else b"[]", type=list[_Properties])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return {}
    return {
        f"{kind}:{each.id}": Hardware(
            each.name.strip() or None,
            "AMD" if each.warp_size == _AMD_WARP else None,
            (each.compute_major, each.compute_minor) if each.compute_major else None,
            each.num_sms or None,
        )
        for each in devices
    }
