"""The JSON that commands print and routes send."""

import re
from operator import methodcaller

import msgspec

# NumPy's arrays and numbers are all that msgspec does not know.
_ENCODER = msgspec.json.Encoder(enc_hook=methodcaller("tolist"))
# JSON escapes only the first range of control characters. A terminal also acts on this second one.
_C1_CONTROL = re.compile(rb"\xc2([\x80-\x9f])")


def to_json(value: object) -> bytes:
    data = _ENCODER.encode(value)
    return data if data.isascii() else _C1_CONTROL.sub(lambda c: b"\\u%04x" % ord(c[1]), data)
