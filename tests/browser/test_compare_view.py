import csv
import json
import shutil

from playwright.sync_api import expect

from tb_opgraph import compare, load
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

        written = json.loads(download("JSON"))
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


def test_a_comparison_outlives_changes_around_it(open_tab, compare_logs, tmp_path):  # noqa: F811
    def log(run, like):
        shutil.copytree(compare_logs / like, tmp_path / run, dirs_exist_ok=True)

    for run, like in zip("abcd", ("backbone", "backbone", "base", "backbone_profile"), strict=True):
        log(run, like)
    with tensorboard("--logdir", tmp_path) as server:
        more = {"compare.b": "b", "compare.more": '["c","d"]', "compare.show": "runs"}
        tab = open_tab(server=server, run="a", view="compare", **more)
        frame, pinned = tab.frame, load(tmp_path / "b").name
        notes = frame.get_by_role("list", name="Notes")
        headings = frame.get_by_role("grid", name="All runs").get_by_role("columnheader")
        expect(notes).to_contain_text("With d as B: B lacks a graph")
        tab.expect_state("compare.b_snapshot", pinned)

        # Against the profile, a layer's time leaves out its optimizer ops, and its cell says so.
        (layer, *_) = (row for row in compare(tmp_path / "a", tmp_path / "d").layers if row.a)
        tab.search(layer.a)
        expect(tab.rows.filter(has_text=layer.a.rpartition("/")[2])).to_contain_text("→")
        assert "Forward" in tab.column("Phase or layer")
        tab.search("no such layer")
        expect(tab.rows.filter(has_text="dense")).to_have_count(0)

        tab.pick("Run", "d")
        expect(headings).to_have_text(["Phase or layer", "a (baseline)", "b", "c", "d"])

        log("b", "frozen")
        shutil.rmtree(tmp_path / "c")
        shutil.rmtree(tmp_path / "a")
        log("a", "frozen")
        tab.page.reload()
        expect(headings).to_have_text(["Phase or layer", "a (baseline)", "b", "d"])
        expect(notes).to_contain_text("no run 'c'")
        expect(frame.get_by_role("status")).to_contain_text("is no longer in run “a”")
        expect(frame.get_by_label("Snapshot B")).to_have_value(pinned)
        assert tab.accessibility_violations() == []

        frame.get_by_role("button", name="Use the newest for B").click()
        tab.expect_state("compare.b_snapshot", load(tmp_path / "b").name)
        tab.page.goto("about:blank")


def test_runs_that_are_damaged_other_or_too_many(open_tab, compare_logs, tmp_path):  # noqa: F811
    copies = [f"copy{number:02}" for number in range(12)]
    for run in ("base", "again", "batch", *copies):
        shutil.copytree(compare_logs / ("base" if run in copies else run), tmp_path / run)
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged" / "events.out.tfevents.1.host").write_bytes(b"\xff" * 100)
    with tensorboard("--logdir", tmp_path) as server:
        more = json.dumps(["batch", *copies[:11]])
        link = {"compare.a": "base", "compare.b": "again", "compare.more": more}
        # The run of the top picker has no part in a link.
        tab = open_tab(server=server, run="damaged", view="compare", **link)
        frame = tab.frame
        expect(frame.get_by_role("region", name="Summary")).to_contain_text("no structural change")
        expect(frame.get_by_label("Per example")).to_have_count(0)

        frame.get_by_text("All runs", exact=True).click()
        notes = frame.get_by_role("list", name="Notes")
        expect(notes).to_contain_text("8 examples in the baseline, but 32 in batch")
        frame.get_by_label("Per example").check()
        expect(notes.get_by_text("32 in batch")).to_have_count(0)

        frame.get_by_role("button", name="More runs (12)").click()
        expect(frame.get_by_label("copy11")).to_be_disabled()
        frame.get_by_label("copy00").uncheck()
        expect(frame.get_by_label("copy11")).to_be_enabled()
        tab.page.keyboard.press("Escape")

        frame.get_by_label("Run B").select_option("damaged")
        expect(frame.get_by_text("events.out.tfevents.1.host is corrupt")).to_be_visible()
        assert tab.accessibility_violations() == []
        tab.page.goto("about:blank")
