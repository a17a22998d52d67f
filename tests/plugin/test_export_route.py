import csv
import io
import json
import re
import shutil

import pytest

from tb_opgraph.export.csv_export import csv_chunks
from tb_opgraph.export.json_export import json_chunks
from tb_opgraph.logdir import Logdir
from tb_opgraph.plugin.export_route import file_name
from tests.support.page_logs import ODD_RUN
from tests.support.routes import Routes


@pytest.mark.parametrize(("extension", "write"), [("json", json_chunks), ("csv", csv_chunks)])
def test_the_download_is_the_streamed_export(routes, model, extension, write):
    response = routes.once("export", run="model", format=extension)
    assert "Content-Length" not in response.headers
    assert response.data == b"".join(write(model))


def test_a_filtered_download_has_the_rows_of_the_table(routes):
    filters = {"run": "model", "phase": "backward", "plumbing": "hide", "sort": "self", "q": "up"}
    shown = [row["op"]["name"] for row in routes.json("ops", **filters)["rows"]]
    as_csv = routes.once("export", format="csv", **filters)
    assert shown
    assert [op["name"] for op in routes.json("export", **filters)["ops"]] == shown
    assert [row["name"] for row in csv.DictReader(io.StringIO(as_csv.text))] == shown
    assert as_csv.headers["Content-Disposition"].endswith('-filtered.csv"')


def test_a_filter_that_matches_nothing_exports_nothing(routes):
    assert routes.json("export", run="model", type="NoSuchType")["ops"] == []


def test_one_step_can_be_exported(routes):
    assert routes.json("export", run="model", step=0)["profiled_steps"] == 1


def test_without_parameters_it_exports_the_default_snapshot(routes, logdir):
    assert json.loads(routes.once("export").data)["run"] == logdir.default_run()


def test_an_odd_run_gets_a_plain_file_name(routes):
    header = routes.once("export", run=ODD_RUN).headers["Content-Disposition"]
    assert re.fullmatch(r'attachment; filename="opgraph-lr_1e_3_gr_e_a_1_100-\w+\.json"', header)


@pytest.mark.parametrize("part", ["../../a", 'a"\r\nX: y', "=cmd|' /C x'!A0", "日本語", "x" * 999])
def test_file_names_are_short_and_plain(part):
    assert re.fullmatch(r"opgraph[\w-]{0,120}\.csv", file_name(["opgraph", part], "csv"), re.ASCII)


def test_it_finds_runs_that_were_written_since_the_last_reload(page_logs, logdir, tmp_path):
    routes = Routes(Logdir.at(str(tmp_path)))
    assert routes.once("export").status_code == 404
    named = {"snapshot": logdir.snapshot("graph_only").name}
    for run, parameters in [("first", {}), ("second", named)]:
        shutil.copytree(page_logs / "graph_only", tmp_path / run)
        assert routes.json("export", run=run, **parameters)["run"] == run
