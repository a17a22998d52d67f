"""The passes from a TensorFlow graph and profile to explained ops, in their order."""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

from tb_opgraph.analysis.shared_findings import Hints
from tb_opgraph.frameworks.explanation import Explanation
from tb_opgraph.frameworks.tensorflow.findings import find_findings
from tb_opgraph.frameworks.tensorflow.findings.facts import StepFacts
from tb_opgraph.frameworks.tensorflow.findings.gaps import outside_graph
from tb_opgraph.frameworks.tensorflow.findings.model import untrained
from tb_opgraph.frameworks.tensorflow.flops import assign_costs
from tb_opgraph.frameworks.tensorflow.gradients.finder import (
    Gradients,
    assign_forward_ops,
    find_gradients,
)
from tb_opgraph.frameworks.tensorflow.graph.dataflow import trace_dataflow
from tb_opgraph.frameworks.tensorflow.graph.inlining import inline
from tb_opgraph.frameworks.tensorflow.graph.pruning import live_ops
from tb_opgraph.frameworks.tensorflow.layers.assignment import assign_layers
from tb_opgraph.frameworks.tensorflow.layers.in_model import layers_in_model
from tb_opgraph.frameworks.tensorflow.layers.model_names import model_tree
from tb_opgraph.frameworks.tensorflow.memory import step_lifetimes
from tb_opgraph.frameworks.tensorflow.memory.step import StepTensors
from tb_opgraph.frameworks.tensorflow.op_types import kind_of as kind_of
from tb_opgraph.frameworks.tensorflow.phases.assignment import assign_added_phases, assign_phases
from tb_opgraph.frameworks.tensorflow.runtime.fates import assign_fates
from tb_opgraph.frameworks.tensorflow.runtime.matching import match_to_runtime, matched_share
from tb_opgraph.frameworks.tensorflow.runtime.placement import (
    all_devices,
    place_and_time,
    place_fused_ops,
)
from tb_opgraph.frameworks.tensorflow.runtime.profile_only import ProfileOnlyOps
from tb_opgraph.frameworks.tensorflow.runtime.step_flops import assign_step_flops
from tb_opgraph.frameworks.tensorflow.runtime.transfers import find_transfers
from tb_opgraph.frameworks.tensorflow.speed import ADVICE as ADVICE
from tb_opgraph.frameworks.tensorflow.traffic import assign_bytes
from tb_opgraph.frameworks.tensorflow.variables.finder import find_variables
from tb_opgraph.frameworks.tensorflow.variables.updates import Updates, trace_updates
from tb_opgraph.model.columns import Categories
from tb_opgraph.model.edges import KnownEdges
from tb_opgraph.model.graph import LoggedGraph
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.snapshot import KerasLayer
from tb_opgraph.model.trace import Trace


class ExplainedGraph(NamedTuple):
    gradients: Gradients
    phases: Categories[Phase]
    pairs: dict[int, int]
    in_model: list[str | None]
    updates: Updates


def explain_graph(logged: LoggedGraph) -> ExplainedGraph:
    """The passes that need no profile. A comment names the fields of an op that a pass owns."""
    flat = inline(logged.graph, logged.notes)  # the graph's ops, with their edges and source
    flow = trace_dataflow(flat)
    gradients = find_gradients(flat, flow)
    phases = assign_phases(gradients)  # phase
    pairs = gradients.backward_pairs()
    in_model = layers_in_model(gradients.step, phases, pairs)
    assign_costs(flat)  # flops, flops_dtype, output_bytes
    updates = trace_updates(flat, flow, phases, in_model)
    return ExplainedGraph(gradients, phases, pairs, in_model, updates)


def explain(
    logged: LoggedGraph, profile: Trace | None, keras_layers: Sequence[KerasLayer]
) -> Explanation:
    graph = (
        logged.prepared if isinstance(logged.prepared, ExplainedGraph) else explain_graph(logged)
    )
    gradients, phases, pairs, in_model, updates = graph
    flat, flow = gradients.step.flat, gradients.step.flow
    matched = match_to_runtime(flat, flow, logged, profile)  # the other ops; ran_as
    profile_only = ProfileOnlyOps(matched)
    assign_added_phases(matched, profile_only)  # phase, of those
    assign_forward_ops(matched.ops, pairs | profile_only.pairs)  # forward_op
    tree = model_tree(logged.notes, keras_layers)
    doubts = assign_layers(flat, flow, in_model, updates, matched, profile_only, tree)  # layer
    variables = find_variables(flat, flow, updates, logged)  # variable
    if matched.profile and matched.profile.programs:
        from tb_opgraph.frameworks.xla.compiled_ops import describe_compiled_ops

        # Edges and costs, of the ops that no graph holds.
        describe_compiled_ops(matched.profile, matched.ops, matched.op_of_label)
    measured = place_and_time(flat, matched)  # device, timing, peak_memory_bytes
    assign_fates(flat, matched)  # fate, fused_into
    place_fused_ops(matched)
    live = cache(partial(live_ops, flat, flow, phases))
    assign_step_flops(flat, live, matched, logged.notes)  # step_flops
    if not (matched.profile and matched.profile.programs):
        assign_bytes(flat, matched)  # bytes_moved

    return Explanation(
        matched.ops,
        lambda snapshot: find_findings(
            StepFacts(snapshot, gradients, matched, doubts, logged.notes)
        ),
        lambda _: step_lifetimes(
            StepTensors(flat, flow, phases, live, variables, logged.notes), matched
        ),
        variables,
        KnownEdges(flat.by_name, flat.sources, flat.ports),
        timeline=measured.timeline if measured else None,
        devices=all_devices(matched.ops, measured.devices if measured else ()),
        transfers=find_transfers(flat, matched, measured.transfers if measured else ()),
        keras_layers=() if flat.ops else keras_layers,
        joined_share=matched_share(matched) if measured and flat.ops else None,
        hints=Hints(partial(untrained, flat, flow), partial(outside_graph, flat, matched)),
    )
