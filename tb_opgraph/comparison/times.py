"""The time of many rows at once."""

from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tb_opgraph.comparison import noise
from tb_opgraph.comparison.noise import Drift, Samples, Scale, Values
from tb_opgraph.model.comparison import TimeChange
from tb_opgraph.model.device_names import is_accelerator
from tb_opgraph.model.snapshot import EXPORT_DECIMALS, Op, Snapshot

UNTIMED = TimeChange()
# Each row's ops on one side.
Members = Sequence[Sequence[Op]]
# Whose drift can explain a change: a busy host does not slow an accelerator's kernels. A row has
# the highest that any of its ops has.
_NOT_TIMED, _HOST, _ACCELERATOR, _NOBODYS = range(4)
Drifts = dict[int, Drift]


class _Sums(NamedTuple):
    us: Samples
    drifts_with: NDArray[np.intp]


class _StepTimes:
    """Sums of one snapshot's ops in each step."""

    def __init__(self, snapshot: Snapshot, left_out: Container[Op], steady: Container[Op]) -> None:
        timings = {op: op.timing for op in snapshot.ops if op.timing and op not in left_out}
        self._places = {op: place for place, op in enumerate(timings)}
        self._step_count = max(snapshot.profiled_steps, 1)
        times = np.array([each.step_self_us for each in timings.values()])
        self._times = np.round(times.reshape(-1, self._step_count), EXPORT_DECIMALS)
        self._drifts_with = np.array([_drifts_with(op, steady) for op in timings], np.intp)

    def of(self, rows: Members) -> _Sums:
        known = self._places
        places = np.array([known.get(op, -1) for op in chain.from_iterable(rows)], np.intp)
        owners = np.repeat(np.arange(len(rows)), np.array([*map(len, rows)], np.intp))[places >= 0]
        counts, places = np.bincount(owners, minlength=len(rows)), places[places >= 0]
        sums = _Sums(np.zeros((len(rows), self._step_count)), np.full(len(rows), _NOT_TIMED))
        if len(places):
            starts = (np.cumsum(counts) - counts)[counts > 0]
            sums.us[counts > 0] = np.add.reduceat(self._times[places], starts)
            sums.drifts_with[counts > 0] = np.maximum.reduceat(self._drifts_with[places], starts)
        return sums

    def total(self) -> Values | None:
        return self._times.sum(axis=0) if self._places else None


def _drifts_with(op: Op, steady: Container[Op]) -> int:
    if op not in steady:
        return _NOBODYS
    return _ACCELERATOR if is_accelerator(op.device or "") else _HOST


class Clock:
    """Ops that are `left_out` count as not timed. Only `steady` ones can drift, or show drift."""

    def __init__(
        self, a: Snapshot, b: Snapshot, scale: Scale, left_out: Container[Op], steady: Container[Op]
    ) -> None:
        self._a, self._b = (_StepTimes(side, left_out, steady) for side in (a, b))
        self._scale = scale

    def totals(self) -> tuple[Values | None, Values | None]:
        """Of all ops, in each step."""
        return self._a.total(), self._b.total()

    def sums(self, ops_a: Sequence[Op], ops_b: Sequence[Op]) -> tuple[Values, Values]:
        return self._a.of([ops_a]).us[0], self._b.of([ops_b]).us[0]

    def drifts(self, rows_a: Members, rows_b: Members) -> Drifts:
        a, b = self._a.of(rows_a), self._b.of(rows_b)
        peers = {place: _drift_with(place, a, b) for place in (_HOST, _ACCELERATOR)}
        return {
            place: Drift(a.us[rows], b.us[rows])
            for place, rows in peers.items()
            if len(rows) >= noise.MIN_PEERS
        }

    def changes(
        self, rows_a: Members, rows_b: Members, drifts: Drifts, judged: bool
    ) -> list[TimeChange]:
        """A row without a timed op costs nothing in a profiled run: all its time is the change."""
        a, b = self._a.of(rows_a), self._b.of(rows_b)
        in_a, in_b = ((side.drifts_with != _NOT_TIMED).tolist() for side in (a, b))
        timed = np.flatnonzero(np.logical_or(in_a, in_b))
        times = noise.time_changes(a.us[timed], b.us[timed], noise.PART, self._scale)
        changes = [UNTIMED] * len(rows_a)
        for row, time in zip(timed.tolist(), times, strict=True):
            changes[row] = noise.only_of(
                time if judged else noise.unjudged(time), in_a[row], in_b[row]
            )
        for place, drift in drifts.items():
            rows = _drift_with(place, a, b)
            for row in rows[drift.explains(a.us[rows], b.us[rows])].tolist():
                if changes[row].is_real:
                    changes[row] = replace(changes[row], verdict="drift")
        return changes


def _drift_with(place: int, a: _Sums, b: _Sums) -> NDArray[np.intp]:
    return np.flatnonzero((a.drifts_with == place) & (b.drifts_with == place))


def drift_factor(drifts: Drifts) -> float | None:
    """That of the accelerator, where there is one."""
    return round(drifts[max(drifts)].factor, 3) if drifts else None
