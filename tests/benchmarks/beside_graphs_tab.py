"""Our tab and TensorBoard's Graphs tab in turn, in Chromium, each on a new server."""

import os
import re
import statistics
import time
from unittest import mock

from playwright.sync_api import sync_playwright

from tb_opgraph.logdir import Logdir
from tb_opgraph.model import limits
from tests.benchmarks.measuring import heading, medians, row, timed
from tests.support.chromium import launch_chromium
from tests.support.routes import Routes
from tests.support.tab import Tab, tab_url
from tests.support.tensorboard_server import tensorboard

TURNS = 3
PATIENCE_MS = 600_000
WATCH_LONG_TASKS = """() => {
    window.longest = 0;
    new PerformanceObserver(list => {
        window.longest = Math.max(window.longest, ...list.getEntries().map(task => task.duration));
    }).observe({type: "longtask"});
}"""


def appear(locator):
    """Playwright's own waiting looks only twice a second."""
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while not locator.count():
        assert time.monotonic() < deadline, f"{locator} did not appear"
        time.sleep(0.03)


def open_our_view(page, url, view, shown):
    tab = Tab(page, url, page)
    start = time.perf_counter()
    page.goto(tab_url(url, {"view": view}))
    appear(tab.frame.locator(shown))
    return tab, time.perf_counter() - start


def our_overview(page, url):
    return [open_our_view(page, url, "overview", "main table tbody tr")[1]]


def our_graph(page, url):
    """Page open to drawn, the slowest of several groups to open, and the longest pause."""
    tab, drawn = open_our_view(page, url, "graph", ".box")
    frame = tab.frame.owner.element_handle().content_frame()
    frame.evaluate(WATCH_LONG_TASKS)

    def open_group(group):
        count = tab.frame.locator(".box").count()
        label = group.get_attribute("id")
        start = time.perf_counter()
        group.dispatch_event("click")
        frame.wait_for_function(
            "([id, count]) => document.getElementById(id)?.ariaExpanded === 'true'"
            " && document.querySelectorAll('.box').length !== count",
            arg=[label, count],
        )
        return time.perf_counter() - start

    closed = tab.frame.locator("[role=treeitem][aria-expanded=false]")
    opening = [open_group(closed.first) for _ in range(4)]
    page.evaluate("location.hash += '&p.opgraph.graph.scope=step'")
    optimizer = closed.filter(has_text=re.compile("^.{0,2}Optimizer"))
    optimizer.wait_for()
    opening += [open_group(optimizer), *(open_group(closed.last) for _ in range(3))]
    return [drawn, max(opening), frame.evaluate("window.longest") / 1000]


def graphs_tab(page, url):
    """Page open to its first boxes."""
    return [timed(lambda: (page.goto(f"{url}#graphs&run=."), appear(page.locator("g.node"))))]


def graphs_tab_optimizer(page, url):
    graphs_tab(page, url)
    names = page.locator("g.node").evaluate_all("all => all.map(node => node.dataset.name)")
    functions = [int(name[6:]) for name in names if re.fullmatch(r"graph_\d+", name)]

    def open_scope(name):
        page.locator(f"g.node[data-name='{name}'] .nodeshape").first.dispatch_event("dblclick")
        appear(page.locator(f"g.node[data-name^='{name}/']"))

    # Each function of a trace that has several gets a box. The step is the last.
    step = f"graph_{max(functions)}/" if functions else ""
    if step:
        open_scope(step[:-1])
    return [timed(lambda: open_scope(f"{step}adam"))]


def pages(run):
    with sync_playwright() as playwright:
        browser = launch_chromium(playwright)

        def cold(measure, read_ahead=True):
            """The page is opened as soon as a new TensorBoard has printed its address."""
            settings = {} if read_ahead else {limits.READ_AHEAD.variable: "0"}
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.set_default_timeout(PATIENCE_MS)
            with mock.patch.dict(os.environ, settings), tensorboard("--logdir", run) as url:
                figures = measure(page, url)
                page.context.close()
                return figures

        turns = [
            # Our reading must not take the Graphs tab's processor.
            cold(our_overview)
            + cold(our_overview, False)
            + cold(our_graph)
            + cold(graphs_tab, False)
            for _ in range(TURNS)
        ]
        (peer_group,) = cold(graphs_tab_optimizer, False)
    overview, unprepared, graph, group, pause, peer_graph = medians(turns)
    heading("Work", "Ours", "Graphs tab", "Ratio")
    for work, ours, theirs in [
        ("Page open to a filled Overview", overview, peer_graph),
        ("Page open to a drawn Graph", graph, peer_graph),
        ("A filled Overview without reading ahead", unprepared, peer_graph),
        ("Opening a group: our slowest of eight, its `adam`", group, peer_group),
    ]:
        row(work, f"{ours:.2f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f} times as fast")
    row("Longest task on the page while groups open", f"{pause * 1000:.0f} ms", "", "")
    row("First sort, filter or page of all ops, on the server", table_requests(run), "", "")


def table_requests(run):
    routes = Routes(Logdir.at(str(run)))
    table = {"run": ".", "plumbing": "show", "columns": ["name", "type", "layer", "self"]}
    routes.json("ops", **table)
    requests = [{"sort": key, "order": "desc"} for key in ("self", "name", "type", "layer")]
    requests += [{"phase": "backward"}, {"q": "conv3 mul"}, {"q": r"block\d+_1", "regex": 1}]
    requests += [{"sort": "name", "offset": 40_000}]
    seconds = [timed(lambda each=each: routes.json("ops", **table, **each)) for each in requests]
    return (
        f"median {statistics.median(seconds) * 1000:.0f} ms, slowest {max(seconds) * 1000:.0f} ms"
    )
