"""Files that a released version wrote must open, whole, for ever. Never rewrite them.

Each folder holds a capture of three steps and its export. `version_1` is a Keras `fit` that 193ad86
stored. The others are named after their release and their framework; `two_ranks` is PyTorch's DDP.
"""

import json
from pathlib import Path

import pytest

import tb_opgraph

HERE = Path(__file__).parent
STORED = sorted(str(file.parent.relative_to(HERE)) for file in HERE.rglob("export.json"))
pytestmark = pytest.mark.parametrize("name", STORED)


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


def test_a_stored_export_opens_whole(name):
    export = HERE / name / "export.json"
    assert_holds(exported(export), json.loads(export.read_text()))


def corrected_times_of_193ad86(stored, now):
    # Corrected: `timing` of a fusion is on its matmul, no longer on the op that it is named after.
    roots = {op["name"]: op["fused_into"] or op["name"] for op in now["ops"]}
    times = {roots[op["name"]]: op["timing"] for op in stored["ops"] if op["timing"]}
    # Corrected: the self time of a tf.data stage no longer holds its wait for other threads.
    for op in stored["ops"]:
        if op["type"] == "Dataset":
            times[op["name"]] = {field: op["timing"][field] for field in ("count", "total_us")}
    return [times.get(op["name"]) for op in now["ops"]]


def test_a_stored_capture_gives_what_it_gave(name):
    stored = json.loads((HERE / name / "export.json").read_text())
    now = exported(HERE / name / "logdir")
    if name == "e38b808/two_ranks":
        # Changed: an op of all ranks is one row. Each rank alone has what its own rows had.
        second = tb_opgraph.to_dict(tb_opgraph.load(HERE / name / "logdir", rank=1))
        twins = [op for op in stored["ops"] if op["name"].endswith("@rank1")]
        timed = {op["name"]: op["timing"] for op in second["ops"] if op["timing"]}
        assert_holds(timed, {op["name"].removesuffix("@rank1"): op["timing"] for op in twins})
        assert (now["version"], len(now["ranks"]), len(timed)) == (2, 2, len(twins))
        now = tb_opgraph.to_dict(tb_opgraph.load(HERE / name / "logdir", rank=0))
        stored["ops"] = [op for op in stored["ops"] if op not in twins]
    times = [op["timing"] for op in stored["ops"]]
    if name == "version_1":
        times = corrected_times_of_193ad86(stored, now)
    kept = ("name", "type", "phase", "layer", "inputs", "outputs", "flops", "source")
    assert_holds([op["timing"] for op in now["ops"]], times)
    assert_holds(now["ops"], [{field: op[field] for field in kept} for op in stored["ops"]])
    assert_holds(now["variables"], stored["variables"])
    assert now["profiled_steps"] == 3
    # The stock layers of a Keras `fit` have had no line of the user's since e38b808.
    assert any(op["source"] for op in now["ops"]) == (name != "e38b808/tensorflow")
