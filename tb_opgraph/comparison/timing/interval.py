"""The one statistical test: a confidence interval on the ratio of two mean times.

Steps are not independent: a machine is slow for a while, and a job logs every tenth step. The
means of long batches of whole periods nearly are, so they give the error of the mean (the method of
batch means). It is taken from the differences between neighbours, as von Neumann did, since a run
that slows down for good is slower and not noisy. Fieller's theorem turns two such errors into an
interval for the ratio.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tb_opgraph.model.comparison import CONFIDENCE, Interval

Values = NDArray[np.float64]
# A row for each thing, and a column for each step.
Samples = NDArray[np.float64]

# More would be shorter and so more correlated, and would hardly narrow the interval.
BATCHES = 10
# Steps are periodic if they correlate this much with the steps one period later.
_PERIODIC = 0.5
_TAIL = (1 - CONFIDENCE) / 2


class BatchMeans(NamedTuple):
    """An entry for each row of the samples."""

    mean: Values
    # The squared standard error. With one batch it is infinite.
    variance: Values
    # The true mean is no lower, however large the error.
    floor: Values
    batches: int


def _degrees_of_freedom(batches: int) -> float:
    """Fewer than there are differences, since neighbouring ones share a batch."""
    return 2 * (batches - 1) ** 2 / (3 * batches - 4)


def batch_means(samples: Samples) -> BatchMeans:
    steps = samples.shape[1]
    count, mean = min(steps, BATCHES), samples.mean(axis=1)
    edges = np.arange(count + 1) * steps // count
    sizes = np.diff(edges)
    means = np.add.reduceat(samples, edges[:-1], axis=1) / sizes
    squares = np.diff(means) ** 2 @ (1 / (1 / sizes[:-1] + 1 / sizes[1:])) / steps
    variance = squares / (count - 1) if count > 1 else np.full_like(mean, np.inf)
    # A stall widens the error on both sides of the mean, although it is no sign of faster steps.
    # The fastest batch bounds the mean: by the sign test, or among few by Markov's inequality.
    share = 1.0 if 0.5**count <= _TAIL else _TAIL ** (1 / count)
    return BatchMeans(mean, variance, share * means.min(axis=1), count)


def ratio_bounds(a: BatchMeans, b: BatchMeans) -> tuple[Values, Values]:
    """Of B over A. Swapping the sides gives the reciprocals."""
    if min(a.batches, b.batches) < 2:
        return np.zeros_like(a.mean), np.full_like(a.mean, np.inf)
    # Welch's degrees of freedom, for the difference between B and A times the ratio.
    shares = a.variance * b.mean**2 + 1e-30, b.variance * a.mean**2 + 1e-30
    of_a, of_b = _degrees_of_freedom(a.batches), _degrees_of_freedom(b.batches)
    degrees = sum(shares) ** 2 / (shares[0] ** 2 / of_a + shares[1] ** 2 / of_b)
    distinct, place = np.unique(np.round(degrees, 1), return_inverse=True)
    t = np.array(list(map(student_t, distinct.tolist())))[place]
    with np.errstate(divide="ignore", invalid="ignore"):
        return _lower_bound(a, b, t), 1 / _lower_bound(b, a, t)


def _lower_bound(a: BatchMeans, b: BatchMeans, t: Values) -> Values:
    """The ratio r at which B less r times A is as large as its own error."""
    up, down = t * np.sqrt(a.variance), np.minimum(t * np.sqrt(b.variance), b.mean - b.floor)
    room = b.mean**2 - down**2
    return np.where(
        room > 0, room / (a.mean * b.mean + np.sqrt((a.mean * down) ** 2 + room * up**2)), 0
    )


@cache
def student_t(degrees: float) -> float:
    """The two-sided critical value. With t = √degrees tan x, the density is a power of cos x."""
    edges = np.linspace(0, np.pi / 2, 4097)
    area = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(CONFIDENCE * area[-1], area, edges[1:]))


def period_of(steps: Values) -> int:
    """The lag of the highest autocorrelation, or 1. A period must be seen three times."""
    power = np.abs(np.fft.rfft(steps - steps.mean(), 2 * len(steps))) ** 2
    total, *by_lag = np.fft.irfft(power)[: len(steps) // 3 + 1].tolist()
    best = max(by_lag, default=0.0)
    return by_lag.index(best) + 1 if best > _PERIODIC * total else 1


def _of_whole_periods(steps: Values) -> BatchMeans:
    period = period_of(steps)
    return batch_means(steps[len(steps) % period :].reshape(-1, period).mean(axis=1)[None])


def step_interval(a: Values, b: Values) -> Interval:
    """For two series of step times. It always holds the ratio of their plain means."""
    if np.array_equal(a, b):
        return Interval(1.0, 1.0)  # One measurement on both sides, as a run and its export.
    [low], [high] = ratio_bounds(_of_whole_periods(a), _of_whole_periods(b))
    ratio = float(np.mean(b) / np.mean(a))
    return Interval(min(float(low), ratio), max(float(high), ratio))


def repeats_interval(a: Values, b: Values) -> Interval:
    """For the step times of captures that took turns, each of which is a batch of its own.

    A machine is slow for minutes, so on both sides of a turn, and that cancels in the paired
    t-test of the logarithms. Where pairing explains nothing, the sides count as independent.
    """
    one, other, turns = np.log(a), np.log(b), len(a)
    paired, unpaired = np.var(other - one, ddof=1), np.var(one, ddof=1) + np.var(other, ddof=1)
    variance, degrees = min((paired, turns - 1), (unpaired, 2 * turns - 2))
    middle, error = np.mean(other - one), student_t(degrees) * math.sqrt(variance / turns)
    ratio = float(np.mean(b) / np.mean(a))
    return Interval(min(math.exp(middle - error), ratio), max(math.exp(middle + error), ratio))


def samples_needed(a: Values, b: Values, limit: float) -> int:
    """On each side, to tell the ratio from `limit` in four tries of five, if it stays as it is."""
    fewest = min(len(a), len(b))
    if fewest < 2:
        return BATCHES
    one, other = _of_whole_periods(a), _of_whole_periods(b)
    variance = float(other.variance[0] * len(b) + limit**2 * one.variance[0] * len(a))
    gap = float(np.mean(b) - limit * np.mean(a))
    # With half as many, the interval would end at the limit.
    needed = 2 * student_t(_degrees_of_freedom(BATCHES)) ** 2 * variance / max(gap**2, 1e-30)
    return max(math.ceil(needed), 2 * fewest)
