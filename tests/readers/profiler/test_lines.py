"""The NumPy decoder gives what the protobuf library gives, or hands over to it."""

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from tb_opgraph.readers.wire import UnusualEncodingError
from tb_opgraph.readers.xplane import lines
from tb_opgraph.readers.xplane.schema import XLine

NUMBERS = st.integers(0, 300) | st.integers(-(2**63), 2**63 - 1) | st.just(0x10_08_22)
# Bytes that look like the start of an event.
TEXTS = st.lists(st.sampled_from([b"\x22\x04\x08\x01\x10\x01", b"\x22", b"\xff", b"a" * 70]))
VALUES = st.one_of(
    *(
        st.fixed_dictionaries({name: NUMBERS})
        for name in ("int64_value", "uint64_value", "ref_value")
    ),
    *(st.fixed_dictionaries({name: TEXTS.map(b"".join)}) for name in ("str_value", "bytes_value")),
    st.just({"double_value": 0.5}),
    st.just({}),
)
STATS = st.builds(lambda key, value: {"metadata_id": key, **value}, st.integers(0, 4), VALUES)
FIELDS = {"duration_ps": NUMBERS, "stats": st.lists(STATS, max_size=3)}
USUAL_EVENTS = st.fixed_dictionaries(
    {"metadata_id": st.integers(1, 2**21 - 1), "offset_ps": NUMBERS}, optional=FIELDS
)
ANY_EVENTS = USUAL_EVENTS | st.fixed_dictionaries(
    {}, optional={"metadata_id": NUMBERS, "num_occurrences": NUMBERS, **FIELDS}
)


def decoded(decode):
    """As plain rows: id, offset, duration and the stats of each event."""
    selection = lines.Wanted(lambda ids: ids % 3, [0, 1, 2, 3])
    events = []
    for batch in list(decode(selection)):
        texts = batch.texts
        columns = (batch.metadata_id, batch.offset_ps, batch.duration_ps)
        rows = [(*row, []) for row in np.stack(columns).T.tolist()]
        for row, key, form, value in batch.stats.T.tolist():
            rows[row][3].append((key, form, texts[value] if form == lines.Form.TEXT else value))
        events += rows
    return events


def quickly(data):
    return decoded(lambda selection: lines.decode_quickly(memoryview(data), selection))


def by_protobuf(data):
    return decoded(
        lambda selection: [lines.decode_with_protobuf(XLine.FromString(data), selection)]
    )


def serialize(events):
    return XLine(name=b"t", timestamp_ns=5, events=events, display_name=b"t").SerializeToString()


@given(st.lists(USUAL_EVENTS, max_size=12))
def test_usual_lines_take_the_fast_path(events):
    for event in events:
        for stat in event.get("stats", ()):
            for name in stat.keys() & {"str_value", "bytes_value"}:
                stat[name] = stat[name][:12]
    data = serialize(events)
    assert quickly(data) == by_protobuf(data)


@settings(max_examples=200)
@given(
    st.lists(ANY_EVENTS, max_size=6),
    st.lists(st.tuples(st.integers(0), st.integers(0, 255)), max_size=2),
)
def test_unusual_or_damaged_lines_never_give_other_numbers(events, flips):
    data = bytearray(serialize(events))
    for position, byte in flips:
        data[position % len(data)] = byte
    try:
        expected, found = by_protobuf(bytes(data)), quickly(bytes(data))
    except (UnusualEncodingError, DecodeError):
        return
    assert found == expected


def test_events_across_windows(monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 100)
    stats = [{"metadata_id": 1, "str_value": b"abc"}]
    data = serialize(
        [
            {"metadata_id": n, "offset_ps": n**5, "duration_ps": n % 4, "stats": stats[: n % 2]}
            for n in range(1, 400)
        ]
    )
    assert len(quickly(data)) == 266
    assert quickly(data) == by_protobuf(data)


def test_an_event_larger_than_a_window_is_left_to_protobuf():
    stats = [{"metadata_id": 1, "str_value": b"x" * lines.CHUNK_BYTES}]
    with pytest.raises(UnusualEncodingError):
        quickly(serialize([{"metadata_id": 2, "offset_ps": 1, "stats": stats}]))
