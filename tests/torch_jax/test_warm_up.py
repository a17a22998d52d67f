"""Work that only the first step does must not pass for that of every step."""

import json

import pytest
import torch
from torch import nn

import tb_opgraph
from tb_opgraph.logdir import Logdir
from tb_opgraph.report.of_snapshot import snapshot_report
from tb_opgraph.terminal.summary import summary_text
from tests.support.routes import Routes

STEPS = 8


def profile(folder, builds_a_table):
    model, x = nn.Linear(256, 256), torch.ones(256, 256)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
    handler = torch.profiler.tensorboard_trace_handler(str(folder))
    with torch.profiler.profile(on_trace_ready=handler) as profiler:
        for step in range(STEPS):
            if builds_a_table and not step:
                torch.randn(4_000_000).sort()
            optimizer.zero_grad()
            model(x).mean().backward()
            optimizer.step()
            profiler.step()


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder, threads = tmp_path_factory.mktemp("warm_up"), torch.get_num_threads()
    torch.set_num_threads(1)
    profile(folder / "cold", builds_a_table=True)
    profile(folder / "warm", builds_a_table=False)
    torch.set_num_threads(threads)
    return folder


def sort_us(ops, time_of):
    return sum(time_of(op) or 0 for op in ops if op["type"] == "aten::sort")


def test_the_summary_and_the_report_are_of_the_later_steps(logs):
    snapshot = tb_opgraph.load(logs / "cold")
    text = summary_text(snapshot)
    assert "aten::sort" not in text and "aten::mm" in text and "[warm_up]" in text
    assert f"steps {snapshot.warm_up + 1} to {STEPS}" in snapshot_report(snapshot).decode()


def test_the_tab_leaves_it_out_unless_that_step_is_picked_and_the_download_is_whole(logs):
    routes = Routes(Logdir.at(str(logs)))

    def costliest_type(**step):
        return routes.json("overview", run="cold", **step)["costliest"]["types"][0]["name"]

    assert costliest_type() != "aten::sort" == costliest_type(step=0)
    assert routes.json("outline", run="cold")["hidden_warm_up"] >= 1
    export = routes.json("export", run="cold")
    assert export["profiled_steps"] == STEPS
    assert sort_us(export["ops"], lambda op: op["timing"]["self_us"]) > 10_000


def test_an_export_blames_no_op_of_the_warm_up_and_compares_without_it(logs, tmp_path):
    path = tmp_path / "cold.json"
    path.write_text(json.dumps(tb_opgraph.to_dict(tb_opgraph.load(logs / "cold"))))
    text = summary_text(tb_opgraph.load(path))
    assert "sort" not in text.splitlines()[0] and "with the warm-up in the mean" in text
    for cold in (path, logs / "cold"):
        rows = tb_opgraph.compare(cold, logs / "warm").op_types
        assert [row.time.a_us for row in rows if row.a == "aten::sort"] == [0]
