"""Tells a real change in time from the spread between steps, and from drift between profiles."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tb_opgraph.model.comparison import Side, TimeChange, Verdict

# One row per thing, one column per profiled step.
Samples = NDArray[np.float64]
Values = NDArray[np.float64]

MIN_STEPS = 3
MIN_PEERS = 5
_MAX_BANDS = 8
# Student's t at 97.5%, by degrees of freedom.
_DEGREES = np.array([1, 1.5, 2, 3, 4, 5, 7, 10, 20, 60, 1000])
_CRITICAL_T = np.array([12.71, 6.02, 4.30, 3.18, 2.78, 2.57, 2.36, 2.23, 2.09, 2.00, 1.96])
# From the slowest step that is kept of one side to the fastest of the other.
_PLAIN_GAP = np.log(1.5)
# In standard deviations of the peers' shifts, and at most this factor.
_SCATTERS, _MAX_SCATTER = 3.0, np.log(2.0)
# A stall takes this many times as long as the other side's slowest step, and this much longer:
# more than a busy machine's scheduler holds a step up.
_STALL_FACTOR, _STALL_US = 3.0, 20_000.0
_VERDICTS: tuple[Verdict, ...] = ("noise", "slower", "faster")


@dataclass(frozen=True, slots=True)
class Tolerance:
    """Two profiles differ by more than the steps of one do. Within these factors, B is as A."""

    faster: float
    slower: float
    least_us: float = 0.0


@dataclass(frozen=True, slots=True)
class Scale:
    """What each side's time per step is divided by: 1, or its examples."""

    a: int = 1
    b: int = 1

    @staticmethod
    def of(a: Side, b: Side) -> "Scale":
        return Scale(a.examples_per_step or 1, b.examples_per_step or 1)

    @property
    def decimals(self) -> int:
        """Differences are no finer than a nanosecond per step."""
        return 3 + math.ceil(math.log10(max(self.a, self.b)))

    @property
    def typical(self) -> float:
        return math.sqrt(self.a * self.b)


PER_STEP = Scale()
# The errors of a whole step's ops mostly cancel; those of a part less so.
WHOLE_STEP = Tolerance(1 / 1.05, 1.05)
PART = Tolerance(1 / 1.2, 1.2, least_us=2.0)


class _Shift:
    """Yuen's test on logarithms: noise scales with a time, and some steps stall."""

    def __init__(self, a: Samples, b: Samples) -> None:
        # Keeps the logarithm finite for a step in which the op did not run.
        floor = 0.005 * (np.abs(a).mean(axis=1) + np.abs(b).mean(axis=1))[:, None] + 1e-9
        a, b = (np.sort(np.log(np.maximum(side, floor)), axis=1) for side in (a, b))
        self._a, self._b = _trimmed(a), _trimmed(b)
        self._gap: Values = np.maximum(
            b[:, 0] - a[:, self._a[2] - 1], a[:, 0] - b[:, self._b[2] - 1]
        )
        # The logarithms of B over A, and of how long the thing takes.
        self.size: Values = self._b[0] - self._a[0]
        self.level: Values = self._b[0] + self._a[0]

    def stands_out(self) -> NDArray[np.bool_]:
        (_, error_a, kept_a), (_, error_b, kept_b) = self._a, self._b
        error = error_a + error_b
        spread = error_a**2 / max(kept_a - 1, 1) + error_b**2 / max(kept_b - 1, 1)
        degrees = error**2 / np.maximum(spread, 1e-300)
        needed: Values = np.interp(degrees, _DEGREES, _CRITICAL_T) * np.sqrt(error)
        passes: NDArray[np.bool_] = np.abs(self.size) > needed + 1e-9
        # Three steps leave the test so little to go on that it would miss even a plain gap.
        passes |= self._gap > _PLAIN_GAP
        return passes


def _trimmed(ordered: Samples) -> tuple[Values, Values, int]:
    """Each row's mean without its slowest third, the squared standard error, and the steps kept."""
    count = ordered.shape[1]
    kept = count - count // 3
    fastest = ordered[:, :kept]
    winsorized = np.minimum(ordered, fastest[:, -1:])
    error = winsorized.var(axis=1) * count / max(kept * (kept - 1), 1)
    return fastest.mean(axis=1), error, kept


class Drift:
    """How far peers, which did not change, moved anyway: a busier machine slows them all.

    It slows costly ops, which need every core, the most. So peers are put in bands by their cost.
    """

    def __init__(self, peers_a: Samples, peers_b: Samples) -> None:
        shift = _Shift(peers_a, peers_b)
        order = np.argsort(shift.level, kind="stable")
        bands = np.array_split(order, min(max(len(order) // MIN_PEERS, 1), _MAX_BANDS))
        self._starts = np.array([shift.level[band[0]] for band in bands[1:]])
        ranges = np.array([_usual_range(shift.size[band]) for band in bands])
        self._low, self._high = ranges.T
        self.factor = float(np.exp(np.median(shift.size)))

    def explains(self, a: Samples, b: Samples) -> NDArray[np.bool_]:
        shift = _Shift(a, b)
        band = np.searchsorted(self._starts, shift.level, side="right")
        low: Values = self._low[band]
        high: Values = self._high[band]
        return (low <= shift.size) & (shift.size <= high)


def _usual_range(shifts: Values) -> tuple[float, float]:
    middle = float(np.median(shifts))
    scatter = 1.4826 * float(np.median(np.abs(shifts - middle)))
    # The farther all have moved, the less alike they move.
    margin = np.log(PART.slower) + min(max(_SCATTERS * scatter, abs(middle) / 2), _MAX_SCATTER)
    return min(middle, 0) - margin, max(middle, 0) + margin


def _verdicts(a: Samples, b: Samples, tolerance: Tolerance, scale: Scale) -> list[Verdict]:
    """A real change stands out from the spread, and both the mean and the typical step show it."""
    if min(a.shape[1], b.shape[1]) < MIN_STEPS:
        return ["too_few_steps"] * len(a)
    shift, delta = _Shift(a, b), b.mean(axis=1) - a.mean(axis=1)
    is_real = shift.stands_out() & (np.abs(delta) * scale.typical >= tolerance.least_us)
    codes = np.zeros(len(a), np.intp)
    codes[is_real & (delta > 0) & (shift.size > np.log(tolerance.slower))] = 1
    codes[is_real & (delta < 0) & (shift.size < np.log(tolerance.faster))] = 2
    return [_VERDICTS[code] for code in codes.tolist()]


def _figures(samples: Samples, decimals: int) -> list[tuple[float, float | None]]:
    """Each row's mean and standard deviation."""
    means: list[float] = np.round(samples.mean(axis=1), decimals).tolist()
    if samples.shape[1] < 2:
        return [(mean, None) for mean in means]
    spreads = np.round(samples.std(axis=1, ddof=1), decimals).tolist()
    return list(zip(means, spreads, strict=True))


def time_changes(a: Samples, b: Samples, tolerance: Tolerance, scale: Scale) -> list[TimeChange]:
    a, b, decimals = a / scale.a, b / scale.b, scale.decimals
    rows = _figures(a, decimals), _figures(b, decimals), _verdicts(a, b, tolerance, scale)
    return [
        TimeChange(a_us, b_us, round(b_us - a_us, decimals), a_spread, b_spread, verdict)
        for (a_us, a_spread), (b_us, b_spread), verdict in zip(*rows, strict=True)
    ]


def time_change(
    a: Values | None, b: Values | None, tolerance: Tolerance, scale: Scale = PER_STEP
) -> TimeChange:
    """For a single thing, given its time in each step."""
    known = (np.zeros((1, 1)) if side is None else side[None] for side in (a, b))
    (time,) = time_changes(next(known), next(known), tolerance, scale)
    if a is None or b is None:
        return unjudged(only_of(time, a is not None, b is not None))
    return time


def only_of(time: TimeChange, has_a: bool, has_b: bool) -> TimeChange:
    """Without the figures of a side that was not timed."""
    if not has_a:
        time = replace(time, a_us=None, a_stdev_us=None)
    return time if has_b else replace(time, b_us=None, b_stdev_us=None)


def unjudged(time: TimeChange) -> TimeChange:
    return replace(time, delta_us=None, verdict=None)


def stalls_recur(steps: Values, others: Values) -> bool:
    """One stalled step can be chance. Several are the program's: it logs every fifth step, say."""
    slowest = float(others.max())
    return int(np.sum(steps > max(_STALL_FACTOR * slowest, slowest + _STALL_US))) > 1
