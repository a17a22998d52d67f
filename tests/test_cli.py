import csv
import io
import json
import os
import re
import signal
import subprocess
import sys
import threading
from functools import partial
from importlib import resources
from importlib.metadata import version
from pathlib import Path

import jsonschema
import pytest

import tb_opgraph
from tb_opgraph import user_paths
from tb_opgraph.cli import main, progress

COMMAND = [sys.executable, "-m", "tb_opgraph"]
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
    status, out, error = run("export", logdir, "-o", path)
    assert (status, out, "[no_gradient]" in error) == (0, "", True)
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
    assert "'" + HOSTILE.replace("\x1b", "\\x1b") in [row["name"] for row in rows]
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


def test_version(capfd):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capfd.readouterr().out == f"tb-opgraph {version('tb-opgraph')}\n"


def test_a_log_is_never_overwritten(run, logdir):
    for log in (next(logdir.rglob("*tfevents*")), next(logdir.rglob("*.xplane.pb"))):
        before = log.read_bytes()
        status, _, error = run("export", logdir, "-o", log)
        assert (status, log.read_bytes()) == (2, before)
        assert "is a log" in error


def test_the_files_name_decides_the_format_and_its_mode_stays(run, exported, tmp_path):
    (table := tmp_path / "ops.CSV").touch(0o640)
    mode = table.stat().st_mode
    assert run("export", exported, "-o", table)[0] == 0
    assert (table.read_text().startswith("name,type,"), table.stat().st_mode) == (True, mode)
    status, _, error = run("export", exported, "-o", tmp_path / "page.html")
    assert (status, (tmp_path / "page.html").exists()) == (2, False)
    assert "tb-opgraph report" in error


@pytest.mark.parametrize("columns", [50, 80])
def test_text_fits_the_terminal(run, logdir, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    lines = (run("summary", logdir)[1] + run("list", logdir, "--all")[1]).splitlines()
    assert [line for line in lines if len(line) > columns and not line.startswith("    ")] == []
    assert any(line.startswith("backward") for line in lines)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("arguments", [["summary"], ["export", "-o", "/dev/full"]])
def test_a_full_disk_gets_one_line(exported, arguments):
    with open("/dev/full", "wb") as full:
        done = subprocess.run([*COMMAND, *arguments, exported], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, b"Traceback" in done.stderr) == (2, False)
    assert re.fullmatch(b"tb-opgraph: cannot write .*: No space.*", done.stderr.splitlines()[-1])


def test_ctrl_c_ends_it_without_a_traceback(exported):
    """The export is larger than a pipe holds, so the command waits for its reader."""
    export = json.loads(exported.read_text())
    export["ops"][0]["attrs"] = {"note": "x" * (1 << 21)}
    exported.write_text(json.dumps(export))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A shell that runs the tests in the background has them ignore the signal.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*COMMAND, "export", exported], preexec_fn=listen, **pipes) as process:
        process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert (b"Traceback" in process.communicate()[1], process.returncode) == (False, 130)


def test_a_long_load_shows_its_progress_only_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            if "Reading: 50%" in text:
                shown.set()
            return super().write(text)

    shown = threading.Event()
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    for stream in (io.StringIO(), Terminal()):
        monkeypatch.setattr(sys, "stderr", stream)
        with progress.progress_line() as report:
            report("Reading", 0.5)
            assert not stream.isatty() or shown.wait(60)
        assert stream.getvalue()[-4:] == ("\r\x1b[K" if stream.isatty() else "")


@pytest.mark.parametrize("fault", [MemoryError, ZeroDivisionError])
def test_a_crash_is_not_taken_for_a_failed_check(run, exported, monkeypatch, fault):
    def crash(*_):
        raise fault

    monkeypatch.setattr(user_paths, "open_snapshot", crash)
    assert run("diff", exported, exported, "--fail-if-slower", "5")[0] == 2


@pytest.mark.parametrize(
    "command",
    [
        "list", "list --json", "summary", "export", "export --format csv", "report -o -",
        "diff", "diff --csv", "diff --json",
    ],
)  # fmt: skip
def test_no_output_holds_what_a_terminal_acts_on(run, exported, command):
    export = json.loads(exported.read_text())
    name = "x\x1b[2J\x9b2J\x07"
    export["run"] = export["snapshot"] = name
    for op in export["ops"]:
        op["name"] += name
        op["type"] = op["layer"] = op["device"] = name
    exported.write_text(json.dumps(export))
    word, *flags = command.split()
    status, out, error = run(word, *[exported] * (2 if word == "diff" else 1), *flags)
    assert status == 0 and "2J" in out
    assert not {"\x1b", "\x9b", "\x07"} & set(out + error)
    if command == "export":
        assert json.loads(out)["run"] == name


def test_a_tensorflow_log_loads_nothing_of_pytorch_or_jax():
    stored = Path(__file__).parent / "compatibility" / "e38b808" / "tensorflow" / "logdir"
    command = [sys.executable, "-X", "importtime", "-m", "tb_opgraph", "summary", stored]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = [line.rpartition("|")[2].strip() for line in imports.splitlines()]
    assert "tb_opgraph.frameworks.tensorflow.phases.rules" in modules
    assert not [name for name in modules if "torch" in name or "jax" in name]
