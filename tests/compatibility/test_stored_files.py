"""Files that a released version wrote must open, whole, for ever. Never rewrite them.

Each folder holds a Keras `fit` captured with `Callback(steps=3)`, and its export.
"""

import json
from pathlib import Path

import pytest

import tb_opgraph

VERSIONS = sorted(Path(__file__).parent.glob("version_*"))
pytestmark = pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)


def exported(path):
    return tb_opgraph.to_dict(tb_opgraph.load(path))


def assert_holds(new, old, where="export"):
    """Later versions may add fields."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value, f"{where}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for index, value in enumerate(old):
            assert_holds(new[index], value, f"{where}[{index}]")
    else:
        assert new == pytest.approx(old, abs=2e-3), where


def test_a_stored_export_opens_whole(folder):
    assert_holds(exported(folder / "export.json"), json.loads((folder / "export.json").read_text()))


def test_a_stored_capture_gives_what_it_gave(folder):
    stored, now = json.loads((folder / "export.json").read_text()), exported(folder / "logdir")
    kept = ("name", "type", "phase", "layer", "inputs", "outputs", "flops", "source")
    # Corrected: `timing` of a fusion is on its matmul, no longer on the op that it is named after.
    holders = {op["name"]: op["fused_into"] or op["name"] for op in now["ops"]}
    times = {holders[op["name"]]: op["timing"] for op in stored["ops"] if op["timing"]}
    # Corrected: the self time of a tf.data stage no longer holds its wait for other threads.
    for op in stored["ops"]:
        if op["type"] == "Dataset":
            times[op["name"]] = {field: op["timing"][field] for field in ("count", "total_us")}
    assert_holds([op["timing"] for op in now["ops"]], [times.get(op["name"]) for op in now["ops"]])
    assert_holds(now["ops"], [{field: op[field] for field in kept} for op in stored["ops"]])
    assert_holds(now["variables"], stored["variables"])
    assert now["profiled_steps"] == 3
    assert any(op["source"] for op in now["ops"])
