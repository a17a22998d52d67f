import collections

import pytest

from tb_opgraph.logdir import Logdir
from tests.support.routes import Routes


def events(answer):
    for lane in answer["lanes"]:
        for row in lane["rows"]:
            for op, duration, is_launch in zip(
                row["op"], row["duration_ns"], row["is_launch"], strict=True
            ):
                yield lane, answer["ops"]["name"][op], duration / 1000, is_launch


def test_the_steps_hold_every_run_of_every_op(routes, model):
    counts, totals = collections.Counter(), collections.Counter()
    for step in range(model.profiled_steps):
        for _, name, duration_us, _ in events(routes.json("timeline", run="model", step=step)):
            counts[name] += 1
            totals[name] += duration_us
    timed = {op.name: op.timing for op in model.ops if op.timing}
    assert counts == {name: timing.count for name, timing in timed.items()}
    assert totals == pytest.approx(
        {name: timing.total_us for name, timing in timed.items()}, abs=0.01
    )


def test_the_default_step_is_the_median(routes, model):
    lengths = [step.wall_us for step in model.steps]
    assert (
        lengths[routes.json("timeline", run="model")["step"]] == sorted(lengths)[len(lengths) // 2]
    )


def test_gpu_streams_are_lanes_with_the_kernel_time(real_logs):
    logdir = Logdir.at(str(real_logs / "tf2-multi-gpu"))
    routes, busy_us = Routes(logdir), collections.Counter()
    for step in range(len(routes.json("outline")["steps"])):
        for lane, _, duration_us, is_launch in events(routes.json("timeline", step=step)):
            busy_us[lane["device"]] += 0 if is_launch else duration_us
    assert busy_us["GPU:4"] == pytest.approx(15_023.8, abs=0.5)
