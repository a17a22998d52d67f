"""An export's JSON, with its ops parsed a few MiB at a time: there can be a million of them.

That needs the layout that we write, with a record on each line. Any other is parsed whole.
"""

import io
import re
from collections.abc import Iterator
from typing import Any

from tb_opgraph.model.limits import EXPANDED_SIZE, JSON_VALUES, OP_COUNT, TRACE_SIZE
from tb_opgraph.readers.json.text import json_pieces, parse_json

_RECORD = b'\n{"'
# The layers are sums of the ops, and are not read back.
_LONG_LIST = re.compile(rb'\n"(ops|layers)":\[\r?(?=\n\{"|\Z)')
# The limit is on a graph, to which a snapshot adds the ops of the runtime and the profile.
_OPS_PER_GRAPH_OP = 2


def parse_export(path: str, data: bytes) -> tuple[Any, Iterator[Any]]:
    """The file's value, and the ops that are left out of it. Limits are checked first."""
    rest, op_count, containers = io.BytesIO(), 0, 0
    for place, text in _parts(path, data):
        if place is None:
            EXPANDED_SIZE.check(rest.tell() + len(text), path)
            rest.write(text)
        elif place == b"ops":
            OP_COUNT.check((op_count := op_count + text.count(_RECORD)) // _OPS_PER_GRAPH_OP, path)
            JSON_VALUES.check(containers := containers + text.count(b"{") + text.count(b"["), path)
    batches = (text for place, text in _parts(path, data) if place == b"ops") if op_count else ()
    ops = (op for text in batches for op in parse_json(path, b"[%s]" % text.rstrip(b",\r")))
    return parse_json(path, rest.getvalue()), ops


def _parts(path: str, data: bytes) -> Iterator[tuple[bytes | None, bytes]]:
    """All of the text, each part with the name of the long list that it is in."""
    place = None
    for text in _whole_records(path, data):
        while text:
            if place is None:
                start = _LONG_LIST.search(text)
                end, next_place = (start.end(), start[1]) if start else (len(text), None)
            else:
                end = text.find(b"\n]")
                end, next_place = (end, None) if end >= 0 else (len(text), place)
            yield place, text[:end]
            text, place = text[end:], next_place


def _whole_records(path: str, data: bytes) -> Iterator[bytes]:
    pending, size = io.BytesIO(), 0
    for piece in json_pieces(path, io.BytesIO(data)):
        TRACE_SIZE.check(size := size + len(piece), path)
        if (cut := piece.rfind(_RECORD)) >= 0:
            yield pending.getvalue() + piece[:cut]
            pending, piece = io.BytesIO(), piece[cut:]
        pending.write(piece)
        EXPANDED_SIZE.check(pending.tell(), path)
    yield pending.getvalue()
