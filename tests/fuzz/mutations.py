"""Changes a value deep in a log and keeps the rest well-formed, so that the analyses meet it."""

import contextlib
import gzip
import json

from google.protobuf.internal.encoder import _VarintBytes

from tb_opgraph.readers.wire import UnusualEncodingError, field_at
from tests.support.event_files import payloads, record

NUMBERS = [0, 1, 2, 3, 7, 1000, 2**31 - 1, 2**31, 2**53, 2**63 - 1, 2**63, 2**64 - 1]
VALUES = [None, True, "", "/", "a:b", [], {}, [[]], [None], -1, 0.5, 1e300, 10**30, *NUMBERS]
FIXED_SIZES = {1: 8, 5: 4}


def mutated_file(name, data, random):
    if "tfevents" in name:
        events = list(payloads(data))
        place = random.randrange(1, len(events))
        events[place] = mutated(events[place], random)
        return b"".join(map(record, events))
    return mutated(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data, random)


def mutated(data, random):
    """Of JSON, a proto, or text."""
    if data.lstrip().startswith(b"{"):
        with contextlib.suppress(ValueError):
            return json.dumps(_in_json(json.loads(data), random)).encode()
    with contextlib.suppress(UnusualEncodingError):
        if fields := list(_fields(memoryview(data))):
            return _in_proto(fields, random)
    cut = random.randint(0, len(data))
    return random.choice([b"", data[:cut], data[cut:], data * 2, data[:cut] + b"(/:#" + data[cut:]])


def _in_json(value, random):
    if not value or not isinstance(value, dict | list) or random.random() < 0.03:
        if isinstance(value, int | float) and random.random() < 0.5:
            return value + random.choice([-1e6, -1, 1, 1000])
        return random.choice(VALUES)
    keys = list(value) if isinstance(value, dict) else range(len(value))
    sizes = [len(value[key]) + 1 if isinstance(value[key], dict | list) else 1 for key in keys]
    key, other = random.choices(keys, [size**0.5 for size in sizes], k=2)
    match random.randrange(12):
        case 0:
            del value[key]
        case 1:
            value[key] = json.loads(json.dumps(value[other]))
        case _:
            value[key] = _in_json(value[key], random)
    return value


def _fields(data):
    position = 0
    while position < len(data):
        if size := FIXED_SIZES.get(data[position] & 7):
            tag, start, end = data[position], position + 1, position + 1 + size
        else:
            tag, start, end = field_at(data, position)
        if end > len(data) or tag < 8:
            raise UnusualEncodingError
        yield tag, bytes(data[start:end])
        position = end


def _in_proto(fields, random):
    (place,) = random.choices(range(len(fields)), [len(value) ** 0.5 + 1 for _, value in fields])
    (tag, value), action = fields[place], random.randrange(20)
    if action < 3:
        twin = random.choice([each for each in fields if each[0] == tag])
        fields[place : place + 1] = [[], [twin], [fields[place]] * 2][action]
    elif tag & 7 == 2:
        fields[place] = tag, mutated(value, random)
    elif tag & 7 == 0:
        fields[place] = tag, _VarintBytes(random.choice([*NUMBERS, random.randrange(200)]))
    else:
        fields[place] = tag, random.randbytes(len(value))
    return b"".join(
        _VarintBytes(tag) + (_VarintBytes(len(value)) if tag & 7 == 2 else b"") + value
        for tag, value in fields
    )
