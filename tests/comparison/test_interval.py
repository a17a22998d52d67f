"""The statistical test, against tables and against series whose true mean is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_opgraph.comparison.timing.interval import (
    period_of,
    repeats_interval,
    samples_needed,
    step_interval,
    student_t,
)


@pytest.mark.parametrize(
    ("degrees", "critical"), [(1, 12.706), (2, 4.303), (2.5, 3.575), (9, 2.262), (18, 2.101)]
)
def test_students_t_is_that_of_the_tables(degrees, critical):
    assert student_t(degrees) == pytest.approx(critical, abs=2e-3)


def independent(random, count):
    return random.lognormal(0, 0.2, count)


def correlated(random, count):
    """A slow spell of the machine lasts about ten steps."""
    kicks = random.normal(0, 0.05, count + 50)
    return 1 + np.convolve(kicks, 0.8 ** np.arange(51), "valid")


def periodic(random, count):
    is_stalled = (np.arange(count) + random.integers(7)) % 7 == 0
    return (1 + 10 * is_stalled) * random.lognormal(0, 0.03, count)


def stalling(random, count):
    return independent(random, count) + 10 * (random.random(count) < 0.05)


@pytest.mark.parametrize(
    ("series", "count"),
    [(independent, 3), (independent, 10), (correlated, 300), (periodic, 50), (stalling, 200)],
)
def test_the_interval_holds_the_true_ratio_as_often_as_it_says(series, count):
    random = np.random.default_rng(0)
    found = [step_interval(series(random, count), 1.3 * series(random, count)) for _ in range(400)]
    assert np.mean([each.low <= 1.3 <= each.high for each in found]) >= 0.92


def test_a_run_that_slows_down_for_good_is_slower():
    random = np.random.default_rng(0)
    later = np.where(np.arange(1000) < 600, 1, 4)
    assert step_interval(independent(random, 1000), later * independent(random, 1000)).low > 1.5


def test_a_period_is_no_noise():
    random = np.random.default_rng(0)
    found = [step_interval(periodic(random, 52), periodic(random, 52)) for _ in range(100)]
    assert max(each.high / each.low for each in found) < 1.15


@pytest.mark.parametrize("period", [2, 4, 10, 16])
def test_the_period_is_found(period):
    steps = np.resize([30.0] * (period - 1) + [90.0], 50)
    assert period_of(steps + np.random.default_rng(0).normal(0, 1, 50)) == period


def test_one_stall_neither_proves_a_slowdown_nor_hides_one():
    steady = np.linspace(99, 101, 20)
    stalled = np.append(steady[1:], 50_000)
    assert step_interval(steady, stalled).low < 1
    assert step_interval(steady, 1.5 * stalled).low > 1.4
    assert step_interval(stalled[-4:], steady).high < 3


times = st.lists(st.floats(1, 1e7), min_size=1, max_size=40).map(np.array)


@given(times, times)
def test_an_interval_holds_the_measured_ratio_and_a_swap_mirrors_it(a, b):
    forth, back = step_interval(a, b), step_interval(b, a)
    assert 0 <= forth.low <= b.mean() / a.mean() <= forth.high
    assert forth.low == pytest.approx(1 / back.high, rel=1e-6)


def test_as_many_steps_as_it_asks_for_mostly_settle_it():
    random, settled = np.random.default_rng(0), []
    for _ in range(200):
        a, b = independent(random, 10), independent(random, 10)
        count = samples_needed(a, b * 1.1 * a.mean() / b.mean(), 1.2)
        later = step_interval(independent(random, count), 1.1 * independent(random, count))
        settled.append(later.high <= 1.2)
    assert 0.7 < np.mean(settled) < 0.95


@pytest.mark.parametrize("turns", [3, 5, 10])
@pytest.mark.parametrize("machine", [0.0, 0.03, 0.3])
def test_repeats_hold_the_true_ratio_as_often_as_stated(turns, machine):
    """The machine slows both sides of a turn alike, and each capture has noise of its own."""
    random, held = np.random.default_rng(0), []
    for _ in range(1000):
        a, b = np.exp(random.normal(0, machine, turns) + random.normal(0, 0.05, (2, turns)))
        interval = repeats_interval(a, 1.5 * b)
        held.append(interval.low <= 1.5 <= interval.high)
    assert 0.93 <= np.mean(held) <= 0.985


def test_what_slows_both_sides_of_a_turn_does_not_widen_the_interval():
    a = np.array([100.0, 170, 120, 250, 90])
    interval = repeats_interval(a, 1.1 * a)
    assert (interval.low, interval.high) == pytest.approx((1.1, 1.1))
