"""Finds the backward passes: the stretches of the step that a gradient call created.

net/dense/MatMul, loss/Mean          forward
ones                                 the seed, where the pass starts
gradient_tape/loss/Tile              backward by name
AddN                                 a gap: ops without a gradient scope, here inside the pass
gradient_tape/net/dense/MatMul       the last op that is backward by name
AddN_1, adam/Mul                     the tail, in which the pass ends: see `backward_end`
"""

from bisect import bisect_left, bisect_right

import numpy as np
from msgspec import Struct

from tb_opgraph.frameworks.tensorflow.gradients.name_patterns import TAPE_SCOPE, is_seed_name
from tb_opgraph.frameworks.tensorflow.op_types import is_fused_update, is_gradient
from tb_opgraph.frameworks.tensorflow.phases.backward_end import (
    end_after_sums_and_bodies,
    end_after_weight_gradients,
    values_of_custom_gradients,
)
from tb_opgraph.frameworks.tensorflow.phases.sequence import StepSequence
from tb_opgraph.model.arrays import runs_of
from tb_opgraph.model.columns import mask_of, rows_where, spread

# The gradient scopes of a tape's ops and of its call of a backward function.
_OF_A_TAPE = (TAPE_SCOPE, "")


class BackwardPass(Struct):
    """The first and the last unit of one backward pass."""

    first: int
    last: int


def find_backward_passes(step: StepSequence) -> list[BackwardPass]:
    passes = _named_stretches(step)
    if not passes:
        kept = values_of_custom_gradients(step, len(step.flat))
        return _nameless_pass(step, kept) or _passes_of_old_tapes(step)
    kept = values_of_custom_gradients(step, passes[-1].first)
    limits = [*(backward.first for backward in passes[1:]), len(step.inputs)]
    for backward, limit in zip(passes, limits, strict=True):
        if step.gradient_scopes[backward.last] in _OF_A_TAPE:
            tail, first = step.units(backward.last + 1, limit), backward.first
            backward.last = end_after_sums_and_bodies(step, first, backward.last, tail, kept)
            if weights := sum(bool(step.reads[value]) for value in kept if value < first):
                backward.last = end_after_weight_gradients(step, backward.last, tail, weights)
    return passes


def _named_stretches(step: StepSequence) -> list[BackwardPass]:
    """A gap between two gradient names ends a pass if it holds a seed, or a new forward pass."""
    passes: list[BackwardPass] = []
    read: set[int] = set()
    is_named = step.is_named[units := np.flatnonzero(step.is_unit)]
    gap: list[int] = []
    for has_name, stretch in runs_of(is_named.view(np.int8)):
        if not has_name:
            gap = units[stretch].tolist()
            continue
        unit = int(units[stretch.start])
        first_reads = set(step.reads.between(gap[0] if gap else unit, unit)) - read
        read |= first_reads
        if step.gradient_scopes[unit] not in _OF_A_TAPE:
            passes.append(BackwardPass(unit, unit))  # all that tf.gradients creates is in its scope
        elif (seed := _seed(step, gap, passes)) is not None:
            passes.append(BackwardPass(_with_own_inputs(step, seed), unit))
        elif not passes or (first_reads and not _continues(step, gap, passes[-1])):
            passes.append(BackwardPass(unit, unit))
        passes[-1].last = int(units[stretch.stop - 1])
    return passes


def _nameless_pass(step: StepSequence, kept: set[int]) -> list[BackwardPass]:
    """Where one custom gradient covers the whole loss, only the seed behind it shows the pass."""
    work = rows_where(step.is_unit & ~step.types.among("ReadVariableOp")) if kept else []
    for unit in _possible_seeds(step, work):
        if _follows_custom_gradient(step, work, unit):
            first = _with_own_inputs(step, unit)
            tail = work[bisect_right(work, unit) :]
            last = end_after_sums_and_bodies(step, first, unit, tail, kept)
            if last > unit and (step.writes.rows > last).any():
                return [BackwardPass(first, last)]
    return []


def _passes_of_old_tapes(step: StepSequence) -> list[BackwardPass]:
    """Up to TensorFlow 2.1, a tape leaves its ops in the scope of its caller, as it does the seed.

    ones, Tile, ReluGrad, MatMul_1    what follows from the seed in that scope, before any write
    Adam/Pow, Adam/update/Mul         the optimizer's
    """
    is_proof = step.is_unit & step.types.where(lambda t: is_gradient(t) or is_fused_update(t))
    writers = np.append(step.writes.rows, len(step.flat))
    passes: list[BackwardPass] = []
    seeds = _possible_seeds(step, rows_where(step.is_unit)) if is_proof.any() else []
    # A model's own `ones` leads to the loss, and so to all gradients. The last one is the seed.
    for seed in reversed(seeds):
        if not is_proof[seed:].any():
            continue
        follows = spread(mask_of([seed], len(step.flat)), step.inputs.items, step.inputs.rows)
        if not (proofs := rows_where(follows & is_proof)):
            continue
        is_proof[seed:] = False
        end = min([*writers[writers >= proofs[0]][:1], *(later.first for later in passes[:1])])
        own = [unit for unit in rows_where(follows[:end]) if step.scope(unit) == step.scope(seed)]
        passes.insert(0, BackwardPass(_with_own_inputs(step, seed), max(own, default=seed)))
    return passes


def _possible_seeds(step: StepSequence, units: list[int]) -> list[int]:
    names = step.flat.local_names
    return [
        unit
        for unit in units
        if "ones" in names[unit] and is_seed_name(names[unit])
        if step.types[unit] in ("Const", "Fill", "OnesLike", "BroadcastTo") and step.users[unit]
    ]


def _seed(step: StepSequence, gap: list[int], passes: list[BackwardPass]) -> int | None:
    """The `ones` that a tape starts from. A model's own `ones` feeds a forward op first."""
    candidates = _possible_seeds(step, gap)
    for unit in candidates:
        if step.users[unit][0] in step.gradient_scopes:
            return unit
    # A loss with a custom gradient hands the seed to ops without a gradient scope.
    starts_anew = not passes or step.writes.counts[gap].any()
    for unit in reversed(candidates):
        if _follows_custom_gradient(step, gap, unit) or (starts_anew and _is_scalar(step, unit)):
            return unit
    return None


def _follows_custom_gradient(step: StepSequence, gap: list[int], seed: int) -> bool:
    place = bisect_left(gap, _with_own_inputs(step, seed))
    return place > 0 and gap[place - 1] in step.custom_gradients


def _is_scalar(step: StepSequence, unit: int) -> bool:
    outputs = step.flat.ops[unit].outputs
    return bool(outputs and outputs[0].shape == ())


def _with_own_inputs(step: StepSequence, seed: int) -> int:
    """The seed `ones_like` comes after its own `ones_like/Shape` and `ones_like/Const`."""
    prefix, first = step.flat.ops[seed].name + "/", seed
    while first > 0 and step.flat.ops[first - 1].name.startswith(prefix):
        first -= 1
    return first


def _continues(step: StepSequence, gap: list[int], backward: BackwardPass) -> bool:
    """A custom gradient may read a new variable, but it never updates one from a gradient."""
    return not step.writes.counts[gap].any() and any(
        backward.first <= source <= backward.last for unit in gap for source in step.inputs[unit]
    )
