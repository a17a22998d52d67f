"""The checks for CI, on fixed samples."""

import re

import numpy as np
import pytest
from msgspec.structs import replace

from tb_opgraph import LogError, compare
from tb_opgraph.analysis.history import RunTimes, history_findings
from tb_opgraph.comparison.check import check_memory, check_time, repeated_step_times
from tb_opgraph.model.history import History
from tests.support.compare_samples import (
    JITTER,
    captured,
    chain,
    edited,
    steady,
    with_memory,
)


def ruling(a, b, percent=20, repeats=(), **options):
    return check_time(compare(a, b, **options), a, b, percent, repeats)


def outcome(*arguments, **options):
    return ruling(*arguments, **options).outcome


def steps(*pattern, count=50, start=0):
    """Over and over, with a little jitter."""
    jitter = np.random.default_rng(start).lognormal(0, 0.01, count)
    return np.resize(np.roll(pattern, start), count) * jitter


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (captured(1000), captured(1150), "passes"),
        (captured(1000), captured(500), "passes"),
        # No cause shows in the profile, or every op is slower alike.
        (captured(1000), captured(1300), "fails"),
        (captured(1000), captured(1300, 780, 2600), "fails"),
        # The machine was busy only while it profiled.
        (captured(1000), captured(1010, ops_us=1800, overhead_us=6000), "passes"),
        (captured(1000), captured(1200), "undecided"),
        (captured(1000), captured([1000, 990, 90_000, 1010, 1000, 1020]), "undecided"),
        (captured([1000]), captured([3000]), "undecided"),
        (captured([1000, 1001]), captured([3000, 3002]), "fails"),
        (captured(steps(10, 10, 10, 110)), captured(steps(10, 10, 10, 110, start=1)), "passes"),
        (captured(steps(10, 10, 10, 110)), captured(steps(10, 10, 10, 290, start=2)), "fails"),
        (captured(steps(30)), captured(steps(30, 60, start=1)), "fails"),
        (captured(steps(30)), captured(steps(*[30] * 9, 180, start=3)), "fails"),
        (captured(steps(*[30] * 9, 180)), captured(steps(30, start=3)), "passes"),
    ],
)
def test_the_step_times_alone_decide(a, b, expected):
    assert outcome(a, b) == expected


def test_a_run_passes_against_itself_however_much_it_varies():
    run = captured([1000, 9000, 500])
    assert outcome(run, run, 0) == "passes"


def test_in_doubt_it_says_how_many_steps_it_needs():
    def tried(count):
        random = np.random.default_rng(0)
        a, b = random.lognormal(7, 0.4, (2, count))
        return ruling(captured(a), captured(b * a.mean() / b.mean()))

    found = re.search(r"about (\d+) timed steps on each side; A has 8", tried(8).message)
    assert tried(int(found[1])).outcome == "passes"
    assert "too close to the limit" in ruling(captured(1000), captured(1200)).message


def test_repeats_take_the_place_of_steps():
    a, slow = captured(1000), captured(1300)
    unsteady = [(1000, 1300), (1200, 1050), (1050, 1000), (1250, 1100), (1000, 1020)] * 2
    assert outcome(a, slow, repeats=unsteady) == "passes"
    assert outcome(a, a, repeats=[(x, 1.5 * y) for x, y in unsteady]) == "fails"
    assert "captures on each side" in ruling(a, slow, repeats=unsteady[:3]).message
    assert outcome(a, slow, repeats=unsteady[:1]) == "fails"


def test_only_captures_of_the_same_step_are_repeats():
    newest, older = captured(1000), [captured(1100), captured(1200), captured(1300)]
    assert list(repeated_step_times(newest, older)) == [1000, 1100, 1200, 1300]
    older[1] = edited(older[1], "net/dense_2", flops=10)
    assert list(repeated_step_times(newest, older)) == [1000, 1100]


def profiled(wall_us, **fields):
    return chain(steady([100] * 6), wall_us=wall_us * JITTER, **fields)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (profiled(1000), profiled(3000), "fails"),
        # As when the event file was cut, and the unprofiled steps went with it.
        (captured(1000), profiled(3000), "undecided"),
        (captured(1000), profiled(1100), "passes"),
        (profiled(1000), captured(1500), "fails"),
        (profiled(3000), captured(1500), "undecided"),
        (profiled(1000), profiled(3000, all_ops_traced=True), "undecided"),
    ],
)
def test_the_profilers_overhead_is_neither_a_slowdown_nor_an_excuse(a, b, expected):
    found = ruling(a, b)
    assert found.outcome == expected
    assert ("holds the overhead of" in found.message) == (expected == "undecided")
    if b.step_us > a.step_us and expected == "undecided":
        comparison = compare(a, b)
        assert comparison.step_time.verdict is None and " slow" not in comparison.summary


@pytest.mark.parametrize("b", [captured(2000), profiled(900), profiled(5000, framework=None)])
def test_a_run_has_one_step_time_whatever_it_is_set_against(b):
    a = captured([1000, 1000, 1000, 1000, 91_000] * 2)
    assert compare(a, b).step_time.a_us == compare(b, a).step_time.b_us == a.step_us == 19_000


def test_per_example_allows_for_a_larger_batch():
    a = captured(1000, examples_per_step=256, batch=256)
    b = captured(1170, ops_us=900, examples_per_step=512, batch=512)
    assert "--per-example" in ruling(a, b, 10).message
    assert [outcome(*pair, per_example=True) for pair in ((a, b), (b, a))] == ["passes", "fails"]
    per_example = compare(a, b, per_example=True)
    assert per_example.step_time.a_us == pytest.approx(1000 / 256, abs=1e-5)
    assert {row.time.b_us for row in per_example.layers} == {round(150 / 512, 6)}
    assert {row.time.verdict for row in per_example.layers} == {"faster"}
    with pytest.raises(LogError, match=r"B .* does not say how many examples"):
        compare(a, chain(steady([100]), graph=False), per_example=True)


def stored_long_ago(layer_us, wall_us):
    """Cheap ops were traced in the first steps only, and a step ended with its last op."""
    step_us = steady(layer_us)
    step_us[np.asarray(layer_us) < 10, 3:] = 0
    return chain(step_us, wall_us=wall_us * JITTER, framework=None)


def captured_now(layer_us, plain_us, host_us=0.0):
    new = captured(plain_us, sum(layer_us), overhead_us=8000, host_us=host_us)
    return replace(new, ops=chain(steady(layer_us)).ops)


MODEL = [100.0] * 3 + [4.0] * 100


def test_ops_that_one_side_did_not_trace_count_on_neither():
    comparison = compare(stored_long_ago(MODEL, 1600), captured_now(MODEL, 1400))
    assert comparison.op_time.a_us == comparison.op_time.b_us == 300
    assert not [row for row in (*comparison.layers, *comparison.ops) if row.has_changed]
    assert comparison.wall_time.verdict is comparison.step_time.verdict is None
    assert "first release" in comparison.findings[0].message


def test_a_profile_that_lacks_cheap_ops_has_lost_no_layer():
    full, thin = (chain(steady(MODEL[:count]), graph=False) for count in (8, 3))
    thin = replace(thin, lacks_cheap_ops=True)
    comparison = compare(thin, full)
    assert not [row for row in (*comparison.layers, *comparison.ops) if row.has_changed]


STEP = chain(steady([100]))


@pytest.mark.parametrize(
    ("peaks", "device"),
    [
        ({"GPU": 1100, "CPU": 10}, None),
        ({"GPU": 1101, "CPU": 10}, "GPU:0"),
        ({"GPU": 500, "CPU": 40}, None),
        ({"CPU": 5000, "GPU": 1000}, "CPU:0"),
        ({"TPU": 2000}, "TPU:0"),
    ],
)
def test_memory_may_grow_as_far_as_allowed(peaks, device):
    a, b = with_memory(STEP, GPU=1000, CPU=10), with_memory(STEP, **peaks)
    found, message = check_memory(compare(a, b), a, b, 10)
    assert (found == "fails") == (f"on {device} grew" in message) == bool(device)


def in_use(start_mib, mib_per_step, until=200):
    """The profiled steps have the same peak, whatever piles up later."""
    used = [round((start_mib + mib_per_step * min(n, until)) * 2**20) for n in range(200)]
    ones = [1.0] * 200
    history = History(
        [1] * 200, ones, ones, [0.0] * 200, used, used, [False] * 200, [()] * 200, ones
    )
    findings = list(history_findings(RunTimes(history), None))
    return replace(with_memory(STEP, CPU=1000), history=history, findings=findings)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (in_use(400, 0), in_use(400, 4), "fails"),
        (with_memory(STEP, CPU=1000), in_use(400, 4), "fails"),
        (in_use(400, 2), in_use(400, 4), "fails"),
        (in_use(400, 4), in_use(400, 4), "passes"),
        (in_use(400, 4), in_use(400, 0), "passes"),
        (in_use(40_000, 0), in_use(40_000, 4), "passes"),
        # A cache that fills, and allocators that settle.
        (in_use(400, 0), in_use(400, 4, until=40), "fails"),
        (in_use(400, 4, until=40), in_use(400, 4, until=40), "passes"),
        (in_use(100, 0), in_use(100, 1, until=20), "passes"),
        # B only comes up to what A holds throughout, or has more from the start.
        (in_use(560, 0), in_use(400, 4, until=40), "passes"),
        (in_use(400, 0), in_use(560, 0), "passes"),
    ],
)
def test_growth_counts_although_the_profiled_steps_do_not_show_it(a, b, expected):
    assert check_memory(compare(a, b), a, b, 10).outcome == expected


def test_memory_is_not_passed_unseen():
    measured = with_memory(STEP, GPU=1000)
    for a, message in (
        (STEP, "A has no figures"),
        (with_memory(STEP, "shapes", GPU=9000), "only B"),
    ):
        found = check_memory(compare(a, measured), a, measured, 10)
        assert found.outcome == "undecided" and message in found.message
    failed = replace(STEP, out_of_memory=True)
    assert check_memory(compare(measured, failed), measured, failed, 10).outcome == "fails"


def test_a_capture_without_unprofiled_steps_is_told_to_run_longer():
    short = replace(captured(2000), unprofiled_steps_us=(), history=in_use(1, 0).history)
    assert "B's training ended before its capture did" in ruling(captured(1000), short).message
