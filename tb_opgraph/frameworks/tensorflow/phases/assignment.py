"""Writes the phase of every op."""

import numpy as np

from tb_opgraph.frameworks.tensorflow.gradients.finder import Gradients
from tb_opgraph.frameworks.tensorflow.op_types import PLUMBING
from tb_opgraph.frameworks.tensorflow.phases.rules import PhaseRules
from tb_opgraph.frameworks.tensorflow.phases.sequence import StepSequence
from tb_opgraph.frameworks.tensorflow.runtime.matching import MatchedOps
from tb_opgraph.frameworks.tensorflow.runtime.profile_only import ProfileOnlyOps
from tb_opgraph.model.arrays import Mask
from tb_opgraph.model.columns import Categories, mask_of
from tb_opgraph.model.phase import Phase


def assign_phases(gradients: Gradients) -> Categories[Phase]:
    """Of the graph's ops."""
    step, flat = gradients.step, gradients.step.flat
    differentiated = mask_of(gradients.pairs.values(), len(flat)) & step.is_unit
    decided = PhaseRules(step, gradients.passes, differentiated).decide()
    phases = decided.mapped(lambda phase: phase or "other").at(step.unit_of)
    is_plumbing = flat.types.among(*PLUMBING)
    for caller in sorted(step.opened, reverse=True):
        inner = np.array([i for frame in flat.bodies[caller] for i in frame.members], np.intp)
        found = phases.at(inner[~is_plumbing[inner]]).distinct()
        # A call that holds the whole step belongs to no single part of it.
        phases[caller] = found[0] if len(found) == 1 else "other"
    _place_handles(step, phases, is_plumbing)
    # What a capture saw of an op holds for all that the op calls.
    for index, note in flat.notes.items():
        if note.phase is not None and index not in step.opened:
            phases[index : flat.inner_range(index).stop] = note.phase
    for op, phase in zip(flat.ops, phases, strict=True):
        op.phase = phase
    return phases


def _place_handles(step: StepSequence, phases: Categories[Phase], is_plumbing: Mask) -> None:
    """A variable is in the earliest part of the step that uses it."""
    flow = step.flow
    handles, variables = (np.fromiter(each, int) for each in (flow.handles, flow.handles.values()))
    is_placed = (step.is_unit & is_plumbing)[handles]
    order: tuple[Phase, ...] = ("input", "optimizer", "backward", "forward")
    users = {phase: phases.among(phase) for phase in order}
    phases[handles[is_placed]] = "other"
    for phase, ops in users.items():
        is_used = flow.variables_read.items_of(ops) | flow.variables_written.items_of(ops)
        phases[handles[is_placed & is_used[variables]]] = phase


def assign_added_phases(matched: MatchedOps, profile_only: ProfileOnlyOps) -> None:
    """Of the ops that only the runtime or the profile knows."""
    ops = matched.ops
    for row, served in matched.served.items():
        phases = {ops[index].phase for index in served}
        ops[row].phase = phases.pop() if len(phases) == 1 else "other"
    for row, phase in profile_only.phases().items():
        ops[row].phase = phase
