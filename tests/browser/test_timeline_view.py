from playwright.sync_api import expect

import tb_opgraph

# Below the axis, the row of waits and a device's heading.
FIRST_ROW_Y = 90


def test_keys_and_pointer_select_events(open_tab, page_logs):
    ops = tb_opgraph.load(page_logs, run="model").ops_by_name
    tab = open_tab(run="model", view="timeline", dark=True)
    canvas, tip = tab.frame.get_by_role("application"), tab.frame.locator(".timeline-tip")
    canvas.press("ArrowRight")
    name = tip.locator("strong").inner_text()
    expect(tip).to_contain_text(ops[name].phase, ignore_case=True)
    assert tab.accessibility_violations() == []
    canvas.press("Enter")
    tab.expect_state("op", name)
    expect(tab.panel).to_be_visible()

    for x in range(10, 600, 7):
        canvas.hover(position={"x": x, "y": FIRST_ROW_Y})
        if tip.count() and (pointed := tip.locator("strong").inner_text()) != name:
            break
    canvas.click(position={"x": x, "y": FIRST_ROW_Y})
    tab.expect_state("op", pointed)


def test_zoom_pan_and_step_survive_a_reload(open_tab):
    tab = open_tab(run="model", view="timeline", step=1)
    canvas = tab.frame.get_by_role("application")

    def shown():
        tab.page.evaluate("new Promise(done => setTimeout(done, 50))")
        span, start, end = map(int, tab.state()["timeline.range"].split(","))
        return round(start / span, 1), round(end / span, 1)

    canvas.press("+")
    canvas.press("+")
    assert shown() == (0.4, 0.6)
    area = canvas.bounding_box()
    tab.page.mouse.move(area["x"] + area["width"] * 0.9, area["y"] + 10)
    tab.page.mouse.down()
    tab.page.mouse.move(area["x"] + area["width"] * 0.1, area["y"] + 10, steps=3)
    tab.page.mouse.up()
    assert shown() == (0.6, 0.8)
    tab.page.reload()
    expect(canvas).to_be_visible()
    assert shown() == (0.6, 0.8)
    tab.frame.get_by_role("button", name="Next step").click()
    tab.expect_state("step", "2")
    tab.expect_state("timeline.range", None)


def test_search_counts_ops_and_a_graph_alone_says_what_to_log(open_tab):
    tab = open_tab(run="model", view="timeline", q="TanhGrad")
    expect(tab.frame.get_by_text("2 ops found")).to_be_visible()
    tab.pick("Run", "graph_only")
    expect(tab.frame.locator("main")).to_contain_text("tb_opgraph.Callback")
