import pytest

from tb_opgraph import compare
from tb_opgraph.logdir import Logdir
from tests.support.compare_logs import compare_logs  # noqa: F401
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
