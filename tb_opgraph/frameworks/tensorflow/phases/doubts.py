"""The kinds of step in which the rules can give a wrong phase."""

from collections.abc import Iterator

from tb_opgraph.frameworks.tensorflow.gradients.finder import Gradients
from tb_opgraph.frameworks.tensorflow.phases.backward_end import SUMS


def uncertain_phases(gradients: Gradients) -> Iterator[tuple[str, list[int]]]:
    """For each kind that applies, a message and the ops that show it."""
    step = gradients.step
    custom = [unit for unit in step.custom_gradients if step.flat.ops[unit].phase == "forward"]
    if last := _custom_gradients_at_the_end(gradients, custom):
        yield (
            "The backward pass ends in a custom gradient that uses no forward value. Its ops look "
            "like the optimizer's first, and may be counted there.",
            last,
        )
    if not custom and (between := _forward_ops_within_a_pass(gradients)):
        yield (
            "Two gradient calls could not be told apart, as when the second has output_gradients. "
            "The forward ops between them count as backward.",
            between,
        )
    if calls := [call for call, (body, *_) in step.flat.bodies.items() if "_jvp" in body.function]:
        yield "Forward-mode gradients are made op by op inside the forward pass.", calls


def _custom_gradients_at_the_end(gradients: Gradients, custom: list[int]) -> list[int]:
    """Nothing before them is differentiated, yet the pass ends with a gradient's name or a sum."""
    step = gradients.step
    if not custom or not gradients.passes:
        return []
    last = gradients.passes[-1].last
    if last not in step.gradient_scopes and step.types[last] not in SUMS:
        return []
    # A block that is computed again is differentiated under gradients' names.
    targets, ops = set(gradients.pairs.values()), step.flat.ops
    if any(ops[op].phase == "backward" and op not in step.gradient_scopes for op in targets):
        return []
    first = min(targets, default=0)
    return [unit for unit in custom if unit < first]


def _forward_ops_within_a_pass(gradients: Gradients) -> list[int]:
    """They have no gradient's name, and the pass that they lie in differentiates them."""
    step, start = gradients.step, gradients.passes[0].first if gradients.passes else 0
    return sorted(
        {
            forward
            for index, forward in gradients.pairs.items()
            if forward > start and step.is_unit[forward] and forward not in step.gradient_scopes
            if step.flat.ops[forward].phase == "backward" and forward not in step.flat.notes
            if any(each.first < forward < index <= each.last for each in gradients.passes)
        }
    )
