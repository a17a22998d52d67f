"""The time of many rows at once."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from tb_opgraph.comparison import noise
from tb_opgraph.comparison.noise import Drift, Samples, Values
from tb_opgraph.model.comparison import TimeChange
from tb_opgraph.model.snapshot import EXPORT_DECIMALS, Op, Snapshot

UNTIMED = TimeChange()
# Each row's ops on one side.
Members = Sequence[Sequence[Op]]


def op_times(snapshot: Snapshot) -> Values | None:
    """Of all ops, in each step."""
    sums, is_timed = StepTimes(snapshot).of([snapshot.ops])
    return sums[0] if is_timed[0] else None


def wall_times(snapshot: Snapshot) -> Values | None:
    walls = [step.wall_us for step in snapshot.steps if step.wall_us is not None]
    return np.round(walls, EXPORT_DECIMALS) if walls else None


class StepTimes:
    """Sums of one snapshot's ops in each step."""

    def __init__(self, snapshot: Snapshot) -> None:
        timings = {op: op.timing.step_self_us for op in snapshot.ops if op.timing}
        self._places = {op: place for place, op in enumerate(timings)}
        self._step_count = max(snapshot.profiled_steps, 1)
        times = np.array([*timings.values()]).reshape(-1, self._step_count)
        self._times = np.round(times, EXPORT_DECIMALS)

    def of(self, rows: Members) -> tuple[Samples, NDArray[np.bool_]]:
        """Also whether each row has a timed op at all."""
        known = self._places
        places = np.array([known.get(op, -1) for op in chain.from_iterable(rows)], np.intp)
        owners = np.repeat(np.arange(len(rows)), np.array([*map(len, rows)], np.intp))[places >= 0]
        counts = np.bincount(owners, minlength=len(rows))
        sums, is_timed = np.zeros((len(rows), self._step_count)), counts > 0
        if is_timed.any():
            starts = (np.cumsum(counts) - counts)[is_timed]
            sums[is_timed] = np.add.reduceat(self._times[places[places >= 0]], starts)
        return sums, is_timed


class Clock:
    def __init__(self, a: Snapshot, b: Snapshot, comparable: bool) -> None:
        self._a, self._b, self._comparable = StepTimes(a), StepTimes(b), comparable

    def drift(self, peers_a: Members, peers_b: Members) -> Drift | None:
        (a, timed_a), (b, timed_b) = self._a.of(peers_a), self._b.of(peers_b)
        both = timed_a & timed_b
        return Drift(a[both], b[both]) if both.sum() >= noise.MIN_PEERS else None

    def changes(
        self, rows_a: Members, rows_b: Members, drift: Drift | None, judged: bool = True
    ) -> list[TimeChange]:
        """A row without a timed op costs nothing in a profiled run: all its time is the change."""
        (a, timed_a), (b, timed_b) = self._a.of(rows_a), self._b.of(rows_b)
        changes = [UNTIMED] * len(rows_a)
        timed = np.flatnonzero(timed_a | timed_b)
        a, b = a[timed], b[timed]
        judged = judged and self._comparable
        columns = zip(
            timed.tolist(),
            timed_a[timed].tolist(),
            timed_b[timed].tolist(),
            *noise.means_and_spreads(a),
            *noise.means_and_spreads(b),
            noise.verdicts(a, b, noise.PART, drift),
            strict=True,
        )
        for row, in_a, in_b, a_us, a_spread, b_us, b_spread, verdict in columns:
            changes[row] = TimeChange(
                a_us if in_a else None,
                b_us if in_b else None,
                noise.difference(a_us, b_us) if judged else None,
                a_spread if in_a else None,
                b_spread if in_b else None,
                verdict if judged else None,
            )
        return changes
