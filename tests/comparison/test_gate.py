"""The checks for CI, on fixed samples."""

from dataclasses import replace

import numpy as np
import pytest

from tb_opgraph import LogError, compare
from tb_opgraph.comparison.gate import check_memory, check_time
from tb_opgraph.model.finding import Finding
from tests.support.compare_samples import (
    JITTER,
    captured,
    chain,
    edited,
    steady,
    timing,
    with_memory,
)


def fails(a, b, percent=20, **options):
    return check_time(compare(a, b, **options), percent).fails


@pytest.mark.parametrize(
    ("b", "expected"),
    [
        (captured(1000), False),
        (captured(1150), False),
        # The profiler's own cost hides this one in the profiled steps.
        (captured(1500, host_us=500), True),
        # The machine was busy while it profiled.
        (captured(1000, ops_us=1800, overhead_us=6000), False),
        (captured([1000, 990, 90_000, 1010, 1000, 1020]), False),
        (captured([1000, 5000, 990, 7000, 1010, 1000, 4000, 1020, 1000, 990]), False),
        # Every fifth step writes a summary.
        (captured([1000, 990, 1010, 1000, 90_000] * 2), True),
    ],
)
def test_the_plain_clock_decides(b, expected):
    assert fails(captured(1000), b) == expected


UNSTEADY = [1000, 1500, 1450, 1550, 1500, 1400, 1600, 1500]


@pytest.mark.parametrize(
    ("a", "b", "expected", "message"),
    [
        # Only the steps that B clocked were slow: its profile is as A's.
        (captured(1000), captured(1500), False, "passes as the machine's noise"),
        (captured(1000), captured(1900), True, "90.0% slower by the plain clock"),
        (captured(1000), captured(1300, 780, 2600), True, "the whole machine drifted"),
        # Most steps that A clocked were slow, which hides B's new callback.
        (captured(UNSTEADY), captured(1600, host_us=600), True, "new work or waits for 40%"),
        (captured(UNSTEADY), captured(1600), False, ""),
        # The new Python is slow only under the profiler.
        (captured(1000), captured(1050, host_us=600), False, ""),
    ],
)
def test_the_profile_tells_a_slower_step_from_an_unsteady_machine(a, b, expected, message):
    ruling = check_time(compare(a, b), 20)
    assert ruling.fails == expected and message in ruling.message


def test_one_op_that_got_slower_by_itself_is_a_cause():
    b = edited(captured(1300), "net/dense_2", timing=timing(400 * JITTER))
    assert fails(captured(1000), b)


def test_recurring_stalls_count_in_the_figures():
    time = compare(captured(1000), captured([1000, 1000, 1000, 1000, 91_000] * 2)).step_time
    assert (time.a_us, time.b_us, time.verdict) == (1000, 19_000, "slower")


def test_a_plain_clock_of_one_step_gives_way_to_the_profiled_steps():
    comparison = compare(captured([1000]), captured([3000]))
    assert comparison.judged_by == "wall_time" and not check_time(comparison, 20).fails


def test_per_example_allows_for_a_larger_batch():
    a = captured(1000, examples_per_step=256, batch=256)
    b = captured(1170, ops_us=900, examples_per_step=512, batch=512)
    assert "--per-example" in check_time(compare(a, b), 10).message
    assert not fails(a, b, 10, per_example=True) and fails(b, a, per_example=True)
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


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (captured_now(MODEL, 1400), False),
        (captured_now([us * 1.3 for us in MODEL], 1400), False),
        # The old steps left out the callback that this run has always had.
        (captured_now(MODEL, 41_400, host_us=40_000), False),
        (captured_now([200.0] * 3 + MODEL[3:], 1700), True),
        # An op that was too cheap to trace no longer is.
        (captured_now([*MODEL[:-1], 400.0], 1800), True),
        # No op shows this one, as if each step were traced anew.
        (captured_now(MODEL, 4000), True),
    ],
)
def test_an_old_baseline_is_held_to_what_both_have(new, expected):
    old = stored_long_ago(MODEL, 1600)
    assert fails(old, new) == expected
    assert not fails(new, old)
    assert "recorded_differently" in [finding.code for finding in compare(old, new).findings]


def test_ops_that_one_side_did_not_trace_count_on_neither():
    comparison = compare(stored_long_ago(MODEL, 1600), captured_now(MODEL, 1400))
    assert comparison.op_time.a_us == comparison.op_time.b_us == 300
    assert not [row for row in (*comparison.layers, *comparison.ops) if row.has_changed]
    assert comparison.wall_time.verdict is None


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
    fails, message = check_memory(compare(a, b), b, 10)
    assert fails == (f"on {device} grew" in message) == bool(device)


def test_memory_is_not_passed_unseen():
    measured = with_memory(STEP, GPU=1000)
    for a, message in (
        (STEP, "A has no figures"),
        (with_memory(STEP, "shapes", GPU=9000), "only B"),
    ):
        with pytest.raises(LogError, match=message):
            check_memory(compare(a, measured), measured, 10)
    failed = replace(STEP, out_of_memory=True, findings=[Finding("out_of_memory", "9 GiB.", "")])
    assert "9 GiB" in check_memory(compare(measured, failed), failed, 10).message
