import gzip
import json
import random
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_opgraph.model.errors import LimitError, LogError
from tb_opgraph.readers.chrome import slices as trace_slices
from tb_opgraph.readers.chrome.slices import read_slices
from tb_opgraph.readers.chrome.trace import read_chrome_trace
from tb_opgraph.readers.json import text as json_text

HOST = {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "/host:CPU"}}
EVENTS = st.fixed_dictionaries(
    {
        "ph": st.sampled_from("XXBEi"),
        "pid": st.just(1),
        "tid": st.sampled_from([1, "1", 2]),
        "name": st.sampled_from(["a:Mul", '},{"ph":', "größe"]),
        "ts": st.integers(0, 50),
        "dur": st.integers(0, 9),
        "args": st.fixed_dictionaries({}, optional={"id": st.integers(0, 3).map(str)}),
    }
)


def slices_by_a_loop(events):
    found, begun = {}, {}
    for event in events:
        thread, whole = str(event["tid"]), event
        if event["ph"] == "B":
            begun.setdefault(thread, []).append(event)
        elif event["ph"] == "X" or (event["ph"] == "E" and begun.get(thread)):
            if event["ph"] == "E":
                whole = begun[thread].pop()
                whole = whole | {"dur": max(event["ts"] - whole["ts"], 0)}
            link = int(whole["args"].get("id", -1))
            found.setdefault(thread, []).append((whole["name"], whole["ts"], whole["dur"], link))
    return list(found.items())


@given(st.lists(EVENTS, max_size=30), st.integers(8, 500), st.sampled_from([None, 1]))
def test_pieces_of_any_size_give_the_slices_that_a_plain_loop_finds(events, size, indent):
    data = json.dumps({"traceEvents": [*events, HOST]}, indent=indent, ensure_ascii=False).encode()
    with mock.patch.object(json_text, "_CHUNK", size):
        slices = read_slices("t.json", data)
    links = dict(zip(slices.links["id"].rows, slices.links["id"].values, strict=True))

    def described(row):
        name = slices.kinds[slices.kind[row]][0]
        return name, slices.start_us[row], slices.duration_us[row], links.get(row, -1)

    found = [(thread.name, list(map(described, thread.rows))) for thread in slices.threads]
    assert found == slices_by_a_loop(events) and not slices.damaged_events


@pytest.mark.parametrize("time", ["soon", 1e300, [1]])
def test_an_event_without_a_usable_time_is_damage(time):
    sound = {"ph": "X", "pid": 1, "name": "a:Mul", "ts": 0}
    data = json.dumps([HOST, sound | {"ts": time}, sound]).encode()
    with pytest.raises(LogError, match=r"t\.json: the trace is damaged"):
        read_chrome_trace("t.json", data, "host")


def test_too_many_events_are_refused(monkeypatch):
    monkeypatch.setenv("TB_OPGRAPH_MAX_TRACE_EVENTS", "5")
    with pytest.raises(LimitError, match="TB_OPGRAPH_MAX_TRACE_EVENTS"):
        read_slices("t.json", json.dumps([HOST] * 6).encode())


@pytest.mark.parametrize("saved", [bytes, gzip.compress])
def test_a_trace_that_looks_too_long_is_counted_before_it_is_read(monkeypatch, saved):
    """Its start is dense with events, and its end holds few."""
    small = [{"ph": "X", "ts": number} for number in range(5000)]
    large = [{"ph": "X", "ts": 0, "cat": random.Random(n).randbytes(9999).hex()} for n in range(50)]
    data = saved(json.dumps(small + large).encode())
    monkeypatch.setattr(json_text, "_CHUNK", 10_000)
    monkeypatch.setenv("TB_OPGRAPH_MAX_TRACE_EVENTS", "5050")
    assert len(read_slices("t.json", data).kind) == 5050
    monkeypatch.setenv("TB_OPGRAPH_MAX_TRACE_EVENTS", "5000")
    with mock.patch.object(trace_slices._Table, "add") as add, pytest.raises(LimitError):
        read_slices("t.json", data)
    assert sum(len(call.args[0]) for call in add.call_args_list) < 4000
