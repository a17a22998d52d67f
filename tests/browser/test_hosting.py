"""The ways in which TensorBoard is started and embedded."""

import json
import shutil
import threading
from importlib.resources import files

import jsonschema
import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server
from werkzeug.wrappers import Response

from tb_opgraph.export.json_export import json_chunks
from tb_opgraph.logdir import Logdir
from tests.support.tensorboard_server import tensorboard

SCHEMA = json.loads(files("tb_opgraph.export").joinpath("snapshot.schema.json").read_bytes())


def filter_sort_open_and_download(tab):
    tab.show("Ops")
    tab.frame.get_by_role("button", name="Backward").click()
    heading = tab.frame.get_by_role("columnheader", name="Self time")
    tab.frame.get_by_role("button", name="Op", exact=True).click()
    heading.get_by_role("button").click()
    expect(heading).to_have_attribute("aria-sort", "descending")
    slowest = tab.column("Op")[0]
    tab.rows.first.click()
    expect(tab.panel.get_by_role("heading")).to_have_text(slowest)

    download = tab.download("JSON").path().read_bytes()
    export = json.loads(download)
    jsonschema.validate(export, SCHEMA)
    backward = [op for op in export["ops"] if op["phase"] == "backward" and op["timing"]]
    assert max(backward, key=lambda op: op["timing"]["self_us"])["name"] == slowest
    return download


def test_under_a_path_prefix_with_load_fast(open_tab, page_logs):
    flags = ["--logdir", page_logs, "--path_prefix=/prefix/tb", "--load_fast=true"]
    with tensorboard(*flags) as url:
        tab = open_tab(url, run="model")
        download = filter_sort_open_and_download(tab)
        tab.page.close()
    assert download == b"".join(json_chunks(Logdir.at(str(page_logs)).snapshot("model")))


def test_with_a_logdir_spec_and_tensorflow_without_load_fast(open_tab, page_logs):
    spec = f"small:{page_logs / 'graph_only'},big:{page_logs / 'model'}"
    with tensorboard("--logdir_spec", spec, "--load_fast=false", with_tensorflow=True) as url:
        tab = open_tab(url)
        assert json.loads(filter_sort_open_and_download(tab))["run"].startswith("big")
        tab.page.close()


def test_the_reload_button_picks_up_the_first_logs_and_keeps_the_place(
    open_tab, page_logs, tmp_path
):
    with tensorboard("--logdir", tmp_path) as url:
        tab = open_tab(url)
        reload = tab.page.locator("button.reload-button")
        expect(tab.frame.get_by_role("heading", name="No graph or profile")).to_be_visible()
        shutil.copytree(page_logs / "two_devices", tmp_path / "first")
        reload.click()
        tab.show("Ops")
        tab.rows.first.click()
        selected = tab.column("Op")[0]

        shutil.copytree(page_logs / "model", tmp_path / "second")
        reload.click()
        runs = tab.frame.get_by_label("Run", exact=True)
        expect(runs.get_by_role("option")).to_have_text(["first", "second"])
        expect(runs).to_have_value("first")
        expect(tab.panel.get_by_role("heading")).to_have_text(selected)

        shutil.copytree(page_logs / "graph_only", tmp_path / "third")
        tab.page.reload()
        expect(runs.get_by_role("option")).to_have_text(["first", "second", "third"])
        tab.page.close()


@pytest.fixture
def notebook(server):
    """A page on another port that embeds TensorBoard, as `%tensorboard` does."""
    html = f'<iframe src="{server}#opgraph" width="1100" height="750"></iframe>'
    host = make_server("127.0.0.1", 0, Response(html, mimetype="text/html"), threaded=True)
    threading.Thread(target=host.serve_forever).start()
    yield f"http://127.0.0.1:{host.server_port}/"
    host.shutdown()


def test_inside_a_notebooks_frame(open_tab, notebook):
    tab = open_tab(notebook=notebook)
    tab.problems[:] = [each for each in tab.problems if f"left the server: {notebook}" not in each]
    tab.pick("Run", "model")
    assert json.loads(filter_sort_open_and_download(tab))["run"] == "model"
