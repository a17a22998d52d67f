"""The cost of groups of ops, split by phase, as several views show it."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from msgspec import Struct

from tb_opgraph.model.phase import PHASES, Phase
from tb_opgraph.model.snapshot import Op
from tb_opgraph.tables.totals import Total, totals_by

Key = TypeVar("Key", bound=Hashable)


class Cost(Struct, frozen=True):
    op_count: int
    # Per step.
    self: float | None


class Breakdown(Cost, frozen=True):
    phases: dict[Phase, Cost]


def breakdown(phases: Mapping[Phase, Total]) -> Breakdown:
    costs = {p: Cost(phases[p].op_count, phases[p].mean_us) for p in PHASES if p in phases}
    times = [cost.self for cost in costs.values() if cost.self is not None]
    op_count = sum(cost.op_count for cost in costs.values())
    return Breakdown(op_count, sum(times) if times else None, costs)


def breakdowns_by(ops: Iterable[Op], key: Callable[[Op], Key]) -> dict[Key, Breakdown]:
    groups: dict[Key, dict[Phase, Total]] = {}
    for (group, phase), total in totals_by(ops, lambda op: (key(op), op.phase)).items():
        groups.setdefault(group, {})[phase] = total
    return {group: breakdown(phases) for group, phases in groups.items()}


def costliest_first(cost: Cost) -> tuple[float, int]:
    """A sort key. Without timing, the number of ops stands in for the cost."""
    return -(cost.self or 0), -cost.op_count


def self_us(op: Op) -> float:
    """For ranking only: an op that was never timed ranks like one that took no time."""
    return 0 if op.timing is None else op.timing.self_us
