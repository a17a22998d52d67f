"""The user is never thrown out, never loses their place, and is told what is out of sight."""

import csv
import io
import re

from playwright.sync_api import expect

from tests.support.tensorboard_server import tensorboard


def box(tab, name):
    return tab.frame.get_by_role(
        "treeitem", name=re.compile(rf"^{re.escape(name)}(\s|$)".replace("/", r"\/"))
    )


def test_back_and_forward_retrace_run_view_and_op(open_tab):
    tab = open_tab(run="model")
    tab.show("Ops")
    tab.search("matmul")
    name = tab.column("Op")[0]
    tab.rows.first.click()
    tab.expect_state("op", name)
    tab.pick("Run", "two_devices")
    tab.expect_state("run", "two_devices")
    tab.settle()

    tab.page.go_back()
    expect(tab.frame.get_by_label("Run", exact=True)).to_have_value("model")
    expect(tab.panel.get_by_role("heading")).to_have_text(name)
    tab.page.go_back()
    expect(tab.panel).to_have_count(0)
    expect(tab.frame.get_by_role("searchbox")).to_have_value("matmul")
    tab.page.go_back()
    expect(tab.frame.get_by_role("tab", name="Overview", selected=True)).to_be_visible()
    for _ in range(2):
        tab.page.go_forward()
    expect(tab.panel.get_by_role("heading")).to_have_text(name)
    tab.page.go_forward()
    expect(tab.frame.get_by_label("Run", exact=True)).to_have_value("two_devices")


def test_another_view_costs_no_open_row_and_no_scroll_position(open_tab):
    tab = open_tab(run="model", view="layers", size=(1280, 600))
    tab.rows.filter(has_text="block2").locator(".twisty").click()
    expect(tab.frame.get_by_title("net/block2/up", exact=True)).to_have_count(0)
    layers = tab.column("Layer")
    scrollers = {"Ops": ".grid", "Overview": ".view"}
    for view, scroller in scrollers.items():
        tab.show(view)
        tab.frame.locator(scroller).evaluate(
            "e => new Promise(done => { e.addEventListener('scroll', done); e.scrollTo(0, 150) })"
        )
    tab.show("Layers")
    assert tab.column("Layer") == layers
    for view, scroller in scrollers.items():
        tab.show(view)
        expect(tab.frame.locator(scroller)).to_have_js_property("scrollTop", 150)


def test_the_rows_under_a_layer_add_up_with_its_own_ops(open_tab):
    tab = open_tab(run="model", view="layers")
    names, counts = tab.column("Layer"), list(map(int, tab.column("Ops")))
    at = names.index("block1")
    assert names[at + 1 : at + 4] == ["up", "down", "(own ops)"]
    assert sum(counts[at + 1 : at + 4]) == counts[at]
    tab.rows.nth(at + 3).click()
    expect(tab.frame.locator(".pairs tbody tr")).to_have_text([re.compile("net/block1/add")])


def test_a_selection_that_is_out_of_sight_says_why_and_comes_back(open_tab):
    hidden = {"ops.phase": "backward", "ops.group": "type"}
    tab = open_tab(run="model", view="ops", op="net/head/MatMul", **hidden)
    expect(tab.frame.get_by_text("is left out by the search or a filter")).to_be_visible()
    tab.frame.get_by_role("button", name="Show it").click()
    expect(tab.frame.get_by_role("row", selected=True)).to_be_in_viewport()

    tab.search("block1")
    tab.show("Layers")
    tab.frame.get_by_role("button", name="Show it").click()
    expect(tab.frame.get_by_role("row", selected=True)).to_contain_text("head")


def test_a_download_is_fetched_by_the_page_in_the_order_of_its_groups(open_tab):
    tab = open_tab(run="model", view="ops", q="block1", **{"ops.group": "type"})
    groups = tab.rows.locator(".path").all_text_contents()
    download = tab.download("CSV, filtered")
    assert download.url.startswith("blob:")
    assert download.suggested_filename.endswith("-filtered.csv")
    rows = csv.DictReader(io.StringIO(download.path().read_text()))
    assert list(dict.fromkeys(row["type"] for row in rows)) == groups


def test_the_graph_keeps_its_hit_and_the_keys_follow_it(open_tab):
    tab = open_tab(run="model", view="graph", **{"graph.scope": "step"})
    tab.search("block2")
    tab.frame.get_by_role("button", name="Next hit").click()
    expect(box(tab, "Backward")).to_have_attribute("aria-expanded", "true")
    active = tab.frame.locator(".box.active")
    expect(active).to_have_accessible_name(re.compile(r"^net.block2\s.*backward", re.DOTALL))
    tab.show("Ops")
    tab.show("Graph")
    expect(tab.frame.get_by_text("2 of 3 found")).to_be_visible()
    tab.frame.get_by_role("button", name="Forward", exact=True).click()
    expect(active).to_have_accessible_name(re.compile(r"^net.block2\s.*forward", re.DOTALL))
    expect(active).to_be_in_viewport()


def test_a_failed_request_keeps_the_drawing(open_tab):
    tab = open_tab(run="model", view="graph")
    opening = re.compile(r"/graph\?.*open=")
    tab.page.route(opening, lambda route: route.fulfill(status=422, json={"error": "Unreadable."}))
    box(tab, "net/block1").click()
    expect(tab.frame.get_by_role("alert")).to_contain_text("Unreadable.")
    expect(box(tab, "net/head")).to_be_visible()
    tab.page.unroute(opening)
    tab.frame.get_by_role("button", name="Try again").click()
    expect(box(tab, "net/block1/up")).to_be_visible()
    tab.expect_refusals()


def test_an_lstms_cell_is_drawn_inside_its_loop(open_tab, tf, tmp_path):
    from tests.support import drawn_steps

    model = tf.keras.Sequential([tf.keras.layers.LSTM(2, name="lstm")], name="net")
    drawn_steps.log_training(tmp_path, model, (2, 3, 4))
    with tensorboard("--logdir", tmp_path) as url:
        tab = open_tab(url, view="graph", q="lstm_cell")
        cell, loop = box(tab, "net/lstm/lstm_cell"), box(tab, "net/lstm/while")
        expect(cell).to_be_in_viewport()
        expect(loop).to_have_attribute("aria-expanded", "true")
        assert int(cell.get_attribute("aria-level")) == int(loop.get_attribute("aria-level")) + 1
        tab.page.goto("about:blank")
