"""From what was read to a finished snapshot: a framework's passes, then those for all."""

from collections.abc import Sequence

from tb_opgraph.analysis.diagnosis import diagnose
from tb_opgraph.analysis.memory import defer_memory
from tb_opgraph.analysis.memory.out_of_memory import out_of_memory
from tb_opgraph.analysis.step_parts import find_stretches
from tb_opgraph.frameworks import framework_of, memory_advice, rules_of
from tb_opgraph.model.capture import CaptureNotes
from tb_opgraph.model.edges import Edges
from tb_opgraph.model.graph import LoggedGraph
from tb_opgraph.model.snapshot import KerasLayer, Snapshot
from tb_opgraph.model.trace import Trace


def build_snapshot(
    run: str,
    name: str,
    logged: LoggedGraph | None,
    trace: Trace | None,
    keras_layers: Sequence[KerasLayer] = (),
) -> Snapshot:
    logged = logged or LoggedGraph()
    notes, framework = logged.notes or CaptureNotes(), framework_of(logged, trace)
    rules = rules_of(framework)
    explained = rules.explain(logged, trace, keras_layers)
    steps = trace.steps if trace and explained.timeline else ()
    snapshot = Snapshot(
        run,
        name,
        explained.ops,
        explained.variables,
        steps=steps,
        devices=explained.devices,
        transfers=explained.transfers,
        keras_layers=explained.keras_layers,
        layer_notes=notes.layers,
        joined_share=explained.joined_share,
        timeline=explained.timeline,
        framework=framework,
        memory_advice=memory_advice(framework),
        examples_per_step=explained.examples_per_step or notes.examples_per_step,
        unprofiled_steps_us=notes.unprofiled_steps_us if steps else (),
        all_ops_traced=notes.all_ops_traced,
    )
    snapshot.edges = Edges(explained.ops, explained.edges)
    snapshot.findings = [*explained.findings(snapshot), *(trace.findings if trace else ())]
    snapshot.deferred_memory = defer_memory(snapshot, explained.lifetimes)
    if (stretches := find_stretches(snapshot)) is not None:
        snapshot.parts_by_step = stretches.by_part()
        snapshot.findings[:0] = diagnose(snapshot, stretches, rules.ADVICE, notes)
    if notes.out_of_memory:
        snapshot.findings.insert(0, out_of_memory(snapshot, notes.out_of_memory))
    return snapshot
