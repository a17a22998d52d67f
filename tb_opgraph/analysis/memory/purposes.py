"""What each block is for: its op, layer and category."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from tb_opgraph.analysis.memory.usage import Usage
from tb_opgraph.model.arrays import Integers, Mask, distinct
from tb_opgraph.model.memory import HOLDERS, Holder, Lifetimes
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.snapshot import Op, Snapshot

_UNSAID = -1
# Of the forward pass's bytes. With less, the profile ended before the backward pass began.
_LEAST_BACKWARD = 0.01


class Purposes(Struct, frozen=True):
    # By tensor.
    ops: Sequence[Op | None]
    layers: Sequence[str | None]
    # By block. A category is an index into HOLDERS.
    category: Integers
    # False if the log does not show where the forward pass turns into the backward pass.
    knows_saved: bool

    def is_in(self, category: Holder) -> Mask:
        return np.equal(self.category, HOLDERS.index(category))


def find_purposes(snapshot: Snapshot, lifetimes: Lifetimes, usage: Usage) -> Purposes:
    tensors = lifetimes.tensors
    ops = [snapshot.ops_by_name.get(tensor.name or "") for tensor in tensors]
    forward, backward = made_in("forward", lifetimes, ops), made_in("backward", lifetimes, ops)
    is_matmul = by_block(lifetimes, [op and op.kind == "matmul" for op in ops])
    turns = _turns(lifetimes, usage, forward, backward, is_matmul)
    spans_a_turn = np.searchsorted(turns, usage.first) < np.searchsorted(turns, usage.last)
    said = np.array([HOLDERS.index(t.holder) if t.holder else _UNSAID for t in tensors], np.int8)
    said = said[lifetimes.tensor]
    category = np.select(
        [said != _UNSAID, forward & spans_a_turn, backward],
        [said, HOLDERS.index("held"), HOLDERS.index("gradients")],
        HOLDERS.index("other"),
    )
    trains = any(op.phase == "backward" for op in snapshot.ops)
    is_shown = forward.any() and (len(turns) or not trains)
    return Purposes(
        ops,
        [t.layer or (op.layer if op else None) for t, op in zip(tensors, ops, strict=True)],
        category,
        knows_saved=bool(is_shown or (said == HOLDERS.index("held")).any()),
    )


def by_block(lifetimes: Lifetimes, by_tensor: Sequence[object]) -> Mask:
    return np.array([bool(value) for value in by_tensor], np.bool_)[lifetimes.tensor]


def made_in(phase: Phase, lifetimes: Lifetimes, ops: Sequence[Op | None]) -> Mask:
    in_phase = by_block(lifetimes, [op and op.phase == phase for op in ops])
    return in_phase & np.isfinite(lifetimes.start)


def _turns(
    lifetimes: Lifetimes, usage: Usage, forward: Mask, backward: Mask, is_matmul: Mask
) -> Integers:
    """Moments, in order, at which a backward pass is under way and its forward pass is over.

    Not every backward op marks one: an executor runs those that need no gradient, such as the
    `Fill` of the first, in the middle of the forward pass. A backward matmul does. So does the
    place that has the most forward bytes before it and the most backward bytes after it.
    """
    backward = backward & usage.made_here
    there, back = (lifetimes.size_bytes * each for each in (forward & usage.made_here, backward))
    if not (backward & is_matmul).any() and back.sum() <= _LEAST_BACKWARD * there.sum():
        return np.empty(0, np.intp)
    lead = np.zeros(len(usage.moments) + 1, np.int64)
    np.add.at(lead, usage.first, there - back)
    starts = usage.first[backward]
    after_forward = np.sort(starts[starts >= np.argmax(np.cumsum(lead))])[:1]
    return distinct(np.append(usage.first[backward & is_matmul], after_forward))
