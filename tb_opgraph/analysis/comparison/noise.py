"""Tells a real change in time from the spread between steps."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tb_opgraph.model.comparison import TimeChange, Verdict

# One row per thing, one column per profiled step.
Samples = NDArray[np.float64]
Values = NDArray[np.float64]

MIN_STEPS = 3
# Student's t at 97.5%, by degrees of freedom.
_DEGREES = np.array([1, 1.5, 2, 3, 4, 5, 7, 10, 20, 60, 1000])
_CRITICAL_T = np.array([12.71, 6.02, 4.30, 3.18, 2.78, 2.57, 2.36, 2.23, 2.09, 2.00, 1.96])
_TRIMMED_SHARE = 0.2
# A shift of all unchanged layers is put down to the machine, but no more than this factor.
_MAX_DRIFT = 1.5
_MIN_PEERS = 6
# Exports round to a picosecond; differences are no finer than a nanosecond.
_DECIMALS = 3


@dataclass(frozen=True, slots=True)
class Tolerance:
    """Two profiles differ by more than the steps of one do. Within these factors, B is as A."""

    faster: float
    slower: float
    least_us: float = 0.0


# For a whole step, whose ops' errors mostly cancel, and for a part of it.
WHOLE_STEP = Tolerance(1 / 1.05, 1.05)
_PART, _LEAST_US = 1.2, 1.0


def tolerance_for_parts(peers_a: Samples, peers_b: Samples) -> tuple[Tolerance, float]:
    """Also the drift: the factor by which the typical peer, a layer that did not change, moved."""
    drift, margin = 1.0, _PART
    if len(peers_a) >= _MIN_PEERS:
        shifts = _Shift(peers_a, peers_b).size
        middle = float(np.median(shifts))
        scatter = 1.4826 * float(np.median(np.abs(shifts - middle)))
        drift = float(np.exp(middle))
        margin = min(max(margin, float(np.exp(2.5 * scatter))), _MAX_DRIFT)
    allowed = min(max(drift, 1 / _MAX_DRIFT), _MAX_DRIFT)
    return Tolerance(min(allowed, 1) / margin, max(allowed, 1) * margin, _LEAST_US), drift


class _Shift:
    """Yuen's test on logarithms: noise scales with a time, and a few steps are far off."""

    def __init__(self, a: Samples, b: Samples) -> None:
        # Keeps the logarithm finite for a step in which the op did not run.
        floor = 0.005 * (np.abs(a).mean(axis=1) + np.abs(b).mean(axis=1))[:, None] + 1e-9
        self._a, self._b = (_trimmed(np.log(np.maximum(side, floor))) for side in (a, b))
        self.size: Values = self._b[0] - self._a[0]

    def stands_out(self) -> NDArray[np.bool_]:
        (_, error_a, kept_a), (_, error_b, kept_b) = self._a, self._b
        error = error_a + error_b
        spread = error_a**2 / max(kept_a - 1, 1) + error_b**2 / max(kept_b - 1, 1)
        degrees = error**2 / np.maximum(spread, 1e-300)
        needed: Values = np.interp(degrees, _DEGREES, _CRITICAL_T) * np.sqrt(error)
        return np.abs(self.size) > needed + 1e-9


def _trimmed(samples: Samples) -> tuple[Values, Values, int]:
    """Each row's trimmed mean, its squared standard error, and the number of steps kept."""
    count = samples.shape[1]
    cut = int(count * _TRIMMED_SHARE)
    kept = count - 2 * cut
    middle = np.sort(samples, axis=1)[:, cut : count - cut]
    winsorized = np.clip(samples, middle[:, :1], middle[:, -1:])
    error = winsorized.var(axis=1) * count / max(kept * (kept - 1), 1)
    return middle.mean(axis=1), error, kept


def verdicts(a: Samples, b: Samples, tolerance: Tolerance) -> list[Verdict]:
    """A real change stands out from the spread, and both mean and typical step show it."""
    if min(a.shape[1], b.shape[1]) < MIN_STEPS:
        return ["too_few_steps"] * len(a)
    shift, delta = _Shift(a, b), b.mean(axis=1) - a.mean(axis=1)
    is_real = shift.stands_out() & (np.abs(delta) >= tolerance.least_us)
    slower = is_real & (delta > 0) & (shift.size > np.log(tolerance.slower))
    faster = is_real & (delta < 0) & (shift.size < np.log(tolerance.faster))
    names: tuple[Verdict, ...] = ("noise", "slower", "faster")
    return [names[code] for code in (slower + 2 * faster).tolist()]


def means_and_spreads(samples: Samples) -> tuple[list[float], list[float | None]]:
    means: list[float] = np.round(samples.mean(axis=1), _DECIMALS).tolist()
    if samples.shape[1] < 2:
        return means, [None] * len(means)
    return means, np.round(samples.std(axis=1, ddof=1), _DECIMALS).tolist()


def difference(a_us: float, b_us: float) -> float:
    return round(b_us - a_us, _DECIMALS)


def time_change(a: Values | None, b: Values | None, tolerance: Tolerance) -> TimeChange:
    """For a single thing, given its time in each step."""
    (a_us, a_spread), (b_us, b_spread) = (
        (None, None) if side is None else next(zip(*means_and_spreads(side[None]), strict=True))
        for side in (a, b)
    )
    if a is None or b is None or a_us is None or b_us is None:
        return TimeChange(a_us, b_us, None, a_spread, b_spread)
    (verdict,) = verdicts(a[None], b[None], tolerance)
    return TimeChange(a_us, b_us, difference(a_us, b_us), a_spread, b_spread, verdict)
