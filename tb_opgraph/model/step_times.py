"""A time for each profiled step, stored so that an op that ran once costs one entry."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from tb_opgraph.model.arrays import Integers, Mask, sums_by
from tb_opgraph.model.trace import Microseconds

# With fewer steps, or with times in more than that share of them, an array is as small.
_MANY_STEPS, _RARE_SHARE = 256, 1 / 8


class RareTimes(Struct, frozen=True, eq=False):
    """Zero in all steps but these. A step can come several times, and its times then add up."""

    steps: Integers
    us: Microseconds
    step_count: int


StepTimes = Microseconds | RareTimes


def is_rare(entries: int | Integers, step_count: int) -> Mask:
    return np.asarray((step_count >= _MANY_STEPS) & (entries < _RARE_SHARE * step_count))


def packed(times: Microseconds) -> StepTimes:
    if len(times) < _MANY_STEPS or not is_rare(len(steps := np.flatnonzero(times)), len(times)):
        return times
    return RareTimes(steps, times[steps], len(times))


def in_each_step(times: StepTimes) -> Microseconds:
    if isinstance(times, RareTimes):
        return sums_by(times.steps, times.us, times.step_count)
    return times


def in_steps(times: StepTimes, steps: slice) -> StepTimes:
    """`steps` has a start and a stop, both within the profile."""
    if not isinstance(times, RareTimes):
        return times[steps]
    chosen = (times.steps >= steps.start) & (times.steps < steps.stop)
    return RareTimes(times.steps[chosen] - steps.start, times.us[chosen], steps.stop - steps.start)


def step_count(times: StepTimes) -> int:
    return times.step_count if isinstance(times, RareTimes) else len(times)


def in_runs(times: StepTimes, count: int) -> Microseconds:
    """The means of so many runs of steps, scaled so that their own mean is that of the steps."""
    if (steps := step_count(times)) == count:
        return in_each_step(times)
    at, us = (times.steps, times.us) if isinstance(times, RareTimes) else (np.arange(steps), times)
    sizes = np.diff(-(-np.arange(count + 1) * steps // count))
    means = sums_by(at.astype(np.int64) * count // steps, us, count) / sizes
    return means * float(us.sum() / steps / (means.mean() or 1.0))


def added(parts: Sequence[StepTimes]) -> StepTimes:
    """Of one or more."""
    if len(parts) == 1:
        return parts[0]
    arrays = [part for part in parts if not isinstance(part, RareTimes)]
    if len(arrays) < len(parts):
        rare = [part for part in parts if isinstance(part, RareTimes)]
        steps, us = np.concatenate([r.steps for r in rare]), np.concatenate([r.us for r in rare])
        joined = RareTimes(steps, us, rare[0].step_count)
        if not arrays and is_rare(len(steps), joined.step_count):
            return joined
        arrays.append(in_each_step(joined))
    total: Microseconds = np.add.reduce(np.concatenate(arrays).reshape(len(arrays), -1))
    return total
