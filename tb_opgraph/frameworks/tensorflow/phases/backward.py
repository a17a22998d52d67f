"""Finds the backward passes: the stretches of the step that a gradient call created."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass

from tb_opgraph.frameworks.tensorflow.gradients.name_patterns import TAPE_SCOPE, is_seed_name
from tb_opgraph.frameworks.tensorflow.phases.sequence import StepSequence

# How a tape sums the gradients that reach one tensor, dense or sparse.
SUMS = frozenset({"AddN", "ConcatV2"})


@dataclass(slots=True)
class Pass:
    """The first and the last unit of one backward pass."""

    first: int
    last: int


def find_backward_passes(step: StepSequence) -> list[Pass]:
    passes: list[Pass] = []
    read: set[int] = set()
    gap: list[int] = []
    for unit in step.units:
        scope = step.named.get(unit)
        if scope is None:
            gap.append(unit)
            continue
        if gap or not passes:
            first_reads = {v for u in gap for v in step.reads.get(u, ())} - read
            read |= first_reads
            if scope not in (TAPE_SCOPE, ""):
                passes.append(Pass(unit, unit))  # all that tf.gradients creates is in its scope
            elif (seed := _seed(step, gap, passes)) is not None:
                passes.append(Pass(_with_own_inputs(step, seed), unit))
            elif not passes or (first_reads and not _continues(step, gap, passes[-1])):
                passes.append(Pass(unit, unit))
            gap = []
        passes[-1].last = unit
    kept = _values_of_custom_gradients(step)
    if not passes:
        return _nameless_pass(step, kept)
    for number, backward in enumerate(passes):
        if step.named[backward.last] not in (TAPE_SCOPE, ""):
            continue
        end = passes[number + 1].first if number + 1 < len(passes) else len(step.inputs)
        tail = step.units[bisect_right(step.units, backward.last) : bisect_left(step.units, end)]
        _extend_over_tail(step, backward, tail, kept)
        wrapped_weights = sum(value in step.reads for value in kept if value < backward.first)
        if wrapped_weights:
            _extend_over_weight_gradients(step, backward, tail, wrapped_weights)
    return passes


def _nameless_pass(step: StepSequence, kept: set[int]) -> list[Pass]:
    """Where one custom gradient covers the whole loss, only the seed behind it shows the pass."""
    work = [unit for unit in step.units if step.types[unit] != "ReadVariableOp"] if kept else []
    for position, unit in enumerate(work):
        if _may_be_seed(step, unit) and _follows_custom_gradient(step, work, unit):
            backward = Pass(_with_own_inputs(step, unit), unit)
            _extend_over_tail(step, backward, work[position + 1 :], kept)
            if backward.last > unit and any(writer > backward.last for writer in step.writes):
                return [backward]
    return []


def _may_be_seed(step: StepSequence, unit: int) -> bool:
    return (
        step.types[unit] in ("Const", "Fill", "OnesLike", "BroadcastTo")
        and is_seed_name(step.flat.local_names[unit])
        and bool(step.users[unit])
    )


def _seed(step: StepSequence, gap: list[int], passes: list[Pass]) -> int | None:
    """The `ones` that a tape starts from. A model's own `ones` feeds a forward op first."""
    candidates = [unit for unit in gap if _may_be_seed(step, unit)]
    for unit in candidates:
        if step.users[unit][0] in step.named:
            return unit
    # A loss with a custom gradient hands the seed to ops without a gradient scope.
    starts_anew = not passes or any(unit in step.writes for unit in gap)
    for unit in reversed(candidates):
        if _follows_custom_gradient(step, gap, unit) or (starts_anew and _is_scalar(step, unit)):
            return unit
    return None


def _follows_custom_gradient(step: StepSequence, gap: list[int], seed: int) -> bool:
    place = bisect_left(gap, _with_own_inputs(step, seed))
    return place > 0 and is_custom_gradient(step, gap[place - 1])


def is_custom_gradient(step: StepSequence, unit: int) -> bool:
    """The op by which `tf.custom_gradient` ends the forward part."""
    is_bundle = step.types[unit] == "IdentityN"
    return is_bundle and bool(step.flat.ops[unit].details.attr("_gradient_op_type"))


def _values_of_custom_gradients(step: StepSequence) -> set[int]:
    """The arguments and results of each such function, and what it computed in between."""
    values: set[int] = set()
    for unit in step.units:
        if step.inputs[unit] and is_custom_gradient(step, unit):
            first, stack = min(step.inputs[unit]), list(step.inputs[unit])
            while stack:
                if (value := stack.pop()) >= first and value not in values:
                    values.add(value)
                    stack += step.inputs[value]
    return values


def _is_scalar(step: StepSequence, unit: int) -> bool:
    outputs = step.flat.ops[unit].outputs
    return bool(outputs and outputs[0].shape == ())


def _with_own_inputs(step: StepSequence, seed: int) -> int:
    prefix, first = step.flat.ops[seed].name + "/", seed
    while first > 0 and step.flat.ops[first - 1].name.startswith(prefix):
        first -= 1
    return first


def _continues(step: StepSequence, gap: list[int], backward: Pass) -> bool:
    """A custom gradient may read a new variable, but it never updates one from a gradient."""
    return not any(unit in step.writes for unit in gap) and any(
        backward.first <= source <= backward.last for unit in gap for source in step.inputs[unit]
    )


def _extend_over_tail(step: StepSequence, backward: Pass, tail: list[int], kept: set[int]) -> None:
    """A pass can end in ops without a gradient scope: sums, and a custom gradient's body.

    Such a body shows by using a value of its forward part, which an optimizer never does.
    """
    from_gradient: set[int] = set()
    from_activation: set[int] = set()
    # The gradients that the tail has taken, and those of them that a body has.
    taken: set[int] = set()
    incoming: set[int] = set()
    follower = None
    for unit in tail:
        if unit in step.writes:
            return
        if _starts_optimizer(step, unit):
            break
        inputs = step.inputs[unit]
        direct = [source for source in inputs if backward.first <= source <= backward.last]
        earlier = [source for source in step.flat.sources[unit] if source < backward.first]
        taken.update(source for source in direct if source not in from_gradient)
        values = [source for source in inputs if source in from_activation]
        uses_value = not kept.isdisjoint(earlier) or not from_gradient.issuperset(values)
        if direct or not from_gradient.isdisjoint(inputs):
            from_gradient.add(unit)
        if uses_value or values:
            from_activation.add(unit)
        is_sum = step.types[unit] in SUMS and direct and not earlier and _is_tape_sum(step, unit)
        if is_sum or (uses_value and unit in from_gradient):
            backward.last, incoming, follower = unit, set(taken), None
        elif values and unit in from_gradient:
            follower = unit
    # What follows a body's last forward value is still the body, unless it is the scaling of a
    # hand-written update, which ends in a write, or clipping, which takes the other gradients too.
    if follower is not None and taken == incoming:
        backward.last = follower


def _extend_over_weight_gradients(
    step: StepSequence, backward: Pass, tail: list[int], wrapped_weights: int
) -> None:
    """Custom gradients on the first layer's weights may use nothing but the last gradients made.

    They show where Keras takes the other gradients untouched, which clipping would not leave.
    """
    copied: dict[int, int] = {}
    taken: set[int] = set()
    end = backward.last
    for unit in (unit for unit in tail if unit > backward.last):
        sources = [copied.get(source, source) for source in step.inputs[unit]]
        gradients = {source for source in sources if source <= backward.last}
        if _starts_optimizer(step, unit):
            if backward.last in taken and len(taken) <= (wrapped_weights if gradients else 1):
                backward.last = end
            return
        if unit in step.writes or unit in step.reads or len(gradients) > 1:
            return
        if step.types[unit] == "Identity" and sources:
            copied[unit] = sources[0]
        else:
            taken |= gradients
            end = unit


def _starts_optimizer(step: StepSequence, unit: int) -> bool:
    """Keras passes all gradients through one IdentityN before it applies them."""
    return step.types[unit] == "IdentityN"


def _is_tape_sum(step: StepSequence, unit: int) -> bool:
    """The tape leaves its sums their default names."""
    return step.flat.local_names[unit].rpartition("/")[2].startswith(("AddN", "concat"))
