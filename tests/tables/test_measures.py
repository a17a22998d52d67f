import csv
import io
from pathlib import Path

import tb_opgraph
from tb_opgraph.logdir import Logdir
from tb_opgraph.tables.layer_measures import LAYER_MEASURES
from tb_opgraph.tables.measures import Measure
from tb_opgraph.tables.op_measures import OP_MEASURES
from tb_opgraph.tables.sums import added
from tests.support.page_logs import page_logs  # noqa: F401
from tests.support.routes import Routes


def test_the_manual_defines_every_column_as_the_page_does():
    manual = (Path(__file__).parents[2] / "docs" / "page.md").read_text(encoding="utf-8")
    rows = [
        f"| {each.label} | `{key}` | `{each.field or key}` | {each.help} |"
        for key, each in [*OP_MEASURES.items(), *LAYER_MEASURES.items()]
    ]
    assert [row for row in rows if row not in manual] == []


def test_one_entry_brings_a_measure_to_every_output(page_logs, monkeypatch):  # noqa: F811
    def input_counts(rows):
        return [len(op.inputs) for op in rows.ops]

    measure = Measure("Inputs", "count", "How many it has.", input_counts, added, "input_count")
    monkeypatch.setitem(OP_MEASURES, "fan_in", measure)
    routes = Routes(Logdir.at(str(page_logs / "two_devices")))
    snapshot = tb_opgraph.load(page_logs / "two_devices")
    expected = [len(op.inputs) for op in snapshot.ops]

    assert routes.json("op_choices")["columns"][-1]["label"] == "Inputs"
    rows = routes.json("ops", columns="fan_in")["rows"]
    assert [row["op"]["fan_in"] for row in rows] == expected
    groups = routes.json("ops", columns="fan_in", group="type")["rows"]
    assert sum(row["group"]["fan_in"] for row in groups) == sum(expected)
    panel = routes.json("op", op="encoder/project")
    assert (panel["measures"][-1]["key"], panel["fan_in"]) == ("fan_in", 2)
    assert [op["input_count"] for op in tb_opgraph.to_dict(snapshot)["ops"]] == expected
    table = csv.DictReader(io.StringIO(routes.get("export", format="csv").text))
    assert [int(row["input_count"]) for row in table] == expected
