"""Sums of ops by phase, layer, type or device. Every view and report adds up through here."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import cache
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct, field

from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.model.step_times import StepTimes, added, in_each_step, step_count
from tb_opgraph.model.trace import Microseconds

Key = TypeVar("Key", bound=Hashable)
_LARGEST_FLOAT = 10**308


class StepStatistics(Struct, frozen=True):
    mean_us: float
    median_us: float
    min_us: float
    max_us: float
    # The sample standard deviation; None with a single step.
    stdev_us: float | None


def step_statistics(step_us: Microseconds) -> StepStatistics:
    return StepStatistics(*statistics_of_rows(step_us[np.newaxis])[0])


def statistics_of_rows(step_us: Microseconds) -> list[list[Any]]:
    """The fields of `StepStatistics` for each row of a matrix, which has a column for each step."""
    ordered, count = np.sort(step_us), step_us.shape[1]
    mean = ordered.sum(axis=1) / count
    median = (ordered[:, (count - 1) // 2] + ordered[:, count // 2]) / 2
    spread = ordered.std(axis=1, ddof=1) if count > 1 else np.full(len(mean), None)
    rows: list[list[Any]] = np.column_stack((mean, median, ordered[:, [0, -1]], spread)).tolist()
    return rows


def wall_time(snapshot: Snapshot) -> StepStatistics | None:
    """Of the steady steps, as profiled."""
    walls = [step.wall_us for step in snapshot.steps if step.steady]
    return step_statistics(np.array(walls)) if walls and None not in walls else None


class Total(Struct, eq=False):
    """Times and FLOPs stay None until an op that has them is added."""

    op_count: int = 0
    # Over all profiled steps, and each op's by step. Few callers need those added up.
    self_us: float | None = None
    times: list[StepTimes] = field(default_factory=list)
    # Per step: of the ops that have a figure, and of those among them whose time is known.
    counted_flops: int | None = None
    timed_flops: int = 0
    lacks_flops: bool = False

    @property
    def flops(self) -> int | None:
        """Per step."""
        return None if self.lacks_flops else self.counted_flops

    @property
    def flops_per_second(self) -> float | None:
        return None if self.lacks_flops else flops_per_second(self.timed_flops, self.mean_us)

    @property
    def step_self_us(self) -> Microseconds | None:
        if len(self.times) > 1:
            self.times = [added(self.times)]
        return in_each_step(self.times[0]) if self.times else None

    @property
    def mean_us(self) -> float | None:
        """Per step."""
        return None if self.self_us is None else self.self_us / step_count(self.times[0])

    def include(self, other: "Total") -> None:
        self.op_count += other.op_count
        if other.self_us is not None:
            self.self_us = (self.self_us or 0.0) + other.self_us
            self.times += other.times
        if other.counted_flops is not None:
            self.counted_flops = (self.counted_flops or 0) + other.counted_flops
        self.timed_flops += other.timed_flops
        self.lacks_flops |= other.lacks_flops


# By layer, phase and device.
Cells = Mapping[tuple[str | None, Phase, str | None], Total]


def lacks_flops(op: Op) -> bool:
    """Any sum with this op in it would be far too low."""
    is_unknown = op.step_flops is None and op.kind == "matmul" and op.origin == "graph"
    return is_unknown or op.has_uncounted_flops


def flops_per_second(flops: int, microseconds: float | None) -> float | None:
    """To four digits, which is more than a profile's times bear."""
    if not flops or not microseconds:
        return None
    rate = float(f"{min(flops, _LARGEST_FLOAT) / microseconds * 1e6:.4g}")
    return rate if math.isfinite(rate) else None


def totals_by(ops: Iterable[Op], key: Callable[[Op], Key]) -> dict[Key, Total]:
    groups: defaultdict[Key, list[Op]] = defaultdict(list)
    for op in ops:
        groups[key(op)].append(op)
    return {group: total_of(members) for group, members in groups.items()}


def total_of(ops: Collection[Op]) -> Total:
    total, self_us = Total(len(ops)), 0.0
    for op in ops:
        if timing := op.timing:
            total.times.append(timing.by_step)
            self_us += timing.self_us
        if op.step_flops is not None:
            total.counted_flops = (total.counted_flops or 0) + op.step_flops
            total.timed_flops += op.step_flops if timing or op.fused_into else 0
        if op.kind == "matmul" or op.has_uncounted_flops:
            total.lacks_flops |= lacks_flops(op)
    total.self_us = self_us if total.times else None
    return total


class Layer(Struct, eq=False):
    """A node of the layer tree. `total`, `phases` and `parameters` include the layers inside."""

    # "" for the root, whose own ops are those without a layer.
    name: str
    children: list["Layer"] = field(default_factory=list)
    own: Total = field(default_factory=Total)
    total: Total = field(default_factory=Total)
    phases: dict[Phase, Total] = field(default_factory=dict)
    parameters: int | None = None
    own_phases: dict[Phase, Total] = field(default_factory=dict)
    own_parameters: int | None = None


def layer_tree(snapshot: Snapshot, cells: Cells) -> dict[str, Layer]:
    """Every layer by name, parents before children, in the order of the ops. The root is ""."""
    layers = {"": Layer("")}

    @cache
    def path_to(name: str | None) -> list[Layer]:
        path = [layers[""]]
        for scope in list(enclosing_layers(name))[-2::-1]:
            if scope not in layers:
                layers[scope] = Layer(scope)
                path[-1].children.append(layers[scope])
            path.append(layers[scope])
        return path

    # Variables and constants come first in a graph, and would put the layers out of order.
    for name in dict.fromkeys([op.layer for op in snapshot.ops if op.inputs]):
        path_to(name)
    for (name, phase, _), total in cells.items():
        layer = path_to(name)[-1]
        layer.own.include(total)
        _include(layer.own_phases, phase, total)
    for layer in reversed(layers.values()):
        for phases in (layer.own_phases, *(child.phases for child in layer.children)):
            for phase, total in phases.items():
                _include(layer.phases, phase, total)
        for total in layer.phases.values():
            layer.total.include(total)
    for variable in snapshot.variables:
        if variable.parameters is not None:
            path = path_to(variable.layer)
            path[-1].own_parameters = (path[-1].own_parameters or 0) + variable.parameters
            for layer in path:
                layer.parameters = (layer.parameters or 0) + variable.parameters
    return layers


def _include(totals: dict[Phase, Total], phase: Phase, total: Total) -> None:
    if phase not in totals:
        totals[phase] = Total()
    totals[phase].include(total)
