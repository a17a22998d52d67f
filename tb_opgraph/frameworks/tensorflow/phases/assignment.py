"""Writes the phase of every op."""

from collections import Counter

from tb_opgraph.frameworks.tensorflow.gradients.finder import Gradients
from tb_opgraph.frameworks.tensorflow.op_types import PLUMBING
from tb_opgraph.frameworks.tensorflow.phases.rules import PhaseRules
from tb_opgraph.frameworks.tensorflow.phases.sequence import StepSequence
from tb_opgraph.frameworks.tensorflow.runtime.joining import Joined
from tb_opgraph.frameworks.tensorflow.runtime.profile_only import ProfileOnlyOps
from tb_opgraph.model.phase import Phase


def assign_phases(gradients: Gradients, joined: Joined, profile_only: ProfileOnlyOps) -> None:
    ops = joined.ops
    _infer_phases(gradients)
    _take_noted_phases(gradients.step)
    for row, served in joined.served.items():
        phases = {ops[index].phase for index in served}
        ops[row].phase = phases.pop() if len(phases) == 1 else "other"
    for row, phase in profile_only.phases().items():
        ops[row].phase = phase


def _take_noted_phases(step: StepSequence) -> None:
    """What a capture saw of an op holds for all that the op calls."""
    flat = step.flat
    for index, note in flat.notes.items():
        if note.phase is not None and index not in step.opened:
            for inner in (index, *flat.inner_range(index)):
                flat.ops[inner].phase = note.phase


def _infer_phases(gradients: Gradients) -> None:
    step = gradients.step
    flat, units = step.flat, set(step.units)
    differentiated = units.intersection(gradients.pairs.values())
    phases = PhaseRules(step, gradients.passes, differentiated).decide()
    for index, (op, frame) in enumerate(zip(flat.ops, flat.frame_of, strict=True)):
        if index in units or frame.caller is None or index in step.opened:
            op.phase = phases[index] or "other"
        else:
            op.phase = flat.ops[frame.caller].phase
    for caller in sorted(step.opened, reverse=True):
        inner = (flat.ops[i] for frame in flat.bodies[caller] for i in frame.members)
        kinds = Counter(op.phase for op in inner if op.type not in PLUMBING)
        # A call that holds the whole step belongs to no single part of it.
        flat.ops[caller].phase = next(iter(kinds)) if len(kinds) == 1 else "other"
    _place_handles(step, units)


def _place_handles(step: StepSequence, units: set[int]) -> None:
    """A variable is in the earliest part of the step that uses it."""
    ops, flow = step.flat.ops, step.flow
    uses: dict[int, set[Phase]] = {}
    for index, variable in flow.reads.items():
        uses.setdefault(variable, set()).add(ops[index].phase)
    for index, variables in flow.writes.items():
        for variable in variables:
            uses.setdefault(variable, set()).add(ops[index].phase)
    order: tuple[Phase, ...] = ("forward", "backward", "optimizer", "input")
    for index, variable in flow.handles.items():
        if index in units and ops[index].type in PLUMBING:
            ops[index].phase = next((p for p in order if p in uses.get(variable, ())), "other")
