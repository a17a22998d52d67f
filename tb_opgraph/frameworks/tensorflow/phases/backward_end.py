"""Where a tape's backward pass ends and the optimizer starts. No name tells.

The tail is what comes after the last op with a gradient's name.
"""

from tb_opgraph.frameworks.tensorflow.phases.sequence import StepSequence

# How a tape sums the gradients that reach one tensor, dense or sparse.
SUMS = frozenset({"AddN", "ConcatV2"})


def values_of_custom_gradients(step: StepSequence, before: int) -> set[int]:
    """The arguments and results of each such function that starts before that unit, and what it
    computed in between."""
    values: set[int] = set()
    for unit in step.custom_gradients:
        stack = step.inputs[unit]
        if (first := min(stack, default=before)) < before:
            while stack:
                if (value := stack.pop()) >= first and value not in values:
                    values.add(value)
                    stack += step.inputs[value]
    return values


def end_after_sums_and_bodies(
    step: StepSequence, first: int, last: int, tail: list[int], kept: set[int]
) -> int:
    """The last unit of the pass, with the tail's sums and bodies of custom gradients.

    A body shows by using a value of its forward part (`kept`), which an optimizer never does:

        gradient_tape/head/MatMul    dy, the last name
        MatMul(x, dy)                uses the forward value x: backward
        Mul(0.5, MatMul)             a follower: backward, if the optimizer is next
        IdentityN                    Keras' optimizer starts

    The follower is not backward if a write comes first, as in `w.assign_sub(0.5 * g)`, nor if
    the tail goes on to take other gradients, as `clip_by_global_norm` does.
    """
    from_gradient: set[int] = set()
    from_forward_value: set[int] = set()
    # The gradients of the pass that the tail has taken so far, and up to the end found so far.
    taken: set[int] = set()
    taken_by_pass: set[int] = set()
    follower = None
    for unit in tail:
        if step.writes[unit]:
            return last
        if _starts_optimizer(step, unit):
            break
        inputs = step.inputs[unit]
        of_pass = [source for source in inputs if first <= source <= last]
        of_forward = [source for source in step.flat.sources[unit] if source < first]
        taken.update(source for source in of_pass if source not in from_gradient)
        derived = [source for source in inputs if source in from_forward_value]
        # Such as `x` itself, or `Transpose(x)`: no gradient has gone into it yet.
        uses_forward_value = not (kept.isdisjoint(of_forward) and from_gradient.issuperset(derived))
        if of_pass or not from_gradient.isdisjoint(inputs):
            from_gradient.add(unit)
        if uses_forward_value or derived:
            from_forward_value.add(unit)
        is_sum = of_pass and not of_forward and _is_tape_sum(step, unit)
        if is_sum or (uses_forward_value and unit in from_gradient):
            last, taken_by_pass, follower = unit, set(taken), None
        elif derived and unit in from_gradient:
            follower = unit
    return follower if follower is not None and taken == taken_by_pass else last


def end_after_weight_gradients(step: StepSequence, last: int, tail: list[int], weights: int) -> int:
    """The same for custom gradients on `weights` of the model's weights that use no forward value.

        gradient_tape/first/MatMul    g1, the last name
        clip_by_norm(g1)              backward: the first layer's custom gradient
        IdentityN(clipped g1, g2)     the optimizer takes g2 as it is

    An optimizer's clipping would have treated g2 too, and so taken more gradients than there are
    such weights.
    """
    copies: dict[int, int] = {}
    taken: set[int] = set()
    end = last
    for unit in (unit for unit in tail if unit > last):
        sources = [copies.get(source, source) for source in step.inputs[unit]]
        gradients = {source for source in sources if source <= last}
        if _starts_optimizer(step, unit):
            # With no gradient left as it is, only the treatment of a single one is not clipping.
            return end if last in taken and len(taken) <= (weights if gradients else 1) else last
        if step.writes[unit] or step.reads[unit] or len(gradients) > 1:
            break
        if step.types[unit] == "Identity" and sources:
            copies[unit] = sources[0]
        else:
            taken |= gradients
            end = unit
    return last


def _starts_optimizer(step: StepSequence, unit: int) -> bool:
    """Keras passes all gradients through one IdentityN before it applies them."""
    return step.types[unit] == "IdentityN"


def _is_tape_sum(step: StepSequence, unit: int) -> bool:
    """The tape leaves its sums their default names."""
    name = step.flat.local_names[unit].rpartition("/")[2]
    return step.types[unit] in SUMS and name.startswith(("AddN", "concat"))
