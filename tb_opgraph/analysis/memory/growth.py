"""The peak as a function of the batch: the highest of one curve for each moment of the step."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tb_opgraph.analysis.memory.batch_flow import BatchFlow, batch_axis, sizes_of
from tb_opgraph.analysis.memory.purposes import Purposes, by_block, made_in
from tb_opgraph.analysis.memory.usage import Usage
from tb_opgraph.model.arrays import Integers, Mask, numbered
from tb_opgraph.model.columns import mask_of
from tb_opgraph.model.memory import Bytes, Growth, Lifetimes, Tensor
from tb_opgraph.model.snapshot import Op, Snapshot

_BATCHES = (0, *(1 << power for power in range(41)))


def batch_powers(
    snapshot: Snapshot, lifetimes: Lifetimes, usage: Usage, purposes: Purposes, batch: int
) -> Integers:
    """By block: the power of the batch that its size is in proportion to."""
    tensors, ops = lifetimes.tensors, purposes.ops
    weights = {tuple(sorted(sizes_of(t.shape))) for t in tensors if t.holder == "weights"}
    flow = BatchFlow(snapshot, batch) if _needs_flow(tensors, ops, batch) else None
    sizes = np.zeros(len(tensors), np.int64)
    sizes[lifetimes.tensor] = lifetimes.size_bytes
    found = [
        _powers(tensor, op, size, flow) if tensor.batch_power != 0 else {0}
        for tensor, op, size in zip(tensors, ops, sizes.tolist(), strict=True)
    ]
    may_grow = [_may_grow(t, op, batch, weights) for t, op in zip(tensors, ops, strict=True)]
    guess = by_block(lifetimes, may_grow) & np.isfinite(lifetimes.start)
    guess &= lifetimes.size_bytes % batch == 0
    highest = np.array([max(each, default=-1) for each in found], np.intp)[lifetimes.tensor]
    # Where sizes leave it open, a weight's gradient is one that lasts until the update.
    is_open = [
        len(each) > 1 or not (each or t.shape) for each, t in zip(found, tensors, strict=True)
    ]
    of_weight = by_block(lifetimes, is_open) & _reaches_update(lifetimes, usage, ops)
    return np.where(of_weight, 0, np.where(highest < 0, guess, highest))


def _needs_flow(tensors: Sequence[Tensor], ops: Sequence[Op | None], batch: int) -> bool:
    """Where the framework has said what grows, the flow is asked only if some of that is square."""
    axes = (sizes_of(shape)[:2] for shape in {each.shape for each in tensors if each.batch_power})
    if any(len(each) == 2 and each[0] == each[1] and each[0] % batch == 0 for each in axes):
        return True
    pairs = zip(tensors, ops, strict=True)
    return any(tensor.batch_power is None and op and op.outputs for tensor, op in pairs)


def _powers(tensor: Tensor, op: Op | None, size_bytes: int, flow: BatchFlow | None) -> set[int]:
    """Those that it may have. Empty if the graph does not tell."""
    is_state = tensor.holder in ("weights", "optimizer") or (op and op.phase == "optimizer")
    if is_state and not tensor.batch_power:
        return {0}
    found = flow.powers_in(op, tensor.shape, size_bytes) if flow and op else set()
    if flow and tensor.shape and not found:
        found = flow.powers_of_shape(tensor.shape)
    return {max((tensor.batch_power, *found))} if tensor.batch_power else found


def _may_grow(tensor: Tensor, op: Op | None, batch: int, weights: set[tuple[int, ...]]) -> bool:
    """By its shape alone."""
    if tensor.shape is None:
        return op is not None
    is_like_weight = tuple(sorted(sizes_of(tensor.shape))) in weights
    if is_like_weight and (op is None or op.phase == "backward" or op.kind == "cast"):
        return False
    return bool(batch_axis(tensor.shape, batch))


def _reaches_update(lifetimes: Lifetimes, usage: Usage, ops: Sequence[Op | None]) -> Mask:
    backward = made_in("backward", lifetimes, ops) & usage.made_here
    updates = made_in("optimizer", lifetimes, ops) & usage.made_here
    backward_end = usage.first[backward].max(initial=0)
    update = min(usage.first[updates & (usage.first > backward_end)], default=backward_end)
    reaches: Mask = backward & (usage.last > update)
    return reaches


def leaked(lifetimes: Lifetimes, usage: Usage, purposes: Purposes) -> Mask:
    """Results of earlier steps that nothing ever freed, of an op that leaves one behind again.

    They are in the peak, but pile up whatever the batch is, and say nothing of the one that fits.
    """
    maker = numbered(purposes.ops)[1][lifetimes.tensor]
    # A loader's queue also holds batches until the profile ends.
    stays = by_block(lifetimes, [op and op.phase != "input" for op in purposes.ops])
    stays &= np.isfinite(lifetimes.start) & np.isposinf(lifetimes.end)
    recurs = mask_of(maker[stays & usage.made_here], len(purposes.ops))[maker]
    earlier: Mask = stays & recurs & (lifetimes.start <= usage.moments[0])
    return earlier


def growth_of(
    lifetimes: Lifetimes, usage: Usage, powers: Integers, total: Bytes, batch: int
) -> list[Growth]:
    """The moments that are the peak at some batch size, from the smallest batch on."""
    # Larger blocks are rounded up by more, but by how much is luck: half of it is taken to grow.
    gaps = lifetimes.size_bytes * lifetimes.gap_share * np.isfinite(lifetimes.end)
    size = lifetimes.size_bytes + usage.padding // 2 + gaps.astype(np.int64)
    linear, square = usage.of(size * (powers == 1)), usage.of(size * (powers == 2))
    if not (linear.any() or square.any()):
        return []
    fixed = np.maximum(total - linear - square, lifetimes.least_fixed_bytes)
    terms = np.array([fixed, linear / batch, square / batch**2])

    def fullest(examples: int) -> int:
        return int(np.argmax(terms[0] + examples * (terms[1] + examples * terms[2])))

    def between(low: int, high: int, first: int, last: int) -> list[int]:
        if first == last or high - low < 2:
            return [first, last]
        middle = fullest(half := (low + high) // 2)
        return between(low, half, first, middle) + between(half, high, middle, last)

    marks = pairwise((examples, fullest(examples)) for examples in _BATCHES)
    moments = [each for (low, a), (high, b) in marks for each in between(low, high, a, b)]
    return [Growth(int(fixed[at]), *terms[1:, at].tolist()) for at in dict.fromkeys(moments)]
