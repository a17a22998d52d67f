"""Telling files apart, trace JSON, and damage."""

import contextlib
import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tb_opgraph.model.errors import LogError, UnsupportedError
from tb_opgraph.readers.profile_files import is_profile, profile_files
from tb_opgraph.readers.profiles import preview_profile, read_profile
from tests.support.profiles import call, codes, event, hlo_module, measure, self_times, xspace


def test_a_trace_beside_its_xplane_is_not_opened():
    kept = ["a.xplane.pb", "b.trace.json.gz", "local.trace", "timeline.json"]
    others = [
        "a.trace.json.gz",
        "a.memory_profile.json.gz",
        "perfetto_trace.json.gz",
        "a.kernel_stats.pb",
    ]
    assert profile_files([*others, *kept]) == kept


@pytest.mark.parametrize(
    ("name", "head", "expected"),
    [
        ("h.xplane.pb", b"", True),
        ("t.json", b'{"traceEvents": [', True),
        ("t.json", '[{"name": "a", "ph": "X"'.encode("utf-16"), True),
        ("t.json.gz", gzip.compress(b'{"traceEvents": [' + bytes(range(256)) * 9)[:200], True),
        ("config.json", b'{"lr": 0.1}', False),
        ("history.json", b'[{"loss": 1}]', False),
        ("config.json.gz", b"\x1f\x8b junk", False),
        ("stack.trace", b"Traceback", False),
    ],
)
def test_is_profile(name, head, expected):
    assert is_profile(name, head) == expected


def trace_events():
    def named(kind, pid, name, tid=None):
        return {"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}}

    def ran(pid, tid, name, ts, dur, **args):
        return {"ph": "X", "pid": pid, "tid": tid, "name": name, "ts": ts, "dur": dur, "args": args}

    return [
        named("process_name", 1, "node /device:GPU:0"),
        named("thread_name", 1, "Stream #14(Compute)", 14),
        named("thread_name", 1, "TensorFlow Ops", 99),
        named("process_name", 701, "/host:CPU"),
        ran(701, 1, "train 3", 0, 50, step_num="3"),
        ran(701, 1, "MatMul", 1, 9, long_name="d/MatMul:MatMul"),
        ran(701, 1, "sgemm", 2, 1, correlation_id="5"),
        {"ph": "B", "pid": 701, "tid": 1, "name": "größe:Size", "ts": 20},
        {"ph": "E", "pid": 701, "tid": 1, "ts": 22.5},
        ran(1, 14, "sgemm", 12, 30, correlation_id="5", tf_op="d/MatMul:MatMul"),
        ran(1, 99, "MatMul", 12, 30, long_name="d/MatMul:MatMul"),
        {},
    ]


@pytest.mark.parametrize("document", [trace_events(), {"traceEvents": trace_events()}])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_trace_json_of_a_gpu_run(document, encoding):
    data = gzip.compress(json.dumps(document, ensure_ascii=False).encode(encoding))
    snapshot = measure(data, "h.trace.json.gz")
    assert self_times(snapshot) == {"d/MatMul": 30, "größe": 2.5}
    assert snapshot.ops_by_name["d/MatMul"].timing.launch_us == 9
    assert [step.name for step in snapshot.steps] == ["train 3"]
    assert preview_profile([("h.trace.json.gz", data)]).op_names == {"d/MatMul", "größe"}


@pytest.mark.parametrize(
    ("name", "data", "kind"),
    [
        ("local.trace", b"\n\x8e\x01", "local.trace"),
        ("t.json", b'[{"ph": "X", "name": "a:B", "pid": 1, "ts": 0, "dur": 1}]', "neither"),
    ],
)
@pytest.mark.parametrize("read", [read_profile, preview_profile])
def test_kinds_that_are_not_read_are_named(read, name, data, kind):
    with pytest.raises(UnsupportedError, match=kind):
        read([(name, data)])


@pytest.fixture(scope="module")
def sample():
    host = [
        event("train", 0, 50, step_num=1),
        call("__inference_f_1", 1, 40),
        event("aXb:Mul", 2, 5),
    ]
    host += [event("Iterator::Map", 8, 4), event("launch", 3, 1, correlation_id=1)]
    stream = [event("k", 9, 9, correlation_id=1, hlo_op="dot", hlo_module="m")]
    planes = {"/host:CPU": {"t": host}, "/device:GPU:0": {"Stream #1": stream}}
    return xspace(
        planes, {"m(1)": hlo_module(("dot", "dot", "d:MatMul"))}, timestamp_ns=1_700_000_000 * 10**9
    )


def test_times_since_the_epoch(sample):
    assert preview_profile([("h.xplane.pb", sample)]).wall_time == 1_700_000_000
    assert self_times(measure(sample)) == {"aXb": 5, "dataset/Iterator::Map": 4, "d": 9}


def test_a_name_that_is_not_utf_8(sample):
    assert self_times(measure(sample.replace(b"aXb", b"a\xffb")))["a\ufffdb"] == 5


@pytest.mark.parametrize("size", [0, 1, 40, -1])
@pytest.mark.parametrize("read", [read_profile, preview_profile])
def test_a_cut_profile_is_an_error(sample, read, size):
    with pytest.raises(LogError, match=r"^logs/h\.xplane\.pb: "):
        read([("logs/h.xplane.pb", sample[:size])])


def test_a_profile_without_ops():
    snapshot = measure(xspace({"/host:CPU": {"t": [event("sleep", 0, 5)]}}))
    assert (snapshot.ops, snapshot.profiled_steps, codes(snapshot)) == ([], 0, ["empty_profile"])


def check_is_consistent(snapshot):
    for op in snapshot.ops:
        assert 0 <= op.timing.self_us <= op.timing.total_us
        assert op.timing.step_self_us.sum() == pytest.approx(op.timing.self_us)
    assert all(step.wall_us >= 0 for step in snapshot.steps)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), min_size=1, max_size=3))
def test_flipped_bytes_never_end_in_a_traceback(sample, flips):
    data = bytearray(sample)
    for position, byte in flips:
        data[position % len(data)] = byte
    with contextlib.suppress(LogError):
        preview_profile([("h.xplane.pb", bytes(data))])
        check_is_consistent(measure(bytes(data)))


@settings(max_examples=200)
@given(
    st.integers(0, 10),
    st.sampled_from(["ph", "pid", "tid", "name", "ts", "dur", "args", "cat"]),
    st.sampled_from(
        [None, [], {}, {"step_num": [1], "id": "x"}, "X", "E", -5, 1e300, 10**30, True]
    ),
)
def test_odd_json_values_never_end_in_a_traceback(index, key, value):
    events = trace_events()
    events[index][key] = value
    with contextlib.suppress(LogError):
        check_is_consistent(measure(json.dumps(events).encode(), "t.json"))
