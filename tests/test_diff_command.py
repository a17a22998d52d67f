"""`tb-opgraph diff`, and the files that it writes."""

import csv
import io
from importlib.resources import files

import jsonschema
import orjson
import pytest

from tb_opgraph import compare
from tb_opgraph.cli import main
from tb_opgraph.export.json_export import json_chunks
from tests.support.compare_logs import compare_logs, versions, write_export  # noqa: F401

STEADY = [1000, 1010, 990, 1005, 995]


@pytest.fixture
def diff(capsys):
    def diff(*arguments):
        status = main(["diff", *map(str, arguments)])
        return status, *capsys.readouterr()

    return diff


@pytest.fixture
def logs(compare_logs):  # noqa: F811
    return compare_logs


@pytest.fixture
def base(versions):  # noqa: F811
    return versions["base"]


def test_the_text_says_what_changed(diff, logs):
    status, out, _ = diff(logs, logs, "--run-a", "base", "--run-b", "wide")
    assert status == 0
    assert "2 layers changed" in out and "Compared by op." in out
    assert "kernel 16×16 → 16×64" in out


@pytest.mark.parametrize("run", ["middle", "moved", "tanh", "eager_profile"])
def test_json_follows_its_schema(diff, logs, run):
    status, out, _ = diff(logs / "base", logs / run, "--json")
    written = orjson.loads(out)
    schema = orjson.loads(files("tb_opgraph.export").joinpath("diff.schema.json").read_bytes())
    jsonschema.validate(written, schema)
    assert status == 0 and set(written) == set(schema["properties"])
    rows = compare(logs / "base", logs / run).ops
    assert [(op["a"], op["b"], op["status"]) for op in written["ops"]] == [
        (row.a, row.b, row.status) for row in rows
    ]


def test_csv_holds_every_table(diff, logs):
    rows = list(csv.DictReader(io.StringIO(diff(logs / "base", logs / "middle", "--csv")[1])))
    comparison = compare(logs / "base", logs / "middle")
    assert sum(row["table"] == "ops" for row in rows) == len(comparison.ops)
    (added,) = (row for row in rows if row["table"] == "layers" and row["status"] == "added")
    assert (added["a"], added["a_us"]) == ("", "")
    assert float(added["delta_us"]) == float(added["b_us"]) > 0


@pytest.mark.parametrize(
    ("b", "allowed", "status"),
    [
        ({"slower": 1.3, "wall": 1.3}, "20", 1),
        ({"slower": 1.3, "wall": 1.3}, "40%", 0),
        ({"slower": 1.04, "wall": 1.04}, "2", 1),
        ({"slower": 1.3}, "20", 1),
        # Waiting for input takes no op time, and more threads take no wall time.
        ({"wall": 1.3}, "20", 1),
        ({"slower": 1.3, "wall": 0.7}, "20", 0),
        ({"slower": 0.5, "wall": 0.5}, "0", 0),
        ({}, "0", 0),
        ({"steps": [1000, 9000, 1010, 990, 1000]}, "20", 0),
        ({"steps": [2000]}, "20", 1),
    ],
)
def test_the_check_fails_for_a_real_slowdown_only(diff, base, tmp_path, b, allowed, status):
    baseline = write_export(base, tmp_path / "a.json", steps=STEADY)
    new = write_export(base, tmp_path / "b.json", **{"steps": STEADY, **b})
    found, out, error = diff(baseline, new, "--json", "--fail-if-slower", allowed)
    assert found == status
    assert orjson.loads(out)["format"] == "tb-opgraph-diff"
    assert ("% allowed" in error) == bool(status)


def test_unusable_input_gets_one_message(diff, logs, base, tmp_path):
    partial = tmp_path / "partial.json"
    partial.write_bytes(b"".join(json_chunks(base, [op for op in base.ops if op.layer])))
    for arguments, message in [
        ((logs / "base", logs / "tanh", "--fail-if-slower", 5), "B has no timing"),
        ((partial, logs / "base", "--fail-if-slower", 5), "A is an export of only some ops"),
        ((logs / "base", logs), "Choose one with --run-b"),
        ((tmp_path / "absent", logs / "base"), "absent"),
    ]:
        status, out, error = diff(*arguments)
        assert (status, out) == (2, "") and message in error
    assert "[filtered_export]" in diff(partial, logs / "base")[1]


@pytest.mark.parametrize("percent", ["nan", "-5", "much"])
def test_a_bad_percentage_is_refused(diff, percent):
    with pytest.raises(SystemExit, match="2"):
        diff("a", "b", f"--fail-if-slower={percent}")
