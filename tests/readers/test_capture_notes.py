import contextlib
import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_opgraph.model.capture import CaptureNotes, NodeNote, Source, VariableNote
from tb_opgraph.model.errors import LogError, UnsupportedError
from tb_opgraph.readers.summaries.capture_notes import read_capture_notes

# Logs like this exist: it must open forever, so never edit it.
VERSION_1 = {
    "version": 1,
    "profile": "2026_01_31_12_00_00",
    "eager": True,
    "function": "__inference_step_12",
    "variables": [
        {
            "name": "dense/kernel",
            "node": "kernel",
            "trainable": True,
            "dtype": "float32",
            "shape": [None, 4],
            "is_replica": False,
        }
    ],
    "sources": [{"file": "train.py", "line": 7, "function": "step"}],
    "nodes": {
        "": {
            "grad": {
                "source": 0,
                "phase": "backward",
                "layer": "dense",
                "forward_op": "dense/MatMul",
                "device": "/device:CPU:1",
            }
        }
    },
}


def read(notes):
    return read_capture_notes("run/events", json.dumps(notes).encode())


def test_version_1():
    note = NodeNote(
        Source("train.py", 7, "step"), "backward", "dense", "dense/MatMul", "/device:CPU:1"
    )
    assert read(VERSION_1) == CaptureNotes(
        nodes={"": {"grad": note}},
        variables=[VariableNote("dense/kernel", "kernel", True, "float32", (None, 4))],
        profile="2026_01_31_12_00_00",
        eager=True,
        function="__inference_step_12",
    )


def test_only_the_version_is_required():
    assert read({"version": 1}) == CaptureNotes()


def test_null_is_the_same_as_missing():
    notes = {"version": 1, "eager": None, "layers": None, "sources": None, "details": None}
    assert read(notes) == CaptureNotes()


def test_unknown_keys_and_phases_are_ignored():
    notes = read({"version": 1, "new": 1, "nodes": {"": {"a": {"phase": "new", "more": []}}}})
    assert notes.nodes == {"": {"a": NodeNote()}}


def test_a_newer_version_asks_for_an_upgrade():
    with pytest.raises(UnsupportedError, match=r"run/events: .*version 2.*Upgrade tb-opgraph"):
        read({"version": 2, "nodes": "of another form"})


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "damaged"),
        (b"\xff", "damaged"),
        (b"[" * 100_000, "damaged"),
        (b"[]", "Expected `object`"),
        (b"{}", "missing required field `version`"),
        (b'{"version": true}', "got `bool` .*version"),
        (b'{"version": 0}', ">= 1 .*version"),
        (b'{"version": 1, "nodes": {"": {"a": {"source": -1}}}}', r"\.source"),
        (
            b'{"version": 1, "variables": [{"name": "v", "shape": [-1]}]}',
            r">= 0 .*variables\[0\]\.shape",
        ),
    ],
    ids=range(9),
)
def test_damage_names_the_file_and_the_cause(data, cause):
    with pytest.raises(LogError, match=f"run/events: .*{cause}"):
        read_capture_notes("run/events", data)


@given(st.data(), st.sampled_from([None, True, -1, 1.5, 10**30, "x", [], [[]], {}, {"a": 1}]))
def test_any_wrong_value_is_read_or_refused(data, wrong):
    notes = place = copy.deepcopy(VERSION_1)
    while True:
        key = data.draw(st.sampled_from(list(place if isinstance(place, dict) else [0])))
        if not isinstance(place[key], dict | list) or data.draw(st.booleans()):
            break
        place = place[key]
    place[key] = wrong
    with contextlib.suppress(LogError):
        assert isinstance(read(notes), CaptureNotes)
