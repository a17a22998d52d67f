"""The report, opened from a file as its reader would."""

import re

import pytest
from playwright.sync_api import expect

from tb_opgraph.cli import main
from tests.support.page_logs import MARKUP
from tests.support.tab import accessibility_violations

LABELS = ("Layer", "Forward", "Backward", "Bwd ÷ fwd", "Time", "Share", "Ops")


@pytest.fixture
def open_file(browser):
    pages, problems = [], []

    def open_file(path, dark=False):
        page, url = browser.new_page(), path.as_uri()
        pages.append(page)
        page.emulate_media(color_scheme="dark" if dark else "light")
        page.on("request", lambda request: request.url == url or problems.append(request.url))
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.goto(url)
        return page

    yield open_file
    for page in pages:
        page.close()
    assert problems == []


def rows_of(page, section):
    rows = page.get_by_role("region", name=section, exact=True).locator("tr")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(c => c.textContent))")


def test_the_export_menus_report_has_the_tabs_table_and_a_graph(open_tab, open_file, tmp_path):
    tab = open_tab(run="model", view="layers")
    tab.download("HTML report").save_as(tmp_path / "report.html")
    page = open_file(tmp_path / "report.html")
    header, *rows = rows_of(page, "Layers")
    shown = len(tab.column("Layer"))
    assert shown > 10
    # The tab starts with some layers closed.
    reported = {tuple(row[header.index(label)] for label in LABELS) for row in rows}
    assert set(zip(*map(tab.column, LABELS), strict=True)) <= reported

    for name in ("Verdict", "Phases", "Costliest ops", "Memory"):
        expect(page.get_by_role("region", name=name, exact=True)).to_be_visible()
    page.get_by_role("treeitem", name=re.compile(r"^net.head\s")).click()
    expect(page.get_by_role("treeitem", name=re.compile(r"^net.head.MatMul\s"))).to_be_visible()
    assert accessibility_violations(page) == []


def test_names_stay_text_in_a_comparison(page_logs, open_file, tmp_path):
    paths = page_logs / "graph_only", page_logs / "markup", "-o", tmp_path / "report.html"
    assert main(["report", *map(str, paths)]) == 0
    page = open_file(tmp_path / "report.html", dark=True)
    assert f"{MARKUP}scale/Tanh" in [row[0] for row in rows_of(page, "Ops")]
    expect(page.get_by_role("tree", name="Graph of B")).to_contain_text("<img src=x")
    expect(page.locator("img")).to_have_count(0)
    assert accessibility_violations(page) == []


def test_the_export_menu_offers_the_comparison_that_is_on_view(open_tab, open_file, tmp_path):
    tab = open_tab(run="model", view="compare", **{"compare.b": "two_devices"})
    tab.download("HTML report of the comparison").save_as(tmp_path / "report.html")
    page = open_file(tmp_path / "report.html")
    expect(page.get_by_role("heading", level=1)).to_have_text("model → two_devices")
