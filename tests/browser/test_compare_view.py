import csv

import orjson
from playwright.sync_api import expect

from tb_opgraph import compare
from tests.support.compare_logs import compare_logs  # noqa: F401
from tests.support.tensorboard_server import tensorboard


def test_compare_two_runs_and_download_the_result(open_tab, compare_logs):  # noqa: F811
    expected = compare(compare_logs / "base", compare_logs / "middle")
    (added,) = (row for row in expected.layers if row.status == "added")
    (changed,) = (row for row in expected.layers if row.status == "changed")
    with tensorboard("--logdir", compare_logs) as server:
        tab = open_tab(server=server, run="base")
        frame = tab.frame

        def press(name):
            frame.get_by_role("button", name=name, exact=True).click()
            tab.settle()

        def download(kind):
            press("Download comparison")
            with tab.page.expect_download() as started:
                press(kind)
            assert started.value.suggested_filename == f"opgraph-base-vs-middle.{kind.lower()}"
            return started.value.path().read_text(encoding="utf-8")

        tab.show("Compare")
        tab.pick("Run B", "middle")
        summary = frame.get_by_role("region", name="Summary")
        expect(summary).to_contain_text(expected.summary)
        expect(tab.rows).to_have_count(4)
        assert tab.column("In B") == [row.b for row in expected.layers]
        frame.get_by_label("Changes only").check()
        expect(tab.rows).to_have_count(sum(row.has_changed for row in expected.layers))

        written = orjson.loads(download("JSON"))
        assert [(op["a"], op["b"]) for op in written["ops"]] == [(r.a, r.b) for r in expected.ops]
        rows = csv.DictReader(download("CSV").splitlines())
        assert added.b in [row["b"] for row in rows if row["status"] == "added"]

        tab.rows.filter(has_text="kernel 16×16 → 12×16").click()
        selection = frame.get_by_role("region", name="Selection")
        expect(selection).to_contain_text(changed.a)
        assert tab.accessibility_violations() == []

        press("Show in the graphs")
        side_a, side_b = (frame.get_by_role("region", name=f"Side {side}") for side in "AB")
        expect(side_b.get_by_text("added", exact=True)).to_have_count(1)
        expect(side_a.get_by_text("added", exact=True)).to_have_count(0)
        side_a.get_by_text("Mean", exact=True).first.dispatch_event("click")
        tab.expect_state("compare.pick", "a:op:Mean")
        expect(side_b.locator("[aria-selected=true]")).to_contain_text("Mean")
        assert tab.accessibility_violations() == []

        press("Swap")
        expect(summary).to_contain_text("1 layer removed")
        press("More runs")
        frame.get_by_label("wide", exact=True).check()
        tab.expect_state("compare.show", "runs")
        tab.page.reload()
        headings = frame.get_by_role("grid", name="All runs").get_by_role("columnheader")
        expect(headings).to_have_text(["Phase or layer", "middle (baseline)", "base", "wide"])
        assert tab.accessibility_violations() == []
        tab.page.goto("about:blank")
