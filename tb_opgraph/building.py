"""From what was read to a finished snapshot: a framework's passes, then those for all."""

from collections.abc import Sequence
from dataclasses import replace

from tb_opgraph.analysis.diagnosis import diagnose
from tb_opgraph.analysis.memory.out_of_memory import out_of_memory
from tb_opgraph.analysis.step_parts import find_stretches
from tb_opgraph.frameworks import speed_advice
from tb_opgraph.frameworks.pytorch.add_graph import explain_add_graph, is_from_add_graph
from tb_opgraph.frameworks.pytorch.calls import PytorchProfile
from tb_opgraph.frameworks.pytorch.passes import explain_pytorch_step
from tb_opgraph.frameworks.tensorflow.passes import explain_step
from tb_opgraph.frameworks.xla.jax.passes import explain_jax_step
from tb_opgraph.model.capture import CaptureNotes
from tb_opgraph.model.graph import LoggedGraph
from tb_opgraph.model.profile import Profile
from tb_opgraph.model.snapshot import KerasLayer, Snapshot
from tb_opgraph.readers.profiler.hlo import noted_program


def build_snapshot(
    run: str,
    name: str,
    logged: LoggedGraph | None,
    profile: Profile | None,
    keras_layers: Sequence[KerasLayer] = (),
) -> Snapshot:
    notes = (logged and logged.notes) or CaptureNotes()
    framework = profile.framework if profile and (profile.steps or not logged) else notes.framework
    if framework == "pytorch":
        trace = profile if isinstance(profile, PytorchProfile) else None
        snapshot = explain_pytorch_step(run, name, logged, trace)
    elif framework == "jax":
        noted = None if profile and profile.steps else noted_program(notes)
        snapshot = explain_jax_step(run, name, profile, notes, noted)
    elif logged and is_from_add_graph(logged):
        snapshot = explain_add_graph(run, name, logged)
    else:
        snapshot = explain_step(run, name, logged, profile, keras_layers)
    return _with_model(_with_speed(_with_clock(snapshot, notes), notes), notes)


def _with_clock(snapshot: Snapshot, notes: CaptureNotes) -> Snapshot:
    """What a capture counted and clocked beside its profile."""
    return replace(
        snapshot,
        framework=snapshot.framework or "tensorflow",
        examples_per_step=snapshot.examples_per_step or notes.examples_per_step,
        all_ops_traced=notes.all_ops_traced,
        unprofiled_steps_us=notes.unprofiled_steps_us if snapshot.steps else (),
    )


def _with_model(snapshot: Snapshot, notes: CaptureNotes) -> Snapshot:
    """What a capture saw of the model's layers, and of a step that did not fit."""
    failed = [out_of_memory(snapshot, notes.out_of_memory)] if notes.out_of_memory else []
    return replace(snapshot, layer_notes=notes.layers, findings=[*failed, *snapshot.findings])


def _with_speed(snapshot: Snapshot, notes: CaptureNotes) -> Snapshot:
    if (stretches := find_stretches(snapshot)) is None:
        return snapshot
    causes = diagnose(snapshot, stretches, speed_advice(snapshot.framework), notes)
    findings = [*causes, *snapshot.findings]
    return replace(snapshot, parts_by_step=stretches.by_part(), findings=findings)
