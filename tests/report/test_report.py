import base64
import gzip
import json
import re
from pathlib import Path

import pytest

import tb_opgraph
from tb_opgraph.cli import main
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.report import graph, of_snapshot
from tb_opgraph.report.of_snapshot import snapshot_report
from tb_opgraph.tables.formats import format_value
from tests.support.page_logs import MARKUP, page_logs  # noqa: F401

STORED_PYTORCH = Path(__file__).parents[1] / "compatibility/e38b808/pytorch/logdir"


@pytest.fixture(scope="module")
def load(page_logs):  # noqa: F811
    return lambda run: tb_opgraph.load(page_logs / run)


def text_of(report):
    return re.sub(r"<script.*</script>|<style>.*</style>", "", report.decode(), flags=re.DOTALL)


@pytest.mark.parametrize("run", ["model", "two_devices", "graph_only", "profile_only"])
def test_a_snapshot_and_a_comparison_show_themselves_in_a_notebook(load, run):
    snapshot = load(run)
    for subject in (snapshot, tb_opgraph.compare(load("model"), snapshot)):
        html = subject._repr_html_()
        assert ("<table" in html, "<script" in html, "<style" in html) == (True, False, False)
        assert len(html) < 30_000


def test_a_logs_text_is_never_markup():
    hostile = f"</script></title>{MARKUP}"
    ops = [Op(f"{hostile}/op", hostile, phase="forward", layer=hostile, device=hostile)]
    finding = Finding(hostile, hostile, f"{hostile}\n    {hostile}")
    snapshot = Snapshot(f"{hostile}\udcff", hostile, ops, findings=[finding])
    for html in (snapshot_report(snapshot).decode(), of_snapshot.snapshot_in_notebook(snapshot)):
        assert "<img" not in html
        assert "&lt;img src=x" in html


def test_a_model_past_the_limits_is_cut_and_says_so(load, monkeypatch):
    monkeypatch.setattr(graph, "MAX_BOXES", 12)
    monkeypatch.setattr(of_snapshot, "MAX_LAYERS", 4)
    html = text_of(snapshot_report(load("model")))
    assert "without its deepest groups" in html
    assert re.search(r"Layers</h2><span class=.muted.>4 of \d+<", html)
    stored = json.loads(gzip.decompress(base64.b64decode(re.search('data-graph="(.*?)"', html)[1])))
    groups = [*stored["first"]["groups"], *stored["others"]]
    opens = {each for group in groups for box in group["boxes"] for each in box["opens"]}
    assert opens == {group["id"] for group in groups} - {""}


def test_the_command_compares_two_runs_of_one_logdir(page_logs, tmp_path):  # noqa: F811
    runs = "--run", "model", "--run-b", "profile_only"
    assert main(["report", str(page_logs), *runs, "-o", str(tmp_path / "a.html")]) == 0
    assert "<h1>model → profile_only</h1>" in text_of((tmp_path / "a.html").read_bytes())
    assert main(["report", str(page_logs), *runs, "-o", str(tmp_path / "a.json")]) == 2


def test_a_report_sets_op_time_beside_wall_time_and_has_the_batch_that_fits():
    snapshot = tb_opgraph.load(STORED_PYTORCH)
    text = re.sub("<[^>]+>", " ", text_of(snapshot_report(snapshot)))
    op_us = sum(op.timing.self_us for op in snapshot.ops if op.timing) / 3
    wall_us = sum(step.wall_us for step in snapshot.steps) / 3
    assert f"of its total, {format_value('time', op_us)} per step" in text
    assert f"took {format_value('time', wall_us)} of wall-clock time" in text
    assert (
        f" {snapshot.memory[0].largest_batch(16 << 30):,} " in text.partition("batch that fits")[2]
    )
    assert "08:33, steps" in text and snapshot.name not in text
