"""What a user comes to the tab for."""

import json
import re

import pytest
from playwright.sync_api import expect

import tb_opgraph
from tb_opgraph.logdir import Logdir
from tests.support.page_logs import MARKUP, ODD_RUN, STEPS


@pytest.fixture(scope="module")
def model(page_logs):
    return tb_opgraph.load(page_logs, run="model")


def test_find_the_slowest_backward_matmul_and_jump_to_its_forward_op(open_tab, model):
    backward = [op for op in model.ops if op.phase == "backward" and op.type == "MatMul"]
    slowest = max(backward, key=lambda op: op.timing.self_us)
    tab = open_tab(run="model")
    tab.frame.get_by_role("button", name="Backward", exact=True).click()
    assert set(tab.column("Phase")) == {"Backward"}
    tab.pick("Type", "MatMul")
    tab.settle()
    tab.rows.first.click()
    expect(tab.panel.get_by_role("heading")).to_have_text(slowest.name)
    tab.panel.get_by_role("group", name="Forward op").get_by_role("button").click()
    expect(tab.panel.get_by_role("heading")).to_have_text(slowest.forward_op)
    expect(tab.panel.get_by_role("group", name="Backward ops")).to_contain_text(slowest.name)


def test_open_a_subclassed_model_down_to_a_dense_layer(open_tab):
    tab = open_tab(run="model", view="layers")
    block = tab.rows.filter(has_text="block2")
    block.locator(".twisty").click()
    expect(tab.frame.get_by_title("net/block2/up", exact=True)).to_have_count(0)
    block.click()
    tab.frame.get_by_title("net/block2/up", exact=True).first.click()
    pair = tab.frame.locator(".pairs tr", has_text="net/block2/up/Tanh")
    pair.get_by_role("button", name="TanhGrad").click()
    expect(tab.panel).to_contain_text("Backward")
    tab.expect_state("layer", "net/block2/up")


def test_find_the_op_that_ran_on_the_second_device(open_tab):
    tab = open_tab(run="two_devices", view="devices")
    devices = tab.frame.get_by_role("table", name="Devices", exact=True)
    devices.get_by_role("button", name="CPU:1").click()
    assert "decoder/project" in tab.column("Op")
    assert "encoder/project" not in tab.column("Op")
    assert set(tab.column("Device")) == {"CPU:1"}


def test_find_the_variable_without_a_gradient(open_tab):
    tab = open_tab(run="two_devices")
    findings = tab.frame.get_by_role("region", name="Findings").get_by_role("listitem")
    findings.filter(has_text="StopGradient").get_by_role("button").click()
    assert "StopGradient" in tab.column("Type")
    tab.show("Layers")
    tab.rows.filter(has_text="encoder").click()
    variable = tab.frame.get_by_role("button", name="no gradient")
    expect(variable).to_contain_text("side")


def test_a_reload_lands_in_the_same_place(open_tab):
    tab = open_tab(run="model", view="ops")
    tab.pick("Step", "2")
    tab.frame.get_by_role("button", name="Optimizer").click()
    tab.frame.get_by_role("button", name="Type", exact=True).click()
    tab.search("adam")
    tab.frame.get_by_role("grid").press("End")
    last = tab.frame.locator("tr.cursor")
    expect(last).to_be_in_viewport()
    last.click()
    name = tab.column("Op")[-1]
    tab.expect_state("op", name)
    state = tab.state()

    for other in ("Scalars", "Op Graph"):
        tab.page.get_by_role("tab", name=other).click()
    tab.page.reload()
    expect(tab.frame.get_by_role("row", selected=True)).to_contain_text(name)
    expect(tab.frame.get_by_role("row", selected=True)).to_be_in_viewport()
    expect(tab.panel.get_by_role("heading")).to_have_text(name)
    expect(tab.frame.get_by_role("searchbox")).to_have_value("adam")
    expect(tab.frame.get_by_label("Step", exact=True)).to_have_value("2")
    assert tab.state() == state


def test_the_table_draws_only_the_rows_in_sight(open_tab, model):
    tab = open_tab(run="model", view="ops", **{"ops.sort": "graph"})
    expect(tab.frame.get_by_text(re.compile(r"\(\d+ hidden"))).to_be_visible()
    tab.frame.get_by_label("Show plumbing").check()
    expect(tab.frame.get_by_role("grid")).to_have_attribute(
        "aria-rowcount", str(len(model.ops) + 1)
    )
    tab.frame.locator(".grid").evaluate("grid => grid.scrollTo(0, grid.scrollHeight)")
    expect(tab.rows.last).to_contain_text(model.ops[-1].name)
    names = tab.column("Op")
    assert len(names) < 50
    assert names == [op.name for op in model.ops[-len(names) :]]


def test_group_by_type_and_choose_a_column(open_tab):
    tab = open_tab(run="model", view="ops", q="block1/up")
    tab.frame.get_by_role("button", name="Columns").click()
    tab.frame.get_by_role("checkbox", name="Forward op").check()
    tab.page.keyboard.press("Escape")
    tab.pick("Group by", "type")
    tab.frame.get_by_role("row", expanded=False).filter(has_text="TanhGrad").click()
    assert [text for text in tab.column("Forward op") if text] == ["net/block1/up/Tanh"]


def test_one_search_and_one_selection_serve_all_views(open_tab):
    tab = open_tab(run="model")
    tab.frame.get_by_role("button", name="Regular expression").click()
    tab.search("^net/block2/up.*matmul$")
    tab.frame.get_by_role("region", name="Costliest ops").get_by_role("button").click()
    tab.show("Ops")
    assert tab.column("Op") == ["net/block2/up/MatMul"]
    expect(tab.frame.get_by_role("row", selected=True)).to_have_count(1)
    tab.show("Layers")
    assert tab.column("Layer") == ["Whole step", "net", "block2", "up"]
    expect(tab.frame.get_by_role("row", selected=True)).to_contain_text("up")

    tab.search("(")
    expect(tab.frame.get_by_role("alert")).to_contain_text("Not a regular expression")
    tab.expect_refusals()


def test_a_bar_of_the_chart_picks_its_step_and_export_follows(open_tab):
    tab = open_tab(run="model", **{"ops.type": "Tanh"})
    tab.frame.get_by_role("img", name="in each step").click(position={"x": 5, "y": 40})
    expect(tab.frame.get_by_label("Step", exact=True)).to_have_value("0")
    filtered = json.loads(tab.download("JSON, filtered").path().read_bytes())
    assert (filtered["profiled_steps"], [op["type"] for op in filtered["ops"]]) == (1, ["Tanh"] * 2)
    assert json.loads(tab.download("JSON").path().read_bytes())["profiled_steps"] == STEPS


def test_the_keyboard_is_enough(open_tab):
    tab = open_tab(run="model")
    keys = tab.page.keyboard
    tab.frame.get_by_role("tab", name="Overview").press("ArrowRight")
    expect(tab.frame.get_by_role("tab", name="Ops", selected=True)).to_be_focused()
    keys.press("/")
    keys.type("matmul")
    tab.expect_state("q", "matmul")
    second = tab.column("Op")[1]
    grid = tab.frame.get_by_role("grid")
    for _ in range(20):
        if not grid.evaluate("grid => grid === document.activeElement"):
            keys.press("Tab")
    keys.press("ArrowDown")
    expect(tab.frame.locator("tr.cursor")).to_contain_text(second)
    keys.press("Enter")
    expect(tab.panel.get_by_role("heading")).to_have_text(second)
    tab.panel.get_by_role("group", name="Inputs").get_by_role("button").first.press("Enter")
    expect(tab.panel).to_be_focused()
    keys.press("Escape")
    expect(tab.panel).to_have_count(0)
    expect(grid).to_be_focused()


def test_pickers_reach_odd_runs_and_folded_snapshots(open_tab, page_logs):
    tab = open_tab(run="model", op="net/head/MatMul")
    snapshots = tab.frame.get_by_label("Snapshot", exact=True).get_by_role("option")
    listed = Logdir.at(str(page_logs)).listing("model").snapshots
    expect(snapshots).to_have_count(sum(not info.trivial for info in listed))
    tab.frame.get_by_role("checkbox", name="set-up graph").check()
    expect(snapshots).to_have_count(len(listed))
    tab.pick("Run", ODD_RUN)
    expect(tab.panel).to_have_count(0)
    tab.expect_state("run", ODD_RUN)
    tab.page.reload()
    expect(tab.frame.get_by_label("Run", exact=True)).to_have_value(ODD_RUN)
    assert json.loads(tab.download("JSON").path().read_bytes())["run"] == ODD_RUN


def test_markup_stays_text(open_tab):
    tab = open_tab(run="markup", view="ops")
    assert MARKUP + "scale/Tanh" in tab.column("Op")
    tab.rows.first.click()
    expect(tab.panel.get_by_role("group", name="Attributes")).to_contain_text(MARKUP)
    for view in ("Overview", "Layers", "Devices"):
        tab.show(view)
        expect(tab.frame.locator("img")).to_have_count(0)


def test_what_is_missing_comes_with_the_lines_that_log_it(open_tab):
    tab = open_tab(run="graph_only")
    expect(tab.frame.get_by_role("heading", name="No timing")).to_be_visible()
    tab.pick("Run", "scalars")
    expect(tab.frame.get_by_role("heading", name="has no step to show")).to_be_visible()
    expect(tab.frame.locator("pre").first).to_contain_text("tb_opgraph.")


def test_a_link_to_a_run_that_is_gone_says_so_and_leads_on(open_tab):
    tab = open_tab(run="gone")
    expect(tab.frame.get_by_role("alert")).to_contain_text("gone")
    tab.frame.get_by_role("button", name="Open the default snapshot").click()
    expect(tab.frame.get_by_role("region", name="Op time by phase")).to_be_visible()
    tab.expect_refusals()


def test_a_slow_load_shows_its_progress(open_tab):
    tab = open_tab(run="graph_only")
    slow = re.compile(r"/outline\?run=model")
    progress = {"stage": "Reading the profile", "fraction": 0.5}
    tab.page.route(slow, lambda route: route.fulfill(status=202, json=progress))
    tab.pick("Run", "model")
    bar = tab.frame.get_by_role("progressbar", name="Reading the profile")
    expect(bar).to_have_attribute("value", "0.5")
    tab.page.unroute(slow)
    expect(tab.frame.get_by_role("region", name="Op time by phase")).to_be_visible()
