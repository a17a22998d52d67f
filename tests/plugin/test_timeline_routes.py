import collections
import json
from types import SimpleNamespace

import pytest

import tb_opgraph
from tb_opgraph.logdir import Logdir
from tests.support.gpu_simulator import Training, write_traces
from tests.support.routes import Routes
from tests.support.simulated_logs import LATE_RANK


def events(answer):
    for group in answer["groups"]:
        for lane in group["lanes"]:
            for row in lane["rows"]:
                for values in zip(*row.values(), strict=True):
                    event = SimpleNamespace(**dict(zip(row, values, strict=True)))
                    vars(event).update(answer["items"][event.item], group=group["name"])
                    event.lane, event.end_ns = lane["name"], event.start_ns + event.duration_ns
                    event.is_own = str(event.step) not in group["other_steps"]
                    yield event


def test_the_steps_hold_every_run_of_every_op(routes, model):
    counts, totals = collections.Counter(), collections.Counter()
    for step in range(model.profiled_steps):
        for event in events(routes.json("timeline", run="model", step=step)):
            if event.kind == "op" and event.is_own:
                counts[event.name] += 1
                totals[event.name] += event.duration_ns / 1000
    timed = {op.name: op.timing for op in model.ops if op.timing}
    assert counts == {name: timing.count for name, timing in timed.items()}
    assert totals == pytest.approx(
        {name: timing.total_us for name, timing in timed.items()}, abs=0.01
    )


def test_the_default_step_is_the_median(routes, model):
    lengths = sorted(step.wall_us for step in model.steps if step.steady)
    shown = model.steps[routes.json("timeline", run="model")["step"]]
    assert shown.wall_us == lengths[len(lengths) // 2]


def test_gpu_streams_are_lanes_with_the_kernel_time(real_logs):
    answer = Routes(Logdir.at(str(real_logs / "tf2-multi-gpu"))).json("timeline")
    kernels = (each for each in events(answer) if (each.group, each.kind) == ("GPU:4", "op"))
    assert sum(each.duration_ns for each in kernels) / 1000 == pytest.approx(15_023.8, abs=0.5)


@pytest.mark.parametrize(("step", "earlier_kind"), [(0, "leftover"), (3, "op")])
def test_a_busy_gpu_is_busy_from_the_first_launch_on(
    gpu_routes, simulated_logs, step, earlier_kind
):
    answer = gpu_routes.json("timeline", run="one_gpu", step=step)
    first, last = answer["first_ns"], answer["last_ns"]
    assert first < -answer["wall_ns"] / 2 and last == answer["wall_ns"]
    kernels = [each for each in events(answer) if each.lane == "Stream 7"]
    busy = sum(min(each.end_ns, last) - max(each.start_ns, first) for each in kernels)
    assert busy > 0.97 * (last - first)
    before = [each for each in kernels if each.end_ns < 0]
    assert earlier_kind in {each.kind for each in before}
    assert not any(each.is_own and each.kind == "op" for each in before)
    assert any("gemm" in getattr(each, "kernel", "") for each in kernels)


def test_the_users_spans_have_a_lane_and_group_the_ops(gpu_routes, routes):
    spans = [e for e in events(gpu_routes.json("timeline", run="one_gpu")) if e.kind == "span"]
    assert {(each.lane, each.name) for each in spans} == {("Your spans", "forward")}
    page = gpu_routes.json("ops", run="one_gpu", group="span")
    groups = {row["group"]["name"]: row["group"]["self"] for row in page["rows"]}
    assert groups["forward"] == pytest.approx(page["phases"]["forward"]["self"])

    def offered(routes, run):
        keys = {each["key"] for each in routes.json("op_choices", run=run)["columns"]}
        return keys & {"span", "rank_spread", "critical"}

    assert offered(gpu_routes, "job") == {"span", "rank_spread", "critical"}
    assert (offered(routes, "model"), offered(routes, "graph_only")) == ({"critical"}, set())


def test_ranks_are_on_one_clock(gpu_routes):
    answer = gpu_routes.json("timeline", run="job", ranks="7,0,5")
    assert [group["name"].split(" on ")[0] for group in answer["groups"]] == [
        "Rank 7", "Rank 0", "Rank 5",
    ]  # fmt: skip
    ends = collections.defaultdict(list)
    for each in events(answer):
        if each.is_own and "nccl" in getattr(each, "kernel", ""):
            ends[each.group].append(each.end_ns)
    first, *others = map(sorted, ends.values())
    assert len(first) == 2 and others == [pytest.approx(first, abs=2000)] * 2
    assert gpu_routes.json("timeline", run="job")["ranks"][1] == LATE_RANK
    assert gpu_routes.get("timeline", run="job", ranks="8").status_code == 404


def test_the_critical_path_has_the_kernels_only_where_they_set_the_pace(tmp_path):
    write_traces(Training(), tmp_path / "busy")
    write_traces(Training(kernel_us=5.0), tmp_path / "idle")
    routes, shares = Routes(Logdir.at(str(tmp_path))), {}
    for run in ("busy", "idle"):
        answer = routes.json("timeline", run=run, step=2, critical=1)
        marked = (each for each in events(answer) if each.is_critical and each.is_own)
        shares[run] = sum(each.duration_ns for each in marked) / answer["wall_ns"]
    assert shares["busy"] > 0.95 and shares["idle"] < 0.15


def test_a_rank_that_marks_no_steps_is_drawn_beside_the_others(tmp_path):
    file = write_traces(Training(ranks=2), tmp_path) / "rank1.pt.trace.json"
    trace = json.loads(file.read_text())
    marks = ("ProfilerStep", "Optimizer", "enumerate")
    trace["traceEvents"] = [e for e in trace["traceEvents"] if not e["name"].startswith(marks)]
    file.write_text(json.dumps(trace))
    routes = Routes(Logdir.at(str(tmp_path)))
    assert len(tb_opgraph.load(tmp_path).ranks) == len(routes.json("ranks")["ranks"]) == 2
    assert len(routes.json("timeline", critical=1)["groups"]) == 2
