"""A step's computing ops in the order in which they ran, since a plain profile has no edges."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter

import numpy as np

from tb_opgraph.model.arrays import Integers, Mask, Times, sums_by
from tb_opgraph.model.columns import Categories, mask_of, rows_where
from tb_opgraph.model.kinds import OpFamily
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.snapshot import Snapshot, Timeline
from tb_opgraph.model.spans import nearest

# On a CPU an op that is shorter than this only calls another, or makes a view.
_CALL_US = 40.0


def _rows_named(snapshot: Snapshot, field: str) -> Integers:
    """For each op, the row of the op that this field names, or -1."""
    names = Categories.of(map(attrgetter(field), snapshot.ops))
    rows = snapshot.edges.rows if any(names.values) else {}
    found: Integers = np.array([rows.get(name, -1) for name in names.values], np.intp)[names.codes]
    return found


class OpSequence:
    """An op of a known family, or with FLOPs, stands for the ops inside it too."""

    def __init__(
        self,
        snapshot: Snapshot,
        timeline: Timeline,
        events: Integers,
        family_of: Callable[[str], OpFamily | None],
        *,
        on_accelerator: bool,
    ) -> None:
        self._snapshot, ops, trace = snapshot, snapshot.ops, timeline.trace
        self.families = Categories.of(map(attrgetter("type"), ops)).mapped(family_of)
        self._parent = _rows_named(snapshot, "parent")
        has_flops = np.fromiter(map(bool, map(attrgetter("flops"), ops)), np.bool_, len(ops))
        is_whole = has_flops | ~self.families.among(None)
        is_whole &= nearest(self._parent, is_whole)[self._parent] < 0
        outer = nearest(self._parent, is_whole)[:-1]
        self._unit = np.where(outer >= 0, outer, np.arange(len(ops)))
        # What is fused into an op belongs to it, and a softmax in a fusion is what that is for.
        holder = _rows_named(snapshot, "fused_into")
        self._unit = np.where(holder >= 0, holder, self._unit)
        with_softmax = mask_of(self._unit[self.families.among("softmax")], len(ops))
        if (with_softmax := with_softmax & ~snapshot.kinds.among("matmul")).any():
            self.families[with_softmax] = "softmax"
        unit, steps = self._unit[timeline.op[events]], len(trace.steps)
        # By op, per step.
        self.us: Times = sums_by(unit, trace.self_us[events], len(ops)) / steps
        own = timeline.op[events]
        runs = np.bincount(own[own == unit], minlength=len(ops)) / steps
        # In each of the last steps, since a busy machine can hold any op up once.
        last = [trace.step[events] == step for step in snapshot.steady_steps[-3:]]
        least = np.min(
            [sums_by(unit[one], trace.self_us[events[one]], len(ops)) for one in last], 0
        )
        self.is_long: Mask = least > (0.0 if on_accelerator else _CALL_US * runs)
        start = np.full(len(ops), np.inf)
        np.minimum.at(start, unit[last[-1]], trace.start_us[events[last[-1]]])
        is_product = snapshot.kinds.among("matmul")
        # On a CPU, the op around another that works has only the time to call that.
        calls = mask_of(self._parent[is_whole | is_product], len(ops) + 1)[:-1] & (
            not on_accelerator
        )
        works = is_whole | (~calls & (self.is_long | (is_product & (not on_accelerator))))
        kept = np.flatnonzero(np.isfinite(start) & works)
        self.order: Integers = kept[np.argsort(start[kept], kind="stable")]

    def in_phase(self, phase: Phase) -> list[int]:
        found: list[int] = self.order[self._snapshot.phases.among(phase)[self.order]].tolist()
        return found

    def factors(self, units: Iterable[tuple[int, float]]) -> dict[int, float]:
        """For a replay, which scales each op's own time."""
        factor = np.ones(len(self._unit))
        for row, value in units:
            factor[row] = value
        rows = np.flatnonzero(factor[self._unit] != 1)
        return dict(zip(rows.tolist(), factor[self._unit[rows]].tolist(), strict=True))

    @cached_property
    def _forward_op(self) -> Integers:
        """Of each backward op that ran; else -1."""
        ran = [bool(op.timing or op.fused_into) for op in self._snapshot.ops]
        return np.where(ran, _rows_named(self._snapshot, "forward_op"), -1)

    def gradients_of(self, units: Sequence[int]) -> list[int]:
        """The backward ops of these forward ones."""
        if not units:
            return []
        chosen = np.append(mask_of(units, len(self._unit))[self._unit], False)
        for row in units:
            chosen[list(self._around(row))] = True
        size = len(self._unit)
        found = mask_of(self._unit[chosen[self._forward_op]], size) & mask_of(self.order, size)
        return rows_where(found & self._snapshot.phases.among("backward"))

    @cached_property
    def is_differentiated(self) -> Mask:
        """By op: it, or an op in or around it, has a backward op that ran."""
        size = len(self._unit)
        own = mask_of(self._forward_op[self._forward_op >= 0], size)
        around = nearest(self._parent, own & ~self._snapshot.kinds.among("call", "loop", "branch"))
        return mask_of(self._unit[own], size) | (around[:-1] >= 0)

    def _around(self, row: int) -> Iterator[int]:
        while (row := int(self._parent[row])) >= 0:
            if self._snapshot.ops[row].kind in ("call", "loop", "branch"):
                return
            yield row
