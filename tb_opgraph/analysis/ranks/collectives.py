"""Matches the ranks' collectives, aligns their clocks, and splits transfer from waiting.

A collective ends at one moment on all its ranks. So the rank on which it is shortest came last,
that time is the transfer, and what the others spend beyond it is waiting.
"""

from collections.abc import Sequence

import numpy as np

from tb_opgraph.analysis.ranks.summary import RankCollectives
from tb_opgraph.model.arrays import (
    Integers,
    Mask,
    Numbering,
    Times,
    distinct_rows,
    runs_of,
    sums_by,
)
from tb_opgraph.model.collectives import Collective, CollectiveCall, CollectiveType

# A send does not say whom it is for.
_NOT_TOGETHER: tuple[CollectiveType, ...] = ("send_recv",)


class MatchedCollectives:
    """Columns with a row for each collective on each rank, sorted by rank."""

    def __init__(self, ranks: Sequence[RankCollectives], steps: Sequence[Integers]) -> None:
        """`steps` has, for each rank, the job's number for each of its steps, or -1."""
        calls: Numbering[CollectiveCall] = Numbering()
        self._call = np.concatenate(
            [np.array(list(map(calls, r.calls)), np.intp)[r.call] for r in ranks]
        )
        self._calls, self._rank_count = calls.items(), len(ranks)
        self.rank = np.repeat(np.arange(len(ranks)), [len(each.call) for each in ranks])
        self.step = np.concatenate([own[each.step] for each, own in zip(ranks, steps, strict=True)])
        self.event, start, end, self.exposed_us = map(
            np.concatenate,
            zip(*((r.event, r.start_us, r.end_us, r.exposed_us) for r in ranks), strict=True),
        )
        self.total_us: Times = end - start
        # Rows with one number are one collective.
        self.instance = self._instances()
        self.is_matched: Mask = np.bincount(self.instance)[self.instance] > 1
        self.offset_us = self._offsets(end)
        order = np.lexsort((self.total_us, self.instance))
        self._members = np.bincount(self.instance)
        first = np.cumsum(self._members) - self._members
        self.transfer_us: Times = self.total_us[order[first]][self.instance]
        typical = self.total_us[order[first + self._members // 2]][self.instance]
        self.delay_us: Times = (typical - self.total_us).clip(0)
        self.wait_us: Times = self.total_us - self.transfer_us

    def _instances(self) -> Integers:
        """The n-th of a group's collectives of one type in one step, on ranks that run as many."""
        kinds: Numbering[tuple[str, str]] = Numbering()
        kind = np.array([kinds((each.group, each.type)) for each in self._calls], np.intp)[
            self._call
        ]
        series = distinct_rows(self.rank, self.step, kind)[1]
        order, counts = np.argsort(series, kind="stable"), np.bincount(series)
        turn = np.empty(len(series), np.intp)
        turn[order] = np.arange(len(series)) - (np.cumsum(counts) - counts)[series[order]]
        is_apart = np.array([each.type in _NOT_TOGETHER for each in self._calls], np.bool_)[
            self._call
        ]
        alone = np.where(is_apart | (self.step < 0), self.rank, -1)
        return distinct_rows(
            self.step, kind, counts[series], turn, alone, np.where(alone < 0, -1, series)
        )[1]

    def _offsets(self, end_us: Times) -> Times:
        """A rank is aligned on the ends that it shares with earlier ones; NaN without any."""
        offset = np.full(self._rank_count, np.nan)
        offset[0] = 0.0
        known = np.full(int(self.instance.max(initial=-1)) + 1, np.nan)
        pending = list(runs_of(self.rank))
        while pending:
            waiting = []
            for rank, rows in pending:
                gaps = known[self.instance[rows]] - end_us[rows]
                if rank and np.isnan(gaps).all():
                    waiting.append((rank, rows))
                    continue
                offset[rank] = np.nanmedian(gaps) if rank else 0.0
                known[self.instance[rows][np.isnan(gaps)]] = (
                    end_us[rows][np.isnan(gaps)] + offset[rank]
                )
            pending = waiting if len(waiting) < len(pending) else []
        return offset

    def by_rank_and_step(self, values: Times, step_count: int) -> Times:
        cell = self.rank * (step_count + 1) + self.step + 1
        sums = sums_by(cell, values, self._rank_count * (step_count + 1))
        return sums.reshape(self._rank_count, -1)[:, 1:]

    def by_type(self, is_counted: Mask, world_size: int | None) -> list[Collective]:
        """`is_counted` says, for each rank and step, whether it is steady and was recorded."""
        weight = np.column_stack(
            (
                is_counted / np.maximum(is_counted.sum(axis=1, keepdims=True), 1),
                np.zeros(len(is_counted)),
            )
        )
        share = weight[self.rank, self.step] / max(np.count_nonzero(is_counted.any(axis=1)), 1)
        size = np.array([each.size_bytes for each in self._calls], np.float64)[self._call]
        group = np.array([each.group_size or 0 for each in self._calls], np.intp)[self._call]
        group = np.where(group > 0, group, self._members[self.instance])
        # Waiting for a rank that is missing would pass for a slow network.
        is_whole = self._rank_count >= (world_size or 0)
        found = []
        for name in dict.fromkeys(each.type for each in self._calls):
            rows = np.array([each.type == name for each in self._calls])[self._call] & (share > 0)
            if not rows.any():
                continue
            count, size_bytes, total, transfer, exposed, on_bus = (
                round(float((column * share)[rows].sum()), 6)
                for column in (
                    1.0,
                    size,
                    self.total_us,
                    self.transfer_us,
                    self.exposed_us,
                    size * _bus_factor(name, group),
                )
            )
            is_split, has_size = bool(self.is_matched[rows].any()), not np.isnan(size_bytes)
            found.append(
                Collective(
                    name,
                    count,
                    round(size_bytes, 1) if has_size else None,
                    total,
                    transfer if is_split else None,
                    round(total - transfer, 6) if is_split else None,
                    exposed,
                    on_bus / transfer * 1e6
                    if is_split and is_whole and has_size and transfer
                    else None,
                )
            )
        return sorted(found, key=lambda each: -each.total_us)


def _bus_factor(name: CollectiveType, ranks: Integers) -> Times:
    """What share of the data crosses each link, as in NCCL's own benchmarks."""
    others = (ranks - 1) / np.maximum(ranks, 1)
    factors = {
        "all_reduce": 2 * others,
        "all_gather": others,
        "reduce_scatter": others,
        "all_to_all": others,
    }
    return factors.get(name, np.ones(len(ranks)))
