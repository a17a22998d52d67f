"""The kernels and the collectives of A against those of B. Both are paired by what they are."""

from collections.abc import Iterable, Mapping

import numpy as np

from tb_opgraph.comparison.matching.edits import status_of
from tb_opgraph.comparison.timing.interval import Samples, Values
from tb_opgraph.comparison.timing.verdicts import ROW, Divisors, only_of, time_changes, with_mean
from tb_opgraph.model.collectives import Collective
from tb_opgraph.model.comparison import CollectiveRow, Difference, Row, TimeChange
from tb_opgraph.model.kernel_names import short_kernel_names
from tb_opgraph.model.snapshot import EXPORT_DECIMALS, Op, Snapshot
from tb_opgraph.tables.kernels import launchers

# By name: the time in each step, and the figures that make it another thing if they differ.
_Figures = Mapping[str, tuple[Values, Mapping[str, float | None]]]


def kernel_rows(a: Snapshot, b: Snapshot, per: Divisors) -> list[Row]:
    if not (a.kernels and b.kernels):
        return []
    names = short_kernel_names(sorted({each.name for each in (*a.kernels, *b.kernels)}))

    def figures(side: Snapshot) -> _Figures:
        steps, ops = side.profiled_steps, launchers(side)
        return {
            names[kernel.name]: (
                with_mean(_by_step(side, ops[kernel.name]), kernel.total_us / steps),
                {"launches": round(kernel.count / steps, 1)},
            )
            for kernel in side.kernels
        }

    return _rows(figures(a), figures(b), per)


def collective_rows(a: Snapshot, b: Snapshot, per: Divisors) -> list[CollectiveRow]:
    if not (a.collectives and b.collectives):
        return []
    in_a: dict[str | None, Collective] = {each.type: each for each in a.collectives}
    in_b: dict[str | None, Collective] = {each.type: each for each in b.collectives}

    def figures(side: Snapshot) -> _Figures:
        steps = _by_step(side, (op for op in side.ops if op.kind == "collective"))
        return {
            each.type: (with_mean(steps, each.total_us), {"calls": each.count, "bytes": each.bytes})
            for each in side.collectives
        }

    def share(row: Row, field: str) -> TimeChange:
        one, other = getattr(in_a.get(row.a), field, None), getattr(in_b.get(row.b), field, None)
        x, y = one and round(one / per.a, 3), other and round(other / per.b, 3)
        return TimeChange(x, y, None if x is None or y is None else round(y - x, 3))

    fields = "transfer_us", "wait_us", "exposed_us"
    return [
        CollectiveRow(r.a, r.b, r.status, r.changes, r.time, *(share(r, each) for each in fields))
        for r in _rows(figures(a), figures(b), per)
    ]


def _by_step(side: Snapshot, ops: Iterable[Op]) -> Values:
    """A kernel or a collective has only its sum, and varies between steps as its ops do."""
    times = (op.timing.step_self_us.round(EXPORT_DECIMALS) for op in ops if op.timing)
    return sum(times, np.zeros(side.profiled_steps))


def _rows(a: _Figures, b: _Figures, per: Divisors) -> list[Row]:
    names = sorted({*a, *b})

    def samples(side: _Figures) -> Samples:
        absent = np.zeros_like(next(iter(side.values()))[0])
        return np.array([side[name][0] if name in side else absent for name in names])

    rows = []
    for name, time in zip(names, time_changes(samples(a), samples(b), ROW, per), strict=True):
        one, other = (side[name][1] if name in side else {} for side in (a, b))
        pairs = ((key, one[key], other.get(key)) for key in one)
        changes = [Difference("attribute", key, x, y) for key, x, y in pairs if x and y and x != y]
        x, y = name if one else None, name if other else None
        rows.append(Row(x, y, status_of(x, y, changes), changes, only_of(time, bool(x), bool(y))))
    return rows
