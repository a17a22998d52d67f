"""The time of many rows at once, each the sum of some ops."""

from collections.abc import Collection, Container, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tb_opgraph.comparison.timing import verdicts
from tb_opgraph.comparison.timing.control_group import MIN_CONTROLS, Drift
from tb_opgraph.comparison.timing.interval import Samples
from tb_opgraph.comparison.timing.verdicts import ROW, WHOLE_STEP, Divisors, NoiseThreshold
from tb_opgraph.model.comparison import Row, TimeChange
from tb_opgraph.model.device_names import is_accelerator
from tb_opgraph.model.snapshot import EXPORT_DECIMALS, Op, Snapshot
from tb_opgraph.model.step_times import in_runs, in_steps

# A longer profile's steps are averaged in runs, or its table would grow with ops times steps.
_MOST_SAMPLES = 500
UNTIMED = TimeChange()
# Each row's ops on one side.
Members = Sequence[Sequence[Op]]
# Whose drift can explain a change: a busy host does not slow an accelerator's kernels. A row has
# the highest that any of its ops has.
_NOT_TIMED, _HOST, _ACCELERATOR, _NOBODYS = range(4)
Drifts = dict[int, Drift]


class _RowSums(NamedTuple):
    us: Samples
    drifts_with: NDArray[np.intp]


class _TimesOfSide:
    def __init__(self, side: Snapshot, left_out: Container[Op], controls: Container[Op]) -> None:
        timings = {op: op.timing for op in side.ops if op.timing and op not in left_out}
        self.places = {op: place for place, op in enumerate(timings)}
        steps = slice(side.warm_up, side.profiled_steps)
        self._step_count = min(max(steps.stop - steps.start, 1), _MOST_SAMPLES)
        by_step = (in_steps(each.by_step, steps) for each in timings.values())
        times = np.array([in_runs(each, self._step_count) for each in by_step])
        self._times = np.round(times.reshape(-1, self._step_count), EXPORT_DECIMALS)
        self._drifts_with = np.array([_drifts_with(op, controls) for op in timings], np.intp)

    def of(self, rows: Members) -> _RowSums:
        known = self.places
        places = np.array([known.get(op, -1) for op in chain.from_iterable(rows)], np.intp)
        owners = np.repeat(np.arange(len(rows)), np.array([*map(len, rows)], np.intp))[places >= 0]
        counts, places = np.bincount(owners, minlength=len(rows)), places[places >= 0]
        sums = _RowSums(np.zeros((len(rows), self._step_count)), np.full(len(rows), _NOT_TIMED))
        if len(places):
            starts = (np.cumsum(counts) - counts)[counts > 0]
            # Rounded again, so that the order of a row's ops leaves no trace.
            total = np.add.reduceat(self._times[places], starts)
            sums.us[counts > 0] = total.round(EXPORT_DECIMALS)
            sums.drifts_with[counts > 0] = np.maximum.reduceat(self._drifts_with[places], starts)
        return sums


def _drifts_with(op: Op, controls: Container[Op]) -> int:
    if op not in controls:
        return _NOBODYS
    return _ACCELERATOR if is_accelerator(op.device or "") else _HOST


class RowTimes:
    """Ops that are `left_out` count as not timed. Only `controls` can drift, or show drift."""

    def __init__(
        self,
        a: Snapshot,
        b: Snapshot,
        per: Divisors,
        left_out: Container[Op],
        controls: Container[Op],
        step_parts: Sequence[Row],
    ) -> None:
        self._a, self._b = (_TimesOfSide(side, left_out, controls) for side in (a, b))
        self._per = per
        self._has_single_steps = max(a.profiled_steps, b.profiled_steps) <= _MOST_SAMPLES
        self._hidden = self._hidden_input({row.a: row.time for row in step_parts})

    def _hidden_input(self, parts: dict[str | None, TimeChange]) -> Collection[Op]:
        """The input's ops, unless the step's own waits, copies or compute moved with them."""
        # Waits that come in bursts pass no test, and still count if they are a large share.
        large_us = (ROW.factor - 1) * sum(time.a_us or 0 for time in parts.values())
        changed = {p for p, t in parts.items() if t.is_real or abs(t.delta_us or 0) > large_us}
        if not any(time.verdict for time in parts.values()) or changed & {"input_wait", "transfer"}:
            return ()
        inputs = {op for side in (self._a, self._b) for op in side.places if op.phase == "input"}
        if "compute" in changed:
            [rest] = self._without(inputs, [[*self._a.places]], [[*self._b.places]], WHOLE_STEP)
            return inputs if rest.verdict == parts["compute"].verdict else ()
        return inputs

    def _without(
        self, ops: Container[Op], rows_a: Members, rows_b: Members, threshold: NoiseThreshold
    ) -> list[TimeChange]:
        a, b = (
            side.of([[op for op in row if op not in ops] for row in rows]).us
            for side, rows in ((self._a, rows_a), (self._b, rows_b))
        )
        return verdicts.time_changes(a, b, threshold, self._per)

    def total(self) -> TimeChange:
        a, b = [*self._a.places], [*self._b.places]
        return self.changes([a], [b], {}, bool(a and b), WHOLE_STEP)[0]

    def drifts(self, rows_a: Members, rows_b: Members) -> Drifts:
        a, b = self._a.of(rows_a), self._b.of(rows_b)
        controls = {place: _drift_with(place, a, b) for place in (_HOST, _ACCELERATOR)}
        return {
            place: Drift(a.us[rows], b.us[rows])
            for place, rows in controls.items()
            if len(rows) >= MIN_CONTROLS and min(a.us.shape[1], b.us.shape[1]) > 1
        }

    def changes(
        self,
        rows_a: Members,
        rows_b: Members,
        drifts: Drifts,
        judged: bool,
        threshold: NoiseThreshold = ROW,
    ) -> list[TimeChange]:
        """A row without a timed op costs nothing in a profiled run: all its time is the change."""
        a, b = self._a.of(rows_a), self._b.of(rows_b)
        in_a, in_b = ((side.drifts_with != _NOT_TIMED).tolist() for side in (a, b))
        timed = np.flatnonzero(np.logical_or(in_a, in_b))
        times = verdicts.time_changes(a.us[timed], b.us[timed], threshold, self._per)
        changes = [UNTIMED] * len(rows_a)
        for row, time in zip(timed.tolist(), times, strict=True):
            time = time if judged else verdicts.unjudged(time)
            if not self._has_single_steps:
                time = replace(time, a_stdev_us=None, b_stdev_us=None)
            changes[row] = verdicts.only_of(time, in_a[row], in_b[row])
        for place, drift in drifts.items():
            rows = _drift_with(place, a, b)
            for row in rows[drift.explains(a.us[rows], b.us[rows])].tolist():
                if changes[row].verdict not in (None, "noise"):
                    changes[row] = replace(changes[row], verdict="drift")
        real = [row for row, time in enumerate(changes) if self._hidden and time.is_real]
        members = [rows_a[row] for row in real], [rows_b[row] for row in real]
        for row, rest in zip(real, self._without(self._hidden, *members, threshold), strict=True):
            if rest.verdict != changes[row].verdict:
                changes[row] = replace(changes[row], verdict="hidden")
        return changes


def _drift_with(place: int, a: _RowSums, b: _RowSums) -> NDArray[np.intp]:
    return np.flatnonzero((a.drifts_with == place) & (b.drifts_with == place))


def drift_factor(drifts: Drifts) -> float | None:
    """That of the accelerator, where there is one."""
    return round(drifts[max(drifts)].factor, 3) if drifts else None
