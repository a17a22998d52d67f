"""The tab behind a proxy, in other environments, and in a notebook.

The last two need environments of their own, each with tb-opgraph installed. `make test` gives
them one. For others:

    TEST_PYTHONS=old/bin/python:xprof/bin/python pytest tests/browser/test_places.py
    TEST_NOTEBOOK_PYTHON=notebook/bin/python pytest tests/browser/test_places.py
"""

import contextlib
import http.client
import http.server
import json
import os
import signal
import subprocess
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.tab import Tab
from tests.support.tensorboard_server import START_SECONDS, tensorboard

PYTHONS = list(filter(None, os.environ.get("TEST_PYTHONS", "").split(os.pathsep)))
NOTEBOOK_PYTHON = os.environ.get("TEST_NOTEBOOK_PYTHON")
MOUNT = "/prefix/proxy/6006"


def visit_every_view_and_download(tab):
    tab.pick("Run", "model")
    tab.show("Graph")
    expect(tab.frame.locator("main svg text").first).to_be_visible()
    for view in ("Overview", "Layers", "Timeline", "Devices", "Ops"):
        tab.show(view)
    assert tab.column("Op")
    export = json.loads(tab.download("JSON").path().read_bytes())
    assert export["run"] == "model"
    assert any(op["phase"] == "backward" and op["timing"] for op in export["ops"])


@contextlib.contextmanager
def reverse_proxy(server):
    """Strips a prefix of which TensorBoard knows nothing, as jupyter-server-proxy does."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{MOUNT}/"):
                return self.send_error(404)
            upstream = http.client.HTTPConnection(urlsplit(server).netloc)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            upstream.request(self.command, self.path.removeprefix(MOUNT), body, dict(self.headers))
            with contextlib.closing(upstream), contextlib.suppress(ConnectionError):
                response = upstream.getresponse()
                self.send_response(response.status)
                for name, value in response.getheaders():
                    if name.lower() != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(response.read())
            return None

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}{MOUNT}/"
        proxy.shutdown()


def test_behind_a_reverse_proxy(open_tab, server):
    with reverse_proxy(server) as url:
        tab = open_tab(url)
        visit_every_view_and_download(tab)
        tab.page.close()


@pytest.mark.parametrize("python", PYTHONS)
def test_in_another_environment(open_tab, page_logs, python):
    """TensorBoard imports TensorFlow and XProf if the environment has them."""
    with tensorboard("--logdir", page_logs, with_tensorflow=True, python=python) as url:
        tab = open_tab(url)
        visit_every_view_and_download(tab)
        tab.page.close()


@contextlib.contextmanager
def jupyter(folder):
    """Yields its server's details. All that it and TensorBoard write stays in `folder`."""
    names = ("TMPDIR", "IPYTHONDIR", *(f"JUPYTER_{n}_DIR" for n in ("RUNTIME", "DATA", "CONFIG")))
    path = f"{Path(NOTEBOOK_PYTHON).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | dict.fromkeys(names, str(folder)) | {"PATH": path}
    command = [NOTEBOOK_PYTHON, "-m", "notebook", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    process = subprocess.Popen(command, cwd=folder, env=environment)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not (folder / f"jpserver-{process.pid}-open.html").exists():
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        yield json.loads((folder / f"jpserver-{process.pid}.json").read_text())
    finally:
        process.terminate()
        process.wait()
        for info in folder.glob(".tensorboard-info/*.info"):
            with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                os.kill(json.loads(info.read_text())["pid"], signal.SIGTERM)


@pytest.mark.skipif(not NOTEBOOK_PYTHON, reason="set TEST_NOTEBOOK_PYTHON")
def test_in_a_jupyter_notebook(browser, page_logs, tmp_path):
    source = (
        f"%load_ext tensorboard\n%tensorboard --logdir {page_logs} --host 127.0.0.1 --port 0\n"
        f"import tb_opgraph\ntb_opgraph.load({str(page_logs / 'model')!r})"
    )
    cell = {"cell_type": "code", "source": source, "metadata": {}, "outputs": []}
    notebook = {
        "nbformat": 4,
        "nbformat_minor": 4,
        "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3"}},
        "cells": [cell | {"execution_count": None}],
    }
    (tmp_path / "view.ipynb").write_text(json.dumps(notebook))
    with jupyter(tmp_path) as server, browser.new_page() as page:
        page.set_viewport_size({"width": 1400, "height": 1200})
        page.goto(f"{server['url']}notebooks/view.ipynb?token={server['token']}")
        code = page.locator(".jp-CodeCell").first
        for _ in range(START_SECONDS):  # until the kernel is connected, a cell does not run
            code.locator(".cm-content").press("Control+Enter")
            page.wait_for_timeout(1000)
            if code.locator(".jp-InputPrompt").inner_text().strip("[ ]:"):
                break
        frame = page.locator("iframe[id^=tensorboard-frame][src]")
        host = frame.content_frame
        host.get_by_text("Op Graph").first.click(timeout=60_000)
        tab = Tab(page, frame.get_attribute("src"), host)
        visit_every_view_and_download(tab)
        expect(code.locator(".jp-RenderedHTML table").first).to_contain_text("backward")
        assert [problem for problem in tab.problems if server["url"] not in problem] == []
