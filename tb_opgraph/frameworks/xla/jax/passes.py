"""The passes from a profile of JAX to explained ops, in their order."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from tb_opgraph.analysis.timing import apply_timing
from tb_opgraph.frameworks.explanation import Explanation
from tb_opgraph.frameworks.xla.jax.findings import ProgramFacts, find_findings
from tb_opgraph.frameworks.xla.jax.names import UniqueNames, scope_of
from tb_opgraph.frameworks.xla.jax.phases import (
    assign_phases,
    is_op_by_op,
    is_training,
    phase_by_name,
)
from tb_opgraph.frameworks.xla.jax.program_ops import ProgramOps, explain_program, merged_variables
from tb_opgraph.frameworks.xla.jax.variables import unused_variables
from tb_opgraph.frameworks.xla.memory import planned_lifetimes
from tb_opgraph.frameworks.xla.runs import programs_that_ran, untimed
from tb_opgraph.frameworks.xla.speed import ADVICE as ADVICE
from tb_opgraph.frameworks.xla.traffic import assign_compiled_bytes, mark_uncounted
from tb_opgraph.model.capture import CaptureNotes
from tb_opgraph.model.device_names import is_accelerator
from tb_opgraph.model.graph import LoggedGraph
from tb_opgraph.model.memory import Lifetimes, Tensor
from tb_opgraph.model.snapshot import KerasLayer, Op
from tb_opgraph.model.trace import Label, Trace
from tb_opgraph.readers.xla.names import is_backward_name
from tb_opgraph.readers.xla.op_types import UNNAMED_INSTRUCTION
from tb_opgraph.readers.xla.op_types import kind_of as kind_of
from tb_opgraph.readers.xla.programs import noted_program


def explain(
    logged: LoggedGraph, profile: Trace | None, keras_layers: Sequence[KerasLayer]
) -> Explanation:
    notes = logged.notes or CaptureNotes()
    ran = programs_that_ran(profile) if profile else []
    ran.sort(key=lambda each: not is_training(each.graph))
    # The program that a capture logged stands in where no step was timed.
    if not (profile and profile.steps) and (noted := noted_program(notes)):
        ran.append(untimed(noted))
    phases = assign_phases([each.graph for each in ran])
    names = UniqueNames()
    programs = []
    for each in ran:
        prefix = "" if each is ran[0] else f"{each.graph.program.name}/"
        unique = partial(names.unique, prefix=prefix)
        is_step = each is ran[0] or is_training(each.graph)
        programs.append(explain_program(each, phases, notes, unique, is_step=is_step))
    ops = [op for program in programs for op in program.ops.values()]
    variables = merged_variables(programs)
    variables += unused_variables(notes.variables, variables)
    is_captured = notes.framework == "jax"
    explained = Explanation(
        ops,
        lambda snapshot: find_findings(ProgramFacts(snapshot, ran, is_captured)),
        lambda _: _lifetimes(programs, profile),
        variables,
    )
    if profile and profile.steps:
        _add_timing(explained, profile, programs, names)
    explained.examples_per_step = _examples(programs[0], notes) if programs else None
    return explained


def _add_timing(
    explained: Explanation, profile: Trace, programs: Sequence[ProgramOps], names: UniqueNames
) -> None:
    owners: dict[int, Op] = {}
    fusions: list[tuple[Op, Op]] = []
    for program in programs:
        graph, op_of = program.ran.graph, program.ops
        owners |= {index: op_of[graph.owners[each]] for index, each in program.ran.timed.items()}
        fusions += [(op_of[n], op_of[graph.owners[n.timed_in]]) for n in graph.nodes if n.timed_in]
    trains = any(is_backward_name(label.name) for label in profile.labels)
    named: dict[tuple[str, str | None], Op] = {}

    def named_op(label: Label) -> Op:
        if (key := (label.name, label.function)) not in named:
            named[key] = _op_by_name(label, names.unique(label.name), trains)
        return named[key]

    for index, label in enumerate(profile.labels):
        if index not in owners:
            owners[index] = named_op(label)
    ops = [*explained.ops, *named.values()]
    rows = {op: row for row, op in enumerate(ops)}
    op_of_label = np.array([rows[owners[index]] for index in range(len(owners))], np.int32)
    assign_compiled_bytes(profile, ops, op_of_label)
    measured = apply_timing(profile, ops, op_of_label)
    explained.ops = [*ops, *measured.replicas]
    for op in explained.ops:
        op.fate = "ran" if op.timing else None
    for member, owner in fusions:
        if member.timing is None:
            member.fate, member.fused_into, member.device = "fused", owner.name, owner.device
    mark_uncounted(explained.ops)
    explained.timeline = measured.timeline
    explained.devices, explained.transfers = measured.devices, measured.transfers


def _op_by_name(label: Label, name: str, trains: bool) -> Op:
    """A copy, a stage of tf.data, or an instruction whose program the profile lacks."""
    op = Op(name, label.type, kind_of(label.type), origin="profile", evidence="name")
    feeds_accelerator = label.route and not is_accelerator(label.route[0] or "")
    if label.in_dataset or op.kind == "data_source" or feeds_accelerator:
        op.phase = "input"
    elif label.kernel and op.kind != "copy" and label.type not in ("", UNNAMED_INSTRUCTION):
        op.phase = phase_by_name(label.name, trains)
        op.layer = scope_of(label.name) if op.phase in ("forward", "backward") else None
    return op


def _examples(step: ProgramOps, notes: CaptureNotes) -> float | None:
    """A capture took the first axis of the inputs for the examples. The program knows better."""
    batch, ran = step.batch, step.ran
    if noted := notes.examples_per_step:
        is_keras = any(note.trainable for note in notes.variables)
        if batch is None or is_keras or noted != batch.first_axis * notes.batches_per_step:
            return noted
        return float(batch.examples * notes.batches_per_step)
    # Several runs in a step may each take a part of the batch, or all of it.
    is_one_run = ran.runs == max(ran.step_count, 1) * max(len(ran.devices), 1)
    return batch.examples if batch and is_one_run else None


def _lifetimes(programs: Sequence[ProgramOps], profile: Trace | None) -> list[Lifetimes]:
    measured = profile.allocations() if profile else ()
    # One of many small programs says nothing about the step.
    if not programs or is_op_by_op([each.ran.graph for each in programs]):
        return list(measured)
    step, *others = programs
    constants = step.ran.graph.program.constant_arrays
    beside = [Tensor("constant", o.dtype, o.shape, "other", batch_power=0) for o in constants]
    beside += _state_elsewhere(step, others)
    planned = planned_lifetimes(step.ran, step.ops, step.tensor_of, beside)
    return [
        *(replace(each, batch=step.batch.size if step.batch else None) for each in planned),
        *measured,
    ]


def _state_elsewhere(step: ProgramOps, others: Sequence[ProgramOps]) -> list[Tensor]:
    """An optimizer in a program of its own returns the new weights, and beside them its state."""
    updates = [p for p in others if any(op.phase == "optimizer" for op in p.ops.values())]
    if len(updates) != 1 or is_training(updates[0].ran.graph):
        return []
    results = Counter(output for output, _ in updates[0].ran.graph.results())
    results -= Counter(node.output for node, each in step.variables.items() if each.parameters)
    return [Tensor(None, each.dtype, each.shape, "optimizer") for each in results.elements()]
