import csv
import io
import json
import subprocess
import sys
from importlib import resources

import jsonschema
import pytest

import tb_opgraph
from tb_opgraph.cli import main

HOSTILE = '=1+1 \x1b[31m[bold],"é"'


@pytest.fixture(scope="module")
def logdir(tf, tmp_path_factory):
    from tests.support import steps, truth

    logdir = tmp_path_factory.mktemp("logs")
    truth.log_step(steps.cut_and_frozen, logdir / "train")
    with tf.summary.create_file_writer(str(logdir / "validation")).as_default():
        tf.summary.scalar("loss", 1.0, step=0)
    return logdir


@pytest.fixture
def run(capfd):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return (status, *capfd.readouterr())

    return run


@pytest.fixture
def exported(run, logdir, tmp_path):
    path = tmp_path / "export.json"
    assert run("export", logdir, "-o", path)[:2] == (0, "")
    return path


def test_an_export_fits_the_schema_and_agrees_with_the_python_api(exported, logdir):
    export = json.loads(exported.read_text(), parse_constant=pytest.fail)
    schema = resources.files("tb_opgraph.export").joinpath("snapshot.schema.json").read_text()
    jsonschema.validate(export, json.loads(schema))
    assert set(export["ops"][0]) == set(json.loads(schema)["$defs"]["op"]["properties"])
    snapshot = tb_opgraph.load(logdir)
    assert tb_opgraph.to_dict(snapshot) == export
    assert (export["run"], export["profiled_steps"]) == ("train", 3)
    for record, op in zip(export["ops"], snapshot.ops, strict=True):
        assert (record["name"], record["phase"], record["layer"]) == (op.name, op.phase, op.layer)
        assert (record["timing"] or {}).get("self_us") == (
            op.timing and pytest.approx(op.timing.self_us)
        )
    matmul = next(op for op in export["ops"] if op["name"] == "head/MatMul")
    assert matmul["outputs"] == [{"dtype": "float32", "shape": None}]
    assert matmul["attrs"]["transpose_a"] is False
    assert matmul["inputs"][0] == "add:0"


def test_an_export_is_the_same_in_another_process_and_when_read_back(run, exported, logdir):
    check = (
        "import sys, tb_opgraph.cli as c; c.main(sys.argv[1:]); "
        "assert 'tensorflow' not in sys.modules"
    )
    again = subprocess.check_output([sys.executable, "-c", check, "export", logdir / "train"])
    assert again.replace(b'"run":"."', b'"run":"train"') == exported.read_bytes()
    assert run("export", exported)[1] == exported.read_text()
    assert run("summary", exported)[1] == run("summary", logdir)[1]


def test_csv_has_a_row_for_each_op_and_leaves_the_unknown_empty(run, logdir):
    rows = list(csv.DictReader(io.StringIO(run("export", logdir, "--format", "csv")[1])))
    ops = tb_opgraph.load(logdir).ops
    assert [row["name"] for row in rows] == [op.name for op in ops]
    assert [row["self_us"] == "" for row in rows] == [op.timing is None for op in ops]


def test_names_stay_text_in_csv_and_in_the_terminal(run, exported):
    export = json.loads(exported.read_text())
    op = max(export["ops"], key=lambda op: (op["timing"] or {}).get("self_us", 0))
    op["name"] = HOSTILE
    exported.write_text(json.dumps(export))
    rows = csv.DictReader(io.StringIO(run("export", exported, "--format", "csv")[1]))
    assert f"'{HOSTILE}" in [row["name"] for row in rows]
    summary = run("summary", exported)[1]
    assert "\x1b" not in summary
    assert HOSTILE.replace("\x1b", "\\x1b") in summary


def test_list_folds_set_up_graphs_away_and_every_entry_opens(run, logdir):
    (step,) = json.loads(run("list", logdir, "--json")[1])
    assert (step["run"], step["has_backward"], step["has_timing"]) == ("train", True, True)
    everything = json.loads(run("list", logdir, "--json", "--all")[1])
    assert len(everything) > 1
    assert f"{len(everything) - 1} set-up" in run("list", logdir)[1]
    for entry in everything[:4]:
        status, out, _ = run(
            "export", logdir, "--run", entry["run"], "--snapshot", entry["snapshot"]
        )
        assert (status, json.loads(out)["snapshot"]) == (0, entry["snapshot"])


def test_summary_shows_phases_layers_and_findings(run, logdir):
    status, out, _ = run("summary", logdir)
    assert status == 0
    for expected in (
        "3 profiled steps",
        "\nbackward ",
        "\nhead ",
        "CPU:0",
        "StopGradient",
        "on purpose",
    ):
        assert expected in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["summary", "{}/missing"], "No such file"),
        (["export", "{}", "--run", "nope"], "no run 'nope'"),
        (["export", "{}", "--snapshot", "nope"], "no snapshot 'nope'"),
        (["list", "{}/validation"], "tb_opgraph.Callback"),
        (["export", "{}", "-o", "{}/missing/out.json"], "cannot write"),
    ],
)
def test_unusable_input_exits_with_2_and_one_message(run, logdir, arguments, cause):
    status, out, error = run(*(argument.format(logdir) for argument in arguments))
    assert (status, out, error.count("tb-opgraph: ")) == (2, "", 1)
    assert cause in error


def test_a_failed_export_leaves_the_earlier_file_whole(run, exported, tmp_path):
    before = exported.read_bytes()
    assert run("export", tmp_path / "missing", "-o", exported)[0] == 2
    assert (exported.read_bytes(), list(tmp_path.iterdir())) == (before, [exported])
