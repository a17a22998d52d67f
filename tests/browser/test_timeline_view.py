from playwright.sync_api import expect

import tb_opgraph
from tests.support.gpu_simulator import Training, write_traces
from tests.support.tensorboard_server import tensorboard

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


def test_lanes_fold_and_the_view_keeps_its_height(open_tab, gpu_server):
    tab = open_tab(gpu_server, run="job", view="timeline", size=(1280, 600))
    lanes, scroller = (
        tab.frame.locator(".timeline-names .lane"),
        tab.frame.locator(".timeline-lanes"),
    )
    for count, rank in enumerate(("1", "7"), 3):
        tab.pick("Add a rank", rank)
        expect(tab.frame.locator(".timeline-names .heading")).to_have_count(count)
    unfolded = lanes.count()
    tab.frame.get_by_role("button", name="Rank 1 on", expanded=True).click()
    expect(lanes).to_have_count(unfolded * 3 // 4)
    assert tab.accessibility_violations() == []
    scroller.evaluate("element => element.scrollTo(0, 150)")
    tab.page.wait_for_function("location.hash.includes('timeline.top=14%2C')")
    for leave in (
        tab.frame.get_by_role("button", name="Previous step").click,
        lambda: (tab.show("Ops"), tab.show("Timeline")),
        tab.page.reload,
    ):
        leave()
        tab.settle()
        expect(scroller).to_have_js_property("scrollTop", 150)


def opacity_of_the_stream(tab):
    """The mean along its lane, as a share of that of the darkest phase on white."""
    tab.settle()
    tab.page.evaluate("new Promise(done => setTimeout(done, 100))")
    lane = tab.frame.locator(".timeline-names .lane", has_text="Stream 7").bounding_box()
    canvas = tab.frame.get_by_role("application")
    y = lane["y"] + 6 - canvas.bounding_box()["y"]
    pixels = canvas.evaluate(
        "(canvas, y) => [...canvas.getContext('2d').getImageData(0, y, canvas.width, 1).data]", y
    )
    faintest = (min(pixels[at : at + 3]) for at in range(0, len(pixels), 4))
    return 1 - sum(faintest) / (255 * len(pixels) / 4)


def test_a_lane_is_as_dark_as_it_is_busy_and_fades_off_the_critical_path(open_tab, tmp_path):
    for run, kernel_us in (("idle", 1.0), ("busy", 60.0)):
        write_traces(Training(layers=400, steps=3, kernel_us=kernel_us), tmp_path / run)
    with tensorboard("--logdir", tmp_path) as server:
        tab = open_tab(server, run="busy", view="timeline")
        assert opacity_of_the_stream(tab) > 0.8
        tab.pick("Run", "idle")
        tab.expect_state("run", "idle")
        idle = opacity_of_the_stream(tab)
        assert 0.02 < idle < 0.2
        tab.frame.get_by_label("Critical path").check()
        expect(tab.frame.locator(".timeline-note")).to_be_visible()
        assert opacity_of_the_stream(tab) < idle / 2
