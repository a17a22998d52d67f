"""Sums of ops by phase, layer, type or device. Every view and report adds up through here."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.profile import Microseconds
from tb_opgraph.model.snapshot import Op, Snapshot

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, slots=True)
class StepStatistics:
    mean_us: float
    median_us: float
    min_us: float
    max_us: float
    # The sample standard deviation; None with a single step.
    stdev_us: float | None


def step_statistics(step_us: Microseconds) -> StepStatistics:
    ordered = np.sort(step_us)
    count = len(ordered)
    mean = float(ordered.sum()) / count
    deviations = ordered - mean
    return StepStatistics(
        mean_us=mean,
        median_us=float(ordered[(count - 1) // 2] + ordered[count // 2]) / 2,
        min_us=float(ordered[0]),
        max_us=float(ordered[-1]),
        stdev_us=(float(deviations @ deviations) / (count - 1)) ** 0.5 if count > 1 else None,
    )


def wall_time(snapshot: Snapshot) -> StepStatistics | None:
    walls = [step.wall_us for step in snapshot.steps]
    return step_statistics(np.array(walls)) if walls and None not in walls else None


@dataclass(slots=True, eq=False)
class Total:
    """Times and FLOPs stay None until an op that has them is added."""

    op_count: int = 0
    step_self_us: Microseconds | None = None
    flops: int | None = None

    @property
    def self_us(self) -> float | None:
        """Over all profiled steps."""
        return None if self.step_self_us is None else float(self.step_self_us.sum())

    @property
    def mean_us(self) -> float | None:
        """Per step."""
        return None if self.step_self_us is None else float(self.step_self_us.mean())

    def include(self, other: "Total") -> None:
        self.op_count += other.op_count
        if other.step_self_us is not None:
            known = self.step_self_us
            self.step_self_us = other.step_self_us if known is None else known + other.step_self_us
        if other.flops is not None:
            self.flops = (self.flops or 0) + other.flops


def totals_by(ops: Iterable[Op], key: Callable[[Op], Key]) -> dict[Key, Total]:
    groups: defaultdict[Key, list[Op]] = defaultdict(list)
    for op in ops:
        groups[key(op)].append(op)
    return {group: total_of(members) for group, members in groups.items()}


def total_of(ops: Iterable[Op]) -> Total:
    ops = list(ops)
    times = [op.timing.step_self_us for op in ops if op.timing is not None]
    flops = [op.flops for op in ops if op.flops is not None]
    summed = np.concatenate(times).reshape(len(times), -1).sum(axis=0) if times else None
    return Total(len(ops), summed, sum(flops) if flops else None)


@dataclass(slots=True, eq=False)
class Layer:
    """A node of the layer tree. `total`, `phases` and `parameters` include the layers inside."""

    # "" for the root, whose own ops are those without a layer.
    name: str
    children: list["Layer"] = field(default_factory=list)
    own: Total = field(default_factory=Total)
    total: Total = field(default_factory=Total)
    phases: dict[Phase, Total] = field(default_factory=dict)
    parameters: int | None = None


def layer_tree(snapshot: Snapshot) -> dict[str, Layer]:
    """Every layer by name, parents before children, in the order of the ops. The root is ""."""
    layers = {"": Layer("")}

    def path_to(name: str | None) -> list[Layer]:
        path = [layers[""]]
        for scope in list(enclosing_layers(name))[-2::-1]:
            if scope not in layers:
                layers[scope] = Layer(scope)
                path[-1].children.append(layers[scope])
            path.append(layers[scope])
        return path

    # Variables and constants come first in a graph, and would put the layers out of order.
    for name in dict.fromkeys(op.layer for op in snapshot.ops if op.inputs):
        path_to(name)
    for (name, phase), total in totals_by(snapshot.ops, lambda op: (op.layer, op.phase)).items():
        path = path_to(name)
        path[-1].own.include(total)
        for layer in path:
            layer.total.include(total)
            layer.phases.setdefault(phase, Total()).include(total)
    for variable in snapshot.variables:
        if variable.parameters is not None:
            for layer in path_to(variable.layer):
                layer.parameters = (layer.parameters or 0) + variable.parameters
    return layers
