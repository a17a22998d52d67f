import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.chromium import launch_chromium
from tests.support.page_logs import page_logs  # noqa: F401
from tests.support.simulated_logs import simulated_logs  # noqa: F401
from tests.support.tab import Tab, tab_url
from tests.support.tensorboard_server import tensorboard

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    with sync_playwright() as playwright:
        chromium = launch_chromium(playwright, tmp_path_factory.mktemp("chromium"))
        yield chromium
        chromium.close()


@pytest.fixture(scope="session")
def server(page_logs):  # noqa: F811
    with tensorboard("--logdir", page_logs) as url:
        yield url


@pytest.fixture(scope="session")
def gpu_server(simulated_logs):  # noqa: F811
    with tensorboard("--logdir", simulated_logs) as url:
        yield url


@pytest.fixture
def open_tab(browser, request):
    """`open_tab(run="model", view="ops")`: the keywords are the tab's entries in the URL."""
    tabs = []

    def open_tab(server=None, dark=False, size=(1280, 800), notebook=None, **state):
        server = server or request.getfixturevalue("server")
        page = browser.new_page()
        page.set_viewport_size({"width": size[0], "height": size[1]})
        page.emulate_media(color_scheme="dark" if dark else "light")
        # TensorBoard stores its theme there, which must not pass from one test to the next.
        storage = {"origin": re.match("http://[^/]+", server)[0], "storageTypes": "local_storage"}
        browser.new_cdp_session(page).send("Storage.clearDataForOrigin", storage)
        tab = Tab(page, server, page.frame_locator("iframe") if notebook else page)
        tabs.append(tab)
        page.goto(notebook or tab_url(server, state))
        tab.settle()
        return tab

    yield open_tab
    problems = [problem for tab in tabs for problem in tab.problems]
    for tab in tabs:
        tab.page.close()
    assert problems == []
