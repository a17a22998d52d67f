"""The whole step and its parts, by the gauges that both sides can be held to."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tb_opgraph.comparison import noise
from tb_opgraph.comparison.noise import Scale, Tolerance, Values
from tb_opgraph.comparison.recording import Recording, recorded_alike
from tb_opgraph.model.comparison import Row, StepSamples, TimeChange
from tb_opgraph.model.snapshot import EXPORT_DECIMALS, Snapshot
from tb_opgraph.model.step_parts import STEP_PARTS, StepPart


def _rounded(times: Sequence[float] | Values) -> Values | None:
    """As an export has them."""
    return np.array(times, np.float64).round(EXPORT_DECIMALS) if len(times) else None


def _plain(snapshot: Snapshot) -> Values | None:
    return _rounded(snapshot.unprofiled_steps_us)


def _walls(snapshot: Snapshot) -> Values | None:
    return _rounded([step.wall_us for step in snapshot.steps if step.wall_us is not None])


def _part(snapshot: Snapshot, part: StepPart) -> Values | None:
    return _rounded((snapshot.parts_by_step or {}).get(part, ()))


class WholeStep:
    def __init__(
        self, a: Snapshot, b: Snapshot, op_times: tuple[Values | None, Values | None], scale: Scale
    ) -> None:
        self._a, self._b, self._op_times, self._scale = a, b, op_times, scale
        self.is_alike = recorded_alike(a, b)

    def op_time(self) -> TimeChange:
        return noise.time_change(*self._op_times, noise.WHOLE_STEP, self._scale)

    def wall_time(self) -> TimeChange:
        return self._if_alike(_walls(self._a), _walls(self._b), noise.WHOLE_STEP)

    def unprofiled_time(self) -> TimeChange:
        a, b = _plain(self._a), _plain(self._b)
        if a is not None and b is not None:
            return step_change(StepSamples("plain_clock", a, b), noise.WHOLE_STEP, self._scale)
        return noise.time_change(_median(a), _median(b), noise.WHOLE_STEP, self._scale)

    def parts(self) -> list[Row]:
        times = {
            part: self._if_alike(_part(self._a, part), _part(self._b, part), noise.PART)
            for part in STEP_PARTS
        }
        return [Row(p, p, "same", (), time) for p, time in times.items() if time.a_us or time.b_us]

    def _if_alike(self, a: Values | None, b: Values | None, tolerance: Tolerance) -> TimeChange:
        time = noise.time_change(a, b, tolerance, self._scale)
        return time if self.is_alike else noise.unjudged(time)

    def profiled(self) -> StepSamples | None:
        a, b = _walls(self._a), _walls(self._b)
        return (
            None if a is None or b is None or not self.is_alike else StepSamples("wall_time", a, b)
        )

    def share_of_a(self, us: float) -> float:
        steps = (_plain(self._a), _walls(self._a), self._op_times[0])
        step_us = next((float(np.median(each)) for each in steps if each is not None), 0.0)
        return us * self._scale.a / step_us if step_us else 0.0

    def samples(self) -> list[StepSamples]:
        """The best first. A plain clock needs no second opinion, unless it has too few steps."""
        (ops_a, ops_b), a, b = self._op_times, self._a, self._b
        if ops_a is None or ops_b is None:
            return []
        plain_a, plain_b = _plain(a), _plain(b)
        if plain_a is not None and plain_b is not None:
            clocked, profiled = map(min, _counts(a), _counts(b))
            if clocked >= min(profiled, noise.MIN_STEPS):
                return [StepSamples("plain_clock", plain_a, plain_b)]
        by_ops = StepSamples("op_time", ops_a, ops_b)
        walls_a, walls_b = _walls(a), _walls(b)
        if walls_a is None or walls_b is None:
            return [by_ops]
        if by_walls := self.profiled():
            return [by_walls, by_ops]
        # A profiled step is never shorter than a real one. So where the least that one side can
        # have taken is above the other's profiled step, it is slower by at least that gap.
        least_a, least_b = _least(a, b, walls_a), _least(b, a, walls_b)
        if np.median(least_b) > np.median(walls_a):
            gap = StepSamples("least_gap", walls_a, least_b)
        elif np.median(least_a) > np.median(walls_b):
            gap = StepSamples("least_gap", least_a, walls_b)
        else:
            return [by_ops]
        is_real = step_change(gap, noise.WHOLE_STEP, self._scale).verdict != "noise"
        return [gap, by_ops] if is_real else [by_ops]


def _counts(snapshot: Snapshot) -> tuple[int, int]:
    return len(snapshot.unprofiled_steps_us), snapshot.profiled_steps


def _median(steps: Values | None) -> Values | None:
    return None if steps is None else np.median(steps, keepdims=True)


def _least(snapshot: Snapshot, other: Snapshot, walls: Values) -> Values:
    """A side's steps without the profiler's cost, and without what the other's steps leave out."""

    def typical(part: StepPart) -> float:
        times = _part(snapshot, part)
        return 0.0 if times is None else float(np.median(times))

    steps = _plain(snapshot)
    if steps is None:
        steps = walls - typical("framework") * snapshot.all_ops_traced
    return np.maximum(steps - typical("host") * Recording.of(other).ends_early, 0.0)


def step_change(samples: StepSamples, tolerance: Tolerance, scale: Scale) -> TimeChange:
    """By the typical step, unless one side stalls again and again: then by all steps."""
    a, b = samples.a_us, samples.b_us
    time = noise.time_change(a, b, tolerance, scale)
    if time.verdict != "too_few_steps" and (noise.stalls_recur(a, b) or noise.stalls_recur(b, a)):
        # Without each side's slowest step, which can still be chance.
        one, other = (np.sort(side)[:-1].mean() for side in (a / scale.a, b / scale.b))
        if other > one * tolerance.slower or other < one * tolerance.faster:
            return replace(time, verdict="slower" if other > one else "faster")
    if samples.gauge in ("wall_time", "op_time"):
        return time
    medians = noise.time_change(_median(a), _median(b), tolerance, scale)
    return replace(time, a_us=medians.a_us, b_us=medians.b_us, delta_us=medians.delta_us)
