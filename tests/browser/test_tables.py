"""The tables and the panel, with the long and nested names of a PyTorch capture."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.event_files import graph, graph_event, node, write_events
from tests.support.tensorboard_server import tensorboard

STORED = Path(__file__).parents[1] / "readers" / "pytorch" / "traces" / "capture"
# What is in sight of each name: its letters that lie within their clipping box.
IN_SIGHT = """paths => paths.map(path => {
    const texts = document.createTreeWalker(path, NodeFilter.SHOW_TEXT);
    let seen = "";
    while (texts.nextNode()) {
        const text = texts.currentNode, range = new Range();
        const clip = text.parentElement.closest(".path").getBoundingClientRect();
        for (let at = 0; at < text.length; at++) {
            range.setStart(text, at), range.setEnd(text, at + 1);
            if (range.getBoundingClientRect().left >= clip.left - 1) seen += text.data[at];
        }
    }
    return seen;
})"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    logs = tmp_path_factory.mktemp("tables")
    shutil.copytree(STORED, logs / "pytorch")
    name = "transformer/encoder/block_{}/multi_head_self_attention/output_projection/MatMul"
    nodes = (node(name.format(n), "MatMul", "x", "x") for n in range(8))
    write_events(logs / "long", graph_event(graph(node("x", "Placeholder"), *nodes)))
    with tensorboard("--logdir", logs) as url:
        yield url


def microseconds(text):
    number, _, unit = text.partition(" ")
    return float(number) * {"µs": 1, "ms": 1e3, "s": 1e6}[unit] if unit else 0


@pytest.mark.parametrize("dark", [False, True])
def test_long_names_keep_what_tells_them_apart_beside_the_panel(open_tab, url, dark):
    tab = open_tab(url, dark=dark, run="long", view="ops")
    tab.rows.filter(has_text="block_3").click()
    expect(tab.panel).to_contain_text("block_3")
    names = tab.rows.filter(has_text="block_").locator("td:first-child > .path")
    seen = names.evaluate_all(IN_SIGHT)
    assert [re.search(r"block_(\d)/.*MatMul$", text)[1] for text in seen] == list("01234567")
    assert not any("transformer/" in text for text in seen)
    assert tab.accessibility_violations() == []


def test_a_layers_row_adds_up_and_a_numbered_layer_shows_its_class(open_tab, url):
    tab = open_tab(url, run="pytorch", view="layers")
    assert "2 (Conv2d)" in tab.column("Layer")
    headings = tab.frame.locator(".grid th").all_text_contents()
    parts = [tab.column(label) for label in headings[1 : headings.index("Bwd ÷ fwd")]]
    assert len(parts) == 4
    for time, *cells in zip(tab.column("Time"), *parts, strict=True):
        assert sum(map(microseconds, cells)) == pytest.approx(microseconds(time), rel=0.01)


def test_a_pytorch_box_opens_a_panel_with_its_own_figures(open_tab, url):
    tab = open_tab(url, run="pytorch", view="graph", layer="block/2")
    tab.frame.get_by_role("treeitem").filter(has_text="2 (Conv2d)").click()
    box = tab.frame.get_by_role("treeitem").filter(has_text="aten::conv2d")
    box.click()
    forward = re.search("fwd (.+) · bwd", box.locator(".detail").text_content())[1]
    expect(tab.panel.get_by_label("Time per step")).to_contain_text(f"Time{forward},")
    expect(tab.panel.get_by_label("Backward ops")).to_contain_text("ConvolutionBackward0")
    expect(tab.panel).to_contain_text(re.compile("FLOPs[1-9]"))
    expect(tab.panel).to_contain_text(f"{box.locator('.tag').text_content()} of op time")


def test_an_empty_model_summary_says_why(open_tab, url):
    tab = open_tab(url, run="long", view="layers")
    note = tab.frame.get_by_role("status").filter(has_text="These columns are empty")
    expect(note).to_have_count(0)
    tab.frame.get_by_role("button", name="Model summary").click()
    expect(note).to_contain_text("no Keras model or PyTorch module")
    expect(note).to_contain_text("tb_opgraph.record")
    tab.pick("Run", "pytorch")
    expect(tab.frame.get_by_role("columnheader", name="Class")).to_be_visible()
    expect(note).to_have_count(0)
    expect(tab.frame.get_by_label("Snapshot")).to_contain_text(re.compile(r"21:45, steps \d to \d"))
