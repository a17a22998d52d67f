import re
from itertools import combinations
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import tb_opgraph
from tests.support.page_logs import MARKUP
from tests.support.tensorboard_server import tensorboard


def box(tab, name):
    """A box's accessible name starts with the full name of its op or layer."""
    escaped = re.escape(name).replace("/", r"\/")
    return tab.frame.get_by_role("treeitem", name=re.compile(f"^{escaped} "))


def press(tab, name):
    box(tab, name).click()
    tab.settle()


def save(tab, kind):
    tab.frame.get_by_role("button", name="Save graph").click()
    with tab.page.expect_download() as started:
        tab.frame.get_by_role("button", name=kind).click()
    return started.value.path().read_text(encoding="utf-8")


def assert_legible(tab):
    """No box, port or label lies on another, and the text of a box stays inside it."""
    measure = "all => all.map(e => e.getBoundingClientRect().toJSON())"
    things = tab.frame.locator(".box .body, .port rect, .edge text").evaluate_all(measure)
    for a, b in combinations(things, 2):
        across = min(a["right"], b["right"]) - max(a["left"], b["left"])
        assert across < 1 or min(a["bottom"], b["bottom"]) - max(a["top"], b["top"]) < 1
    assert not tab.frame.locator(".box text").evaluate_all(
        """all => all.filter(text => {
            const { x, width } = text.getBBox();
            return x < 0 || x + width > text.parentNode.querySelector('.body').getBBox().width;
        }).map(text => text.textContent)"""
    )


def test_open_a_subclassed_model_down_to_a_dense_and_reload(open_tab):
    tab = open_tab(run="model", view="graph")
    expect(box(tab, "net/block1")).to_contain_text(re.compile("fwd .+ bwd .+ opt "))
    expect(box(tab, "net/head")).to_be_in_viewport()
    for name in ["net/block1", "net/block1/up", "net/block1/up/MatMul"]:
        press(tab, name)
    expect(tab.panel).to_contain_text("net/block1/up/MatMul")
    expect(box(tab, "net/embed")).to_have_accessible_name(re.compile("feeds the selection"))
    expect(box(tab, "net/head")).to_have_accessible_name(re.compile("follows the selection"))
    assert_legible(tab)
    assert tab.accessibility_violations() == []

    before = box(tab, "net/block1/up/MatMul").bounding_box()
    tab.page.reload()
    expect(box(tab, "net/block1/up/MatMul")).to_have_attribute("aria-selected", "true")
    assert box(tab, "net/block1/up/MatMul").bounding_box() == pytest.approx(before, abs=2)


def test_keys_walk_open_select_and_zoom(open_tab):
    tab = open_tab(run="model", view="graph", layer="net/head", dark=True)
    expect(box(tab, "net/head")).to_have_attribute("aria-selected", "true")
    tree = tab.frame.get_by_role("tree")
    tree.press("ArrowRight")
    expect(box(tab, "net/head")).to_have_attribute("aria-expanded", "true")
    tree.press("ArrowDown")
    tree.press("Enter")
    tab.expect_state("op", "net/head/MatMul")
    tab.settle()
    assert tab.accessibility_violations() == []

    for _ in range(4):
        tree.press("+")
    expect(box(tab, "net/embed")).not_to_be_in_viewport()
    tab.frame.get_by_role("img", name="Minimap").click(position={"x": 15, "y": 3})
    expect(box(tab, "net/head/MatMul")).not_to_be_in_viewport()
    tree.press("0")
    expect(box(tab, "net/embed")).to_be_in_viewport()
    expect(box(tab, "net/head/MatMul")).to_be_in_viewport()


def test_search_opens_the_way_also_into_the_backward_pass(open_tab):
    tab = open_tab(run="model", view="graph")
    tab.search("Tanh")
    expect(box(tab, "net/block1/up/Tanh")).to_be_in_viewport()
    tab.frame.get_by_role("button", name="Next hit").click()
    expect(box(tab, "net/block2/up/Tanh")).to_be_in_viewport()
    expect(box(tab, "net/block1")).to_have_attribute("aria-expanded", "false")
    tab.search("block1 TanhGrad")
    expect(box(tab, "gradient_tape/net/block1/up/TanhGrad")).to_be_in_viewport()
    tab.expect_state("graph.scope", "backward")
    assert_legible(tab)


def test_enter_goes_to_the_next_hit_which_is_marked(open_tab):
    tab = open_tab(run="model", view="graph")
    current, field = tab.frame.locator(".box[aria-current]"), tab.frame.get_by_role("searchbox")
    tab.search("Tanh")
    for key, name in [("Enter", "block1"), ("Shift+Enter", "block2"), (None, "block1")]:
        expect(current).to_have_accessible_name(re.compile(f"^net.{name}.up.Tanh "))
        expect(current).to_be_in_viewport()
        if key:
            field.press(key)
    tab.search("block1 TanhGrad")
    expect(current).to_have_accessible_name(re.compile("^gradient_tape.net.block1.up.TanhGrad "))


def test_the_file_with_every_op_has_every_op(open_tab, page_logs):
    dot = save(open_tab(run="model", view="graph"), "DOT, with every op")
    names = [op.name for op in tb_opgraph.load(page_logs / "model").ops]
    assert sorted(re.findall('tooltip="(.*)"', dot)) == sorted(names)


def test_the_whole_step_by_device_and_by_phase(open_tab):
    tab = open_tab(run="two_devices", view="graph")
    tab.pick("Colour by", "device")
    expect(box(tab, "decoder")).to_contain_text("CPU:1")
    expect(box(tab, "encoder")).to_contain_text("CPU:0")
    tab.frame.get_by_role("button", name="Whole step").click()
    tab.pick("Colour by", "phase")
    press(tab, "Backward")
    expect(box(tab, "decoder").locator(".tag")).to_have_text("backward")


def test_markup_stays_text_in_the_page_and_in_the_files(open_tab):
    tab = open_tab(run="markup", view="graph", op=f"{MARKUP}scale/Tanh")
    expect(tab.frame.get_by_role("treeitem", selected=True)).to_contain_text(MARKUP)
    svg = ElementTree.fromstring(save(tab, "SVG"))
    assert {element.tag.partition("}")[2] for element in svg.iter()} == {
        "svg", "g", "rect", "path", "text", "title",
    }  # fmt: skip
    assert any(f"{MARKUP}scale/Tanh" in title.text for title in svg.findall(".//{*}title"))
    assert all(text.get("fill").startswith("rgb") for text in svg.findall(".//{*}text"))
    assert "<img src=x onerror=alert(1)>&amp;amp;\\\"'" in save(tab, "DOT, as drawn")


def test_a_profile_without_a_graph_says_so(open_tab):
    tab = open_tab(run="profile_only", view="graph")
    expect(tab.frame.get_by_text("so there are no edges")).to_be_visible()
    expect(box(tab, "net/block2")).to_contain_text("bwd")
    assert_legible(tab)


def test_keras_json_and_graphs_that_are_deep_or_dense(open_tab, tf, tmp_path):
    from tests.support import drawn_steps

    def dense(x):
        seen = [x]
        for _ in range(45):
            seen.append(tf.add_n([*seen, x]))
        return seen[-1]

    drawn_steps.log_keras_json(tmp_path / "keras", drawn_steps.branching_model())
    drawn_steps.log_function(tmp_path / "dense", dense)
    names = [f"stage{s}_conv{c}" for s in range(20) for c in range(8)]
    drawn_steps.log_function(tmp_path / "deep", drawn_steps.residual_stack(names))
    with tensorboard("--logdir", tmp_path) as url:
        tab = open_tab(url, run="keras/train", view="graph")
        expect(box(tab, "net/join")).to_contain_text("Concatenate")
        expect(tab.frame.locator(".edge text", has_text="?×11")).to_be_visible()

        tab.pick("Run", "deep")
        tab.search("stage17_conv3")
        expect(box(tab, "net/stage17_conv3")).to_be_in_viewport()
        expect(tab.frame.get_by_role("treeitem")).to_have_count(2 + 20 + 2 * 8)
        assert_legible(tab)

        tab.search("")
        tab.pick("Run", "dense")
        expect(tab.frame.locator(".edge.loose").first).to_be_attached()
        assert_legible(tab)
        tab.page.goto("about:blank")
