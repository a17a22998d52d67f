"""`make bench`: us, XProf and the Graphs tab in turn on the same files, each in a new process."""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from playwright.sync_api import sync_playwright

from tb_opgraph.logdir import Logdir
from tb_opgraph.model import limits
from tests.support.chromium import launch_chromium
from tests.support.routes import Routes
from tests.support.tab import Tab, tab_url
from tests.support.tensorboard_server import tensorboard

XPROF = (
    "import sys; from xprof.convert.raw_to_tool_data import xspace_to_tool_data; "
    "assert xspace_to_tool_data([sys.argv[1]], 'framework_op_stats', {})[0]"
)
PATIENCE_MS = 600_000
WATCH_LONG_TASKS = """() => {
    window.longest = 0;
    new PerformanceObserver(list => {
        window.longest = Math.max(window.longest, ...list.getEntries().map(task => task.duration));
    }).observe({type: "longtask"});
}"""


def whole_process(*command):
    """Seconds and peak MiB."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{command} failed"
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def our_summary(run):
    return whole_process(Path(sys.executable).with_name("tb-opgraph"), "summary", run)


def xprof_table(python, run):
    """On a copy, because XProf leaves a cache beside the profile."""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(next(run.rglob("*.xplane.pb")), folder)
        return whole_process(python, "-c", XPROF, copy)


def medians(samples):
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def command_line(logs, python, repeats):
    # Once unmeasured, so that both sides have their bytecode and their files in the page cache.
    our_summary(logs / "long"), xprof_table(python, logs / "long")
    ours = {}
    for name in ("long", "densenet201"):
        turns = [
            (*our_summary(logs / name), *xprof_table(python, logs / name)) for _ in range(repeats)
        ]
        seconds, mib, peer_seconds, peer_mib = medians(turns)
        ratio = statistics.median(turn[2] / turn[0] for turn in turns)
        ours[name] = seconds
        print(
            f"summary of {name}: {seconds:.2f} s, {mib:.0f} MiB; XProf {peer_seconds:.2f} s, "
            f"{peer_mib:.0f} MiB; {ratio:.2f} times as fast, in {mib / peer_mib:.2f} of its memory"
        )
    seconds, mib = medians(our_summary(logs / "long10") for _ in range(repeats))
    print(
        f"summary of long10: {seconds:.2f} s, {mib:.0f} MiB; "
        f"{seconds / ours['long']:.1f} times as long as long"
    )


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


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
    """Page open to its first boxes, and opening the optimizer's scope."""
    nodes = page.locator("g.node")
    drawn = timed(lambda: (page.goto(f"{url}#graphs&run=."), appear(nodes)))
    names = nodes.evaluate_all("all => all.map(node => node.dataset.name)")
    functions = [int(name[6:]) for name in names if re.fullmatch(r"graph_\d+", name)]

    def open_scope(name):
        page.locator(f"g.node[data-name='{name}'] .nodeshape").first.dispatch_event("dblclick")
        appear(page.locator(f"g.node[data-name^='{name}/']"))

    # Each function of a trace that has several gets a box. The step is the last.
    step = f"graph_{max(functions)}/" if functions else ""
    if step:
        open_scope(step[:-1])
    return [drawn, timed(lambda: open_scope(f"{step}adam"))]


def pages(run, repeats):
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
            for _ in range(repeats)
        ]
    overview, unprepared, graph, group, pause, peer_graph, peer_group = medians(turns)
    for work, ours, theirs in [
        ("page open to a filled Overview", overview, peer_graph),
        ("the same without reading ahead", unprepared, peer_graph),
        ("page open to a drawn Graph", graph, peer_graph),
        ("slowest of eight groups to open", group, peer_group),
    ]:
        print(f"{work}: {ours:.2f} s; Graphs tab {theirs:.1f} s; {theirs / ours:.1f} times as fast")
    print(f"longest pause of the page while groups open: {pause * 1000:.0f} ms")


def table_requests(run):
    routes = Routes(Logdir.at(str(run)))
    table = {"run": ".", "plumbing": "show", "columns": ["name", "type", "layer", "self"]}
    routes.json("ops", **table)
    requests = [{"sort": key, "order": "desc"} for key in ("self", "name", "type", "layer")]
    requests += [{"phase": "backward"}, {"q": "conv3 mul"}, {"q": r"block\d+_1", "regex": 1}]
    requests += [{"sort": "name", "offset": 40_000}]
    seconds = [timed(lambda each=each: routes.json("ops", **table, **each)) for each in requests]
    print(
        "first sort, filter or page of densenet201: "
        f"median {statistics.median(seconds) * 1000:.0f} ms, slowest {max(seconds) * 1000:.0f} ms"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--xprof-python", required=True, help="a Python that has XProf")
    parser.add_argument("--logs", type=Path, default=Path(".bench"), help="written if missing")
    parser.add_argument("--only", choices=["command-line", "table", "pages"])
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    subprocess.run([sys.executable, "-m", "tests.benchmarks.workloads", options.logs], check=True)
    if options.only in (None, "command-line"):
        command_line(options.logs, options.xprof_python, repeats=7)
    if options.only in (None, "table"):
        table_requests(options.logs / "densenet201")
    if options.only in (None, "pages"):
        pages(options.logs / "densenet201", repeats=3)


if __name__ == "__main__":
    main()
