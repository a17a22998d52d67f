"""Runs whose story is planted, with a busy machine's noise on top."""

import json
import re

import numpy as np
import pytest
from msgspec.structs import replace

from tb_opgraph.analysis.history import RunTimes, history_findings
from tb_opgraph.model.capture import LoaderNote, Source
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.history import History
from tb_opgraph.readers.history import read_history

LINES = [Source("/home/me/train.py", 10, "step"), Source("/home/me/train.py", 20, "planted")]
MIB = 1 << 20
each_seed = pytest.mark.parametrize("seed", range(20))


def run(seed, extra_ms=lambda n: 0, memory_mib=lambda n: 0, count=600, bucket=1, in_loader=0):
    """Steps of 10 ms. The first twelve are profiled, and the last 200 are in no bucket."""
    noise, steps = np.random.default_rng(seed), np.arange(count)
    extra = 1000.0 * np.array([extra_ms(n) for n in steps])
    hiccups = noise.exponential(15_000, count) * (noise.random(count) < 0.02)
    usual = 10_000 * noise.lognormal(0, 0.08, count) + hiccups
    memory = [round(MIB * (900 + memory_mib(n) + noise.random())) for n in steps]
    starts = [*range(12), *range(12, count - 200, bucket), *range(count - 200, count)]
    rows = np.split(steps, starts[1:])
    return History(
        steps=[len(row) for row in rows],
        step_us=[(usual + extra)[row].mean() for row in rows],
        slowest_us=[(usual + extra)[row].max() for row in rows],
        pause_us=[0.0] * len(rows),
        memory_bytes=[memory[row[-1]] for row in rows],
        host_memory_bytes=[memory[row[-1]] for row in rows],
        is_profiled=[row[0] < 12 for row in rows],
        samples=[[(0, usual[row].sum()), (1, extra[row].sum())] for row in rows],
        fetch_us=[extra[row].mean() * in_loader for row in rows],
        lines=LINES,
    )


def found(history):
    return {each.code: each for each in history_findings(RunTimes(history))}


@each_seed
@pytest.mark.parametrize(
    "story",
    [
        {},
        {"extra_ms": lambda n: 3000 * (n == 400)},
        {"extra_ms": lambda n: 30 * (n % 4 == 0)},
        {"extra_ms": lambda n: 20 * (200 < n < 300)},
        {"extra_ms": lambda n: 20 * (n < 200)},
        {"memory_mib": lambda n: min(n, 250)},
        {"memory_mib": lambda n: 500 * (n > 480)},
        {"memory_mib": lambda n: 2 * (n % 90)},
    ],
    ids=["steady", "once", "bursts", "passes", "speeds up", "cache", "jump", "epochs"],
)
def test_what_is_no_story(seed, story):
    assert found(run(seed, **story)) == {}


@each_seed
@pytest.mark.parametrize(("count", "bucket"), [(600, 1), (5000, 128)])
def test_a_checkpoint(seed, count, bucket):
    history = run(seed, lambda n: 400 * (n % 50 == 49), count=count, bucket=bucket)
    (finding,) = found(history).values()
    assert re.match(r"Every 50 steps training stalls for (39|40)\d ms", finding.message)
    assert "in planted (train.py:20)" in finding.message
    assert finding.saves_us == pytest.approx(8000, rel=0.1)
    assert RunTimes(history).steady_us == pytest.approx(10_200, rel=0.1)


@each_seed
@pytest.mark.parametrize("extra_ms", [lambda n: 30 * (n >= 400), lambda n: n / 20])
def test_a_slowdown(seed, extra_ms):
    (finding,) = found(run(seed, extra_ms)).values()
    assert (finding.code, "in planted (train.py:20)" in finding.message) == ("slows_down", True)
    if extra_ms(399) == 0:
        assert "from 10" in finding.message or "from 9.9" in finding.message
        assert finding.saves_us == pytest.approx(30_000 * 200 / 588, rel=0.1)


@each_seed
def test_a_leak_has_its_rate(seed):
    (finding,) = found(run(seed, memory_mib=lambda n: 2 * n + 300 * (n > 100))).values()
    assert finding.message.startswith("The process's memory grows by 2.0 MiB in each step")


@pytest.mark.parametrize("bucket", [1, 64])
def test_the_step_time_is_the_mean_of_the_unprofiled_steps(bucket):
    history = run(0, lambda n: 400 * (n % 50 == 49) + 900 * (n < 12), count=3000, bucket=bucket)
    right = np.average(history.step_us[12:], weights=history.steps[12:])
    assert RunTimes(history).mean_us == pytest.approx(right, rel=1e-4)


def test_steps_on_batches_that_queued_up_during_our_own_pause_do_not_count():
    queued = run(0, lambda n: 30 * (not 12 <= n < 18), count=240)
    assert RunTimes(queued).mean_us < RunTimes(replace(queued, resumed_at=[12])).mean_us
    assert np.flatnonzero(RunTimes(replace(queued, resumed_at=[12])).steps)[0] == 18
    assert "slows_down" in found(replace(run(0, lambda n: 30 * (n > 100)), resumed_at=[12]))


def test_a_one_off_stall_at_the_start_is_not_in_the_step_time():
    assert RunTimes(run(0, lambda n: 9000 * (n == 14))).mean_us == pytest.approx(10_300, rel=0.05)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"steps": [1, 1]}, "differ in length"),
        ({"step_us": [-1]}, "step_us"),
        ({"samples": [[[3, 1]]]}, "not listed"),
    ],
)
def test_a_damaged_file_is_named(change, cause):
    numbers = ("steps", "step_us", "slowest_us", "pause_us", "memory_bytes", "host_memory_bytes")
    whole = dict.fromkeys((*numbers, "fetch_us"), (1,)) | {"is_profiled": [False], "samples": [[]]}
    assert read_history("h", json.dumps({"version": 1, "history": whole}).encode()).steps
    with pytest.raises(LogError, match=f"h: the run's history is damaged.*{cause}"):
        read_history("h", json.dumps({"version": 1, "history": whole | change}).encode())


@pytest.mark.parametrize("bucket", [1, 8])
@pytest.mark.parametrize("keeps_workers", [False, True])
def test_a_stall_in_the_loader_gets_the_loaders_fix(bucket, keeps_workers):
    times = RunTimes(run(0, lambda n: 900 * (n % 40 == 39), bucket=bucket, in_loader=1))
    loader = LoaderNote("DataLoader", workers=4, keeps_workers=keeps_workers)
    [stall] = history_findings(times, loader)
    assert stall.message.startswith("Every 40 steps training waits for its loader for 9")
    assert ("persistent_workers" in stall.fix, "checkpoint" in stall.fix) == (
        not keeps_workers,
        False,
    )


@each_seed
@pytest.mark.parametrize("slow", [range(285, 300), range(120, 150)], ids=["end", "middle"])
def test_a_short_slow_stretch_counts_but_is_not_put_down_to_the_profiled_work(seed, slow):
    times = RunTimes(run(seed, extra_ms=lambda n: 40 * (n in slow), count=300))
    assert times.steady_us == pytest.approx(10_000, rel=0.06)
    added_us = times.mean_us - RunTimes(run(seed, count=300)).mean_us
    assert added_us == pytest.approx(40_000 * len(slow) / 288, rel=0.01)
