"""The step time of A against that of B, and the parts that it is made of."""

import math
from collections.abc import Sequence

import numpy as np

from tb_opgraph.comparison.matching.levels import RECORD_BOTH
from tb_opgraph.comparison.timing.interval import Values, step_interval
from tb_opgraph.comparison.timing.verdicts import (
    WHOLE_STEP,
    Divisors,
    NoiseThreshold,
    time_change,
    time_changes,
    unjudged,
    with_mean,
)
from tb_opgraph.model.comparison import Interval, Row, TimeChange
from tb_opgraph.model.snapshot import EXPORT_DECIMALS, Snapshot
from tb_opgraph.tables.speed import PART_LABELS, parts_of


def profiler_overhead(snapshot: Snapshot) -> int:
    """In its step time: 0 for none, 1 for the profiler's, and 2 for that of tracing every op."""
    return 0 if snapshot.unprofiled_steps_us else 1 + snapshot.all_ops_traced


def has_whole_steps(snapshot: Snapshot) -> bool:
    """In an export of the first release, which names no framework, a step ends with its last op."""
    return snapshot.framework is not None


def profiled_alike(a: Snapshot, b: Snapshot) -> bool:
    """A capture's profile, copied without its notes, does not say how it was recorded."""
    one, other = ((side.all_ops_traced, has_whole_steps(side)) for side in (a, b))
    return one == other or np.array_equal(_walls(a), _walls(b))


def timed_differently(a: Snapshot, b: Snapshot) -> str:
    """Why the step times do not compare as they stand; else nothing."""
    if has_whole_steps(a) != has_whole_steps(b):
        old = "B" if has_whole_steps(a) else "A"
        return f"{old} is an export of the first release, whose steps end at their last op."
    one, other = profiler_overhead(a), profiler_overhead(b)
    how = "tracing every op" if min(one, other) else "the profiler"
    message = f"Only {'A' if one > other else 'B'}'s step time holds the overhead of {how}."
    return message * (one != other)


def how_to_time_alike(a: Snapshot, b: Snapshot) -> str:
    for letter, side, other in (("A", a, b), ("B", b, a)):
        if side.history.steps and other.unprofiled_steps_us and not side.unprofiled_steps_us:
            return f"{letter}'s training ended before its capture did. Let it run for more steps."
    return RECORD_BOTH


def allow_for_overhead(interval: Interval, a: Snapshot, b: Snapshot) -> Interval:
    """A profiler only slows a step: the side with more of it may be any faster than it seems."""
    if has_whole_steps(a) != has_whole_steps(b):
        return Interval(0.0, math.inf)
    more_in_b = profiler_overhead(b) - profiler_overhead(a)
    return Interval(
        0.0 if more_in_b > 0 else interval.low, math.inf if more_in_b < 0 else interval.high
    )


def step_time(a: Snapshot, b: Snapshot, per: Divisors) -> tuple[TimeChange, Interval | None]:
    one, other = _rounded(a.step_samples_us), _rounded(b.step_samples_us)
    if not (one.any() and other.any()):
        return unjudged(time_change(one, other, WHOLE_STEP, per)), None
    interval = allow_for_overhead(step_interval(one / per.a, other / per.b), a, b)
    [time] = time_changes(one[None], other[None], WHOLE_STEP, per, interval)
    may_be_overhead = time.verdict == "too_few_steps" and timed_differently(a, b)
    return unjudged(time) if may_be_overhead else time, interval


def unprofiled_time(a: Snapshot, b: Snapshot, per: Divisors) -> TimeChange:
    one, other = _rounded(a.unprofiled_steps_us), _rounded(b.unprofiled_steps_us)
    if len(one) and len(other):
        return step_time(a, b, per)[0]
    return time_change(one, other, WHOLE_STEP, per)


def wall_time(a: Snapshot, b: Snapshot, per: Divisors) -> TimeChange:
    if not (a.unprofiled_steps_us or b.unprofiled_steps_us):
        return step_time(a, b, per)[0]
    time = time_change(_walls(a), _walls(b), WHOLE_STEP, per)
    return time if profiled_alike(a, b) else unjudged(time)


def step_parts(a: Snapshot, b: Snapshot, per: Divisors, step: TimeChange) -> list[Row]:
    """They add up to the step times. A part's change counts if it would for the whole step."""
    in_a, in_b = _parts(a), _parts(b)
    shorter_us = min(a.step_us or 0, b.step_us or 0)
    threshold = NoiseThreshold(WHOLE_STEP.factor, (WHOLE_STEP.factor - 1) * shorter_us)
    rows = []
    for part in (part for part in PART_LABELS if part in in_a or part in in_b):
        # A side that has parts has 0 of the others.
        one, other = (
            own.get(part, np.zeros(len(side.steady_steps) * bool(own)))
            for own, side in ((in_a, a), (in_b, b))
        )
        time = time_change(one, other, threshold, per)
        rows.append(Row(part, part, "same", (), time if step.verdict else unjudged(time)))
    return rows


def _parts(snapshot: Snapshot) -> dict[str, Values]:
    """Each part of the step time, spread over the steps as it is in the profile."""
    profiled = (snapshot.parts_by_step or {}).items()
    steps: dict[str, Values] = {part: us[snapshot.steady_steps] for part, us in profiled}
    steps["unprofiled"] = np.array(snapshot.step_samples_us)
    return {
        each.part: with_mean(_rounded(steps[each.part]), each.us) for each in parts_of(snapshot)
    }


def _walls(snapshot: Snapshot) -> Values:
    return _rounded([s.wall_us for s in snapshot.steps if s.steady and s.wall_us is not None])


def _rounded(times: Sequence[float] | Values) -> Values:
    """As an export has them."""
    return np.array(times, np.float64).round(EXPORT_DECIMALS)
