import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tb_opgraph import compare
from tb_opgraph.export.diff_json import diff_json_chunks
from tb_opgraph.logdir import Logdir
from tests.support.compare_logs import compare_logs, versions  # noqa: F401
from tests.support.routes import Routes

SIDES = {"a_run": "base", "b_run": "middle"}


@pytest.fixture(scope="module")
def compared(compare_logs):  # noqa: F811
    return Routes(Logdir.at(str(compare_logs)))


@pytest.fixture(scope="module")
def comparison(compare_logs):  # noqa: F811
    return compare(compare_logs / "base", compare_logs / "middle")


def test_rows_are_paged_filtered_searched_and_sorted(compared, comparison):
    def rows(**parameters):
        return compared.json("compare_rows", **SIDES, table="ops", **parameters)["rows"]

    assert [row["b"] for row in rows(offset=5, limit=3)] == [row.b for row in comparison.ops[5:8]]
    assert len(rows(changes_only=1)) == sum(row.has_changed for row in comparison.ops)
    assert {row["type"] for row in rows(q="relugrad")} == {"ReluGrad"}
    times = [row["time"]["b_us"] for row in rows(sort="b_us", descending=1)]
    known = [time for time in times if time is not None]
    assert times[: len(known)] == sorted(known, reverse=True)
    assert compared.get("compare_rows", **SIDES, table="nothing").status_code == 400


def test_an_op_or_a_layer_leads_to_its_partner(compared, comparison):
    for kind, rows in (("op", comparison.ops), ("layer", comparison.layers)):
        row = next(row for row in rows if row.a and row.a != row.b)
        found = compared.json("compare_partner", **SIDES, side="a", **{kind: row.a})
        assert found["row"]["b"] == row.b
    assert compared.json("compare_partner", **SIDES, op="absent") == {"row": None}


def test_more_runs_line_up_under_the_baseline(compared, comparison):
    many = compared.json("compare_many", **SIDES, more=["wide", "again"])
    assert [each["run"] for each in many["runs"]] == ["middle", "wide", "again"]
    statuses = [[cell and cell["status"] for cell in line["cells"]] for line in many["layers"]]
    assert sorted(statuses, key=str) == [
        ["added", None, None],
        ["changed", "changed", "same"],
        ["same", "changed", "same"],
        ["same", "same", "same"],
    ]
    assert many["whole"][1]["a_us"] == comparison.op_time.a_us


def test_a_deleted_run_costs_only_its_own_column(compared):
    many = compared.json("compare_many", **SIDES, more=["absent", "wide"])
    assert [each["run"] for each in many["runs"]] == ["middle", "wide"]
    (failure,) = many["failures"]
    assert "no run 'absent'" in failure


RUNS = ["base", "middle", "wide", "tanh", "base_profile", "eager", "eager_profile", "xla", "frozen"]
WHOLE = {"Step time": "step_time", "Op time": "op_time"}


@settings(max_examples=25)
@given(st.lists(st.sampled_from(RUNS), min_size=3, max_size=5, unique=True))
def test_every_figure_of_all_runs_is_that_of_its_pair(compared, versions, runs):  # noqa: F811
    a, b, *more = runs
    many = compared.json("compare_many", a_run=a, b_run=b, more=more)
    assert len({line["name"] for line in many["phases"]}) == len(many["phases"])
    for column, run in enumerate([b, *more]):
        pair = json.loads(b"".join(diff_json_chunks(compare(versions[a], versions[run]))))
        assert many["runs"][column]["findings"] == pair["findings"]
        for table in ("phases", "layers"):
            cells = [(x["name"], x["cells"][column]) for x in many[table] if x["cells"][column]]
            rows = [(x["a"] or x["b"], {k: x[k] for k in ("status", "time")}) for x in pair[table]]
            assert sorted(cells, key=str) == sorted(rows, key=str)
        for line in many["whole"]:
            if cell := line["cells"][column]:
                assert cell["time"] == pair[WHOLE[line["name"]]]
    for line in (*many["whole"], *many["phases"], *many["layers"]):
        times = [cell["time"] for cell in line["cells"] if cell]
        assert line["a_us"] in [time["a_us"] for time in times]
        for time in (time for time in times if time["delta_percent"] is not None):
            percent = 100 * ((time["b_us"] or 0) / time["a_us"] - 1)
            assert time["delta_percent"] == pytest.approx(percent, abs=0.01)


def test_the_search_of_all_runs_finds_a_layer_by_any_runs_name_for_it(compared, comparison):
    row = next(row for row in comparison.layers if row.status == "changed")
    many = compared.json("compare_many", **SIDES, more=["wide"], q=f"^{row.b}$", regex=1)
    assert [line["name"] for line in many["layers"]] == [row.a] and many["phases"]


def test_two_snapshots_of_a_run_start_as_older_against_newer(compare_logs, versions, tmp_path):  # noqa: F811
    for run in ("backbone", "frozen"):
        shutil.copytree(compare_logs / run, tmp_path / "run", dirs_exist_ok=True)
    routes, sides = Routes(Logdir.at(str(tmp_path))), {"a_run": "run", "b_run": "run"}
    older, newer = (
        info.name for info in reversed(Logdir.at(str(tmp_path)).listing("run").snapshots)
    )
    assert versions["backbone"].name.split(" + ")[1] in older

    def chosen(**snapshots):
        overview = routes.json("compare_overview", **sides, **snapshots)
        return overview["a"]["snapshot"], overview["b"]["snapshot"]

    assert chosen() == chosen(a_snapshot=newer) == chosen(a_snapshot="gone") == (older, newer)
    assert chosen(a_snapshot=newer, b_snapshot=older) == (newer, older)
    file = routes.json("compare_download", **sides, format="csv")
    assert f"wall_time,run ({older}),run ({newer})" in file["text"]
    assert len(set(file["name"].removeprefix("opgraph-").removesuffix(".csv").split("-vs-"))) == 2


@pytest.mark.parametrize("is_timed", [True, False])
def test_a_link_outlasts_the_deletion_of_an_older_capture(compare_logs, tmp_path, is_timed):  # noqa: F811
    def overview(name):
        sides = {"a_run": "other", "b_run": "run", "b_snapshot": name}
        return Routes(Logdir.at(str(tmp_path))).json("compare_overview", **sides)

    shutil.copytree(compare_logs / "base", tmp_path / "other")
    for run in ("backbone", "frozen", "xla"):
        shutil.copytree(compare_logs / run, tmp_path / "run", dirs_exist_ok=True)
    if not is_timed:
        shutil.rmtree(tmp_path / "run" / "plugins")
    infos = sorted(Logdir.at(str(tmp_path)).listing("run").snapshots, key=lambda x: x.logged_at)
    oldest, middle = (overview(info.name) for info in infos[:2])
    min((tmp_path / "run").glob("*tfevents*")).unlink()
    if is_timed:
        shutil.rmtree(min((tmp_path / "run" / "plugins" / "profile").iterdir()))
    later = overview(middle["links"]["b"]["name"])
    assert later["b"]["snapshot"] != middle["b"]["snapshot"] and later["phases"] == middle["phases"]
    assert not later["links"]["b"]["is_stand_in"]
    assert overview(oldest["links"]["b"]["name"])["links"]["b"]["is_stand_in"]


def test_a_run_with_nothing_to_compare_is_offered_with_its_reason(compare_logs, tmp_path):  # noqa: F811
    for run in ("whole", "damaged"):
        shutil.copytree(compare_logs / "base_profile", tmp_path / run)
    (profile := next((tmp_path / "damaged").rglob("*.pb"))).write_bytes(b"\xff" * 100)
    runs = Routes(Logdir.at(str(tmp_path))).json("compare_runs")["runs"]
    problems = {each["name"]: each["problem"] for each in runs}
    assert problems["whole"] is None and profile.name in problems["damaged"]


def test_all_runs_divides_by_the_batch_also_if_only_a_further_run_has_another(compared):
    def op_time(**flags):
        many = compared.json("compare_many", **SIDES, more=["batch"], **flags)
        return many["whole"][1]["cells"][1]["time"]["b_us"]

    assert op_time(per_example=1) == pytest.approx(op_time() / 32, abs=1e-3)
