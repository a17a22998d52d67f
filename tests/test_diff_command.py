"""`tb-opgraph diff`, and the files that it writes."""

import csv
import io
import json
import shutil
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest

from tb_opgraph import compare, load, record
from tb_opgraph.cli import main
from tb_opgraph.export.json_export import json_chunks
from tests.support.compare_logs import compare_logs, versions, write_export  # noqa: F401
from tests.support.gpu_simulator import Training, write_traces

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
    assert "2 layers changed" in out and "compared op by op." in out
    assert "kernel 16×16 → 16×64" in out


@pytest.mark.parametrize("run", ["middle", "moved", "tanh", "eager_profile", "frozen"])
def test_json_follows_its_schema(diff, logs, run):
    status, out, _ = diff(logs / "base", logs / run, "--json")
    written = json.loads(out)
    schema = json.loads(files("tb_opgraph.export").joinpath("diff.schema.json").read_bytes())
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
        # Waiting for input takes no op time, and more threads take no wall time.
        ({"slower": 1.3}, "20", 0),
        ({"wall": 1.3}, "20", 1),
        ({"slower": 1.3, "wall": 0.7}, "20", 0),
        ({"slower": 0.5, "wall": 0.5}, "0", 0),
        ({}, "0", 0),
        ({"steps": [1000, 9000, 1010, 990, 1000]}, "20", 2),
        ({"steps": [2000]}, "20", 2),
    ],
)
def test_the_check_fails_for_a_real_slowdown_only(diff, base, tmp_path, b, allowed, status):
    baseline = write_export(base, tmp_path / "a.json", steps=STEADY)
    new = write_export(base, tmp_path / "b.json", **{"steps": STEADY, **b})
    found, out, error = diff(baseline, new, "--json", "--fail-if-slower", allowed)
    assert found == status
    assert json.loads(out)["format"] == "tb-opgraph-diff"
    assert ("% allowed" in error) == bool(status)


def test_the_captures_of_both_runs_are_repeats(diff, tmp_path):
    def log(run, *step_ms):
        for number, ms in enumerate(step_ms):
            (tmp_path / "new").mkdir()
            write_traces(Training(python_us=1000.0 * ms), tmp_path / "new")
            (tmp_path / run).mkdir(exist_ok=True)
            next((tmp_path / "new").iterdir()).rename(
                tmp_path
                / run
                / f"host_{number}.{1_700_000_000 + 600 * number}000000000.pt.trace.json"
            )
            (tmp_path / "new").rmdir()
        return tmp_path / run

    a, b = log("a", 110, 100, 105, 100, 95), log("b", 100, 95, 100, 105, 125)
    status, _, error = diff(a, b, "--fail-if-slower", 20)
    assert status == 0 and "newest 5 captures" in error
    assert diff(a, b, "--fail-if-slower", 20, "--snapshot-b", load(b).name)[0] == 1
    # Against one baseline, what the folder held before does not water a slowdown down.
    assert diff(log("baseline", 100), b, "--fail-if-slower", 20)[0] == 1


def test_a_cut_event_file_makes_a_capture_no_slower(logs, tmp_path):
    shutil.copytree(logs / "backbone", tmp_path, dirs_exist_ok=True)
    cut(events_in(tmp_path))
    comparison = compare(logs / "backbone", tmp_path)
    assert comparison.step_time.verdict != "slower" and comparison.step_time_interval.low == 0


def test_unusable_input_gets_one_message(diff, logs, base, tmp_path):
    partial = tmp_path / "partial.json"
    partial.write_bytes(b"".join(json_chunks(base, [op for op in base.ops if op.layer])))
    first_release = Path(__file__).parent / "compatibility" / "version_1" / "export.json"
    assert diff(first_release, logs / "base")[0] == 0
    for arguments, message in [
        ((first_release, logs / "base", "--fail-if-slower", 5), "export of the first release"),
        (
            (logs / "base", logs / "tanh", "--fail-if-slower", 5),
            f"no timing ({events_in(logs / 'tanh')})",
        ),
        ((logs / "base", logs), "Choose one with --run-b"),
        ((tmp_path / "absent", logs / "base"), "absent"),
    ]:
        status, out, error = diff(*arguments)
        assert (status, out) == (2, "") and message in error
    assert "[filtered_export]" in diff(partial, logs / "base")[1]


def cut(path, size=100):
    path.write_bytes(path.read_bytes()[:-size])
    return path


def profile_in(run):
    return max(run.rglob("*.xplane.pb"))


def events_in(run):
    return max(run.glob("*tfevents*"))


def lose_profile(run):
    shutil.rmtree(profile_in(run).parent)
    return events_in(run)


@pytest.fixture
def twice(logs, tmp_path):
    """One run with two captures. Their files' own times say nothing, as after a checkout."""
    for run in ("frozen", "backbone"):
        shutil.copytree(logs / run, tmp_path / "run", dirs_exist_ok=True, copy_function=shutil.copy)
    return tmp_path / "run"


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(
    "damage",
    [
        lambda run: cut(profile_in(run)),
        lambda run: cut(events_in(run)),
        lambda run: cut(events_in(run), events_in(run).stat().st_size - 200),
        lose_profile,
    ],
    ids=["profile", "notes", "graph", "no profile"],
)
def test_the_check_never_falls_back_on_an_older_capture(diff, logs, twice, damage, side):
    file = damage(twice)
    paths = [logs / "backbone", twice][:: 1 if side else -1]
    status, out, error = diff(*paths, "--fail-if-slower", 10**6)
    assert (status, out) == (2, "") and file.name in error
    # Without a check it is a warning, and an export carries it along.
    assert "[newest_unusable]" in diff(*paths)[1]
    assert main(["export", str(twice), "-o", str(twice.parent / "b.json")]) == 0
    assert diff(paths[0], twice.parent / "b.json", "--fail-if-slower", 10**6)[0] == 2


@pytest.mark.parametrize("damage", [cut, Path.unlink])
def test_the_check_does_not_go_by_a_few_steps_if_the_history_is_lost(diff, logs, tmp_path, damage):
    run, exported = shutil.copytree(logs / "backbone", tmp_path / "run"), tmp_path / "b.json"
    [history] = run.glob("*.opgraph-history")
    damage(history)
    assert "may lack work that recurs" in diff(logs / "backbone", run)[1]
    assert main(["export", str(run), "-o", str(exported)]) == 0
    for path in (run, exported):
        status, out, error = diff(logs / "backbone", path, "--fail-if-slower", 10**6)
        assert (status, out) == (2, "") and history.name in error


def test_a_capture_without_timing_misses_no_history(tf, tmp_path):
    for _ in record(range(5), tmp_path):
        tf.square(tf.ones(2))
        break
    for path in (tmp_path, *tmp_path.glob("*tfevents*")):
        assert not load(path).lost_data


def test_an_older_capture_is_checked_if_named_and_its_damage_stops_nothing(diff, logs, twice):
    check = logs / "backbone", twice, "--fail-if-slower", 10**6
    older = load(logs / "backbone").name
    whole = profile_in(twice).read_bytes()
    cut(profile_in(twice))
    assert diff(*check, "--snapshot-b", older)[0] == 0
    profile_in(twice).write_bytes(whole)
    files = cut(min(twice.rglob("*.xplane.pb"))), cut(min(twice.glob("*tfevents*")))
    status, out, _ = diff(*check)
    assert status == 0 and all(str(file) in out for file in files)


def test_a_profile_that_lost_its_event_file_gets_no_older_clock(twice):
    events_in(twice).unlink()
    snapshot = load(twice)
    assert profile_in(twice).parent.name in snapshot.name and not snapshot.unprofiled_steps_us


def test_the_check_does_not_pick_the_only_run_that_is_left(diff, logs, tmp_path):
    shutil.copytree(logs / "backbone", tmp_path / "old")
    shutil.copytree(logs / "frozen" / "plugins", tmp_path / "new" / "plugins")
    file = cut(profile_in(tmp_path / "new"))
    check = logs / "backbone", tmp_path, "--fail-if-slower", 10**6
    status, _, error = diff(*check)
    assert status == 2 and str(file) in error
    assert diff(*check, "--run-b", "old")[0] == 0


def test_memory_of_real_captures_is_checked(diff, logs):
    """A frozen backbone has no gradients and no momentum."""
    assert diff(logs / "backbone", logs / "frozen", "--fail-if-memory-grows", 0)[0] == 0
    status, out, error = diff(logs / "frozen", logs / "backbone", "--fail-if-memory-grows", 10)
    assert status == 1 and "peak memory on CPU:0 grew" in error and "Optimizer state" in out


def test_per_example_divides_by_each_sides_batch(diff, logs):
    per_step, per_example = (
        json.loads(diff(logs / "base", logs / "batch", "--json", *flags)[1])
        for flags in ([], ["--per-example"])
    )
    for side, batch in (("a_us", 8), ("b_us", 32)):
        expected = pytest.approx(per_step["op_time"][side] / batch, abs=1e-3)
        assert per_example["op_time"][side] == expected


@pytest.mark.parametrize("percent", ["nan", "-5", "much"])
def test_a_bad_percentage_is_refused(diff, percent):
    with pytest.raises(SystemExit, match="2"):
        diff("a", "b", f"--fail-if-slower={percent}")
