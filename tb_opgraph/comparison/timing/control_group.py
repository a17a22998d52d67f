"""The control group: ops that do the same work on both sides, and so show the machine's drift."""

import math
import re
from collections.abc import Container, Hashable

import numpy as np

from tb_opgraph.comparison.matching import Matching
from tb_opgraph.comparison.matching.sides import Operand
from tb_opgraph.comparison.timing.interval import Samples, Values
from tb_opgraph.comparison.timing.untraced import is_cheap
from tb_opgraph.comparison.timing.verdicts import ROW
from tb_opgraph.model.arrays import Mask
from tb_opgraph.model.device_names import is_accelerator
from tb_opgraph.model.graph import Output
from tb_opgraph.model.snapshot import Op, Timing

MIN_CONTROLS = 5
# Compilers number their kernels in turn.
_KERNEL_NUMBER = re.compile(r"[._]\d+$")


class Drift:
    """How far the controls moved, although they did not change.

    A busy machine slows costly ops, which need every core, the most. So a row is held against
    the controls of similar cost, and has drifted unless it is an outlier among them.
    """

    def __init__(self, a: Samples, b: Samples) -> None:
        shift, cost = _shift_and_cost(a, b)
        bands = np.array_split(np.argsort(cost, kind="stable"), math.isqrt(len(a) // MIN_CONTROLS))
        self._starts = np.array([cost[band[0]] for band in bands[1:]])
        lower, upper = np.array([np.percentile(shift[band], [25, 75]) for band in bands]).T
        # Tukey's fences, and beyond them the threshold that any row must pass.
        margin = 1.5 * (upper - lower) + math.log(ROW.factor)
        self._low, self._high = np.minimum(lower, 0) - margin, np.maximum(upper, 0) + margin
        self.factor = float(np.exp(np.median(shift)))

    def explains(self, a: Samples, b: Samples) -> Mask:
        shift, cost = _shift_and_cost(a, b)
        band = np.searchsorted(self._starts, cost, side="right")
        is_inside: Mask = (self._low[band] <= shift) & (shift <= self._high[band])
        return is_inside


def _shift_and_cost(a: Samples, b: Samples) -> tuple[Values, Values]:
    """The logarithms of B over A and of B times A, in the typical step."""
    one, other = (np.log(np.median(side, axis=1) + 1e-3) for side in (a, b))
    return other - one, other + one


def control_ops(matching: Matching, edited: Container[Op], untraced: Container[Op]) -> set[Op]:
    """Of both sides. `edited` holds the ops of A that changed.

    One op in doubt puts its whole layer in doubt, since a layer's ops are fused and rewritten
    together. What the runtime added to a layer goes with that layer.
    """
    a, b, levels = matching.a, matching.b, matching.levels
    if not (levels.both_graphs and levels.same_runtime and levels.time):
        return set()
    numbers: dict[Hashable, int] = {}
    work_a, work_b = _work(a, numbers), _work(b, numbers)
    same = {
        op
        for x, y in matching.ops.items()
        if x in work_a and work_a[x] == work_b.get(y) and x not in edited
        if x in untraced or _ran_alike(a, x, b, y)
        for op in (x, y)
    }
    sure_a, sure_b = (_sure_layers(side, same) for side in (a, b))
    pairs = {x: y for x, y in matching.layers.items() if x in sure_a and y in sure_b}
    return {
        op
        for side, layers in ((a, pairs.keys()), (b, set(pairs.values())))
        for op in side.ops
        if (op.layer in layers if op.layer else op in same)
    }


def _sure_layers(side: Operand, same: Container[Op]) -> set[str | None]:
    computing = [op for op in side.traits if not op.is_plumbing]
    return {op.layer for op in computing} - {op.layer for op in computing if op not in same}


def _ran_alike(a: Operand, x: Op, b: Operand, y: Op) -> bool:
    """A loop can take more turns, and a library can pick another kernel for the very same op."""
    if not (x.timing and y.timing):
        # A gradient that nothing needs is pruned. Which cheap ops a runtime merges is chance.
        return all(is_cheap(op) for op in (x, y) if op.timing)
    runs = (x.timing.count or 0) * b.snapshot.profiled_steps
    other_runs = (y.timing.count or 0) * a.snapshot.profiled_steps
    if runs != other_runs or x.ran_as != y.ran_as:
        return False
    return not is_accelerator(x.device or "") or _kernels(x.timing) == _kernels(y.timing)


def _kernels(timing: Timing) -> set[str]:
    return {_KERNEL_NUMBER.sub("", kernel.name) for kernel in timing.kernels}


def _work(side: Operand, numbers: dict[Hashable, int]) -> dict[Op, int]:
    """Equal numbers for ops of one type whose inputs are alike; none where a shape is in doubt.

    A tensor is known by its dtype and shape or, in a log that has only the shapes of the batch
    and the weights, by how it follows from those.
    """
    work: dict[Op, int] = {}
    tensors: dict[str, Hashable] = {}
    for op, traits in side.traits.items():
        inputs = [tensors.get(name) for name in op.inputs]
        weight = side.weights.get(op)
        follows = bool(inputs or weight) and op.kind not in ("data_source", "python")
        if None not in inputs and (weight is None or weight.shape is not None):
            weighs = weight and (weight.dtype, weight.shape)
            key = op.type, traits.attrs_key, weighs, *inputs
            work[op] = numbers.setdefault(key, len(numbers))
        for place, output in enumerate(traits.outputs or [Output(None, None)]):
            if output.dtype and output.shape is not None and None not in output.shape:
                tensors[f"{op.name}:{place}"] = output.dtype, output.shape
            elif follows and op in work:
                tensors[f"{op.name}:{place}"] = work[op], place
    return work
