"""The ops that are known to do the same work on both sides. Only they can show drift."""

import re
from collections.abc import Container, Hashable, Iterable

from tb_opgraph.comparison.matching import Matching
from tb_opgraph.comparison.sides import Operand
from tb_opgraph.model.device_names import is_accelerator
from tb_opgraph.model.graph import Output
from tb_opgraph.model.snapshot import Op, Timing

# Compilers number their kernels in turn.
_KERNEL_NUMBER = re.compile(r"[._]\d+$")


def steady_ops(
    a: Operand, b: Operand, matching: Matching, edited: Container[Op], untraced: Container[Op]
) -> set[Op]:
    """Of both sides. `edited` holds the ops of A that changed.

    One op in doubt puts its whole layer in doubt, since a layer's ops are fused and rewritten
    together. What the runtime added to a layer goes with that layer.
    """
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
        if (layer in layers if (layer := side.layer_of(op)) else op in same)
    }


def _sure_layers(side: Operand, same: Container[Op]) -> set[str | None]:
    computing = [op for op in side.traits if not op.is_plumbing]
    return {op.layer for op in computing} - {op.layer for op in computing if op not in same}


def _ran_alike(a: Operand, x: Op, b: Operand, y: Op) -> bool:
    """A loop can take more turns, and a library can pick another kernel for the very same op."""
    if not (x.timing and y.timing):
        return True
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
            if output.dtype and _is_known(output.shape):
                tensors[f"{op.name}:{place}"] = output.dtype, output.shape
            elif follows and op in work:
                tensors[f"{op.name}:{place}"] = work[op], place
    return work


def _is_known(shape: Iterable[int | None] | None) -> bool:
    return shape is not None and None not in shape
