"""Runs the analyses in order, and makes one snapshot of a graph and a profile."""

from collections.abc import Sequence

from tb_opgraph.analysis.timing import apply_timing
from tb_opgraph.frameworks.tensorflow.findings import StepFacts, find_findings
from tb_opgraph.frameworks.tensorflow.flops import add_costs
from tb_opgraph.frameworks.tensorflow.gradients.backward_by_name import find_gradient_names
from tb_opgraph.frameworks.tensorflow.gradients.pairs import find_forward_ops
from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow, consumers_of, trace_dataflow
from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph, inline
from tb_opgraph.frameworks.tensorflow.layers.assignment import assign_layers
from tb_opgraph.frameworks.tensorflow.phases import assign_phases
from tb_opgraph.frameworks.tensorflow.phases.backward import find_backward_passes
from tb_opgraph.frameworks.tensorflow.phases.sequence import sequence_of
from tb_opgraph.frameworks.tensorflow.runtime.call_turns import with_call_prefixes
from tb_opgraph.frameworks.tensorflow.runtime.eager_events import name_eager_events
from tb_opgraph.frameworks.tensorflow.runtime.fates import assign_fates
from tb_opgraph.frameworks.tensorflow.runtime.joining import Joined, Joiner
from tb_opgraph.frameworks.tensorflow.runtime.placement import place_on_logical_cpus, place_ops
from tb_opgraph.frameworks.tensorflow.runtime.profile_only import apply_name_rules
from tb_opgraph.frameworks.tensorflow.runtime.resolver import NameResolver
from tb_opgraph.frameworks.tensorflow.runtime.transfers import find_transfers
from tb_opgraph.frameworks.tensorflow.variables.finder import find_variables
from tb_opgraph.model.capture import CaptureNotes, NodeNote
from tb_opgraph.model.device_names import canonical_device, is_accelerator
from tb_opgraph.model.graph import Graph, LoggedGraph
from tb_opgraph.model.profile import Profile
from tb_opgraph.model.snapshot import Device, KerasLayer, Snapshot


def explain_step(
    run: str,
    name: str,
    logged: LoggedGraph | None,
    profile: Profile | None,
    keras_layers: Sequence[KerasLayer] = (),
) -> Snapshot:
    logged = logged or LoggedGraph(Graph(()))
    notes = logged.notes
    flat = inline(logged.graph)
    flow = trace_dataflow(flat)
    users = consumers_of(flow.producers)
    _explain(flat, flow, users, notes)
    variables = find_variables(flat, flow, users, logged)
    if _has_shapes(flat):
        add_costs(flat.ops)

    names = NameResolver(flat, notes.function if notes else None)
    joiner = Joiner(flat, names)
    joined = joiner.joined
    joiner.join_runtime_nodes(logged.runtime_nodes)
    place_ops(joined)
    snapshot = Snapshot(run, name, joined.ops, variables, keras_layers=keras_layers)
    if profile is not None and profile.steps:
        if notes is not None and notes.eager:
            profile = name_eager_events(profile, logged.graph)
        profile = with_call_prefixes(profile, flat, names)
        op_of_label = joiner.join_labels(profile.labels)
        if joined.unexplained:
            apply_name_rules(joined.ops, joined.unexplained, names.model_prefix)
        unplaced = [] if profile.places_host_ops else place_on_logical_cpus(joined, op_of_label)
        measured = apply_timing(profile, joined.ops, op_of_label)
        for op in unplaced:
            op.device = op.device if op.device and is_accelerator(op.device) else None
        joined.ops += measured.replicas
        snapshot.steps, snapshot.timeline = profile.steps, measured.timeline
        snapshot.devices, snapshot.transfers = measured.devices, measured.transfers
        snapshot.joined_share = _joined_share(joined) if flat.ops else None
    assign_fates(flat, users, joined, bool(snapshot.steps))
    snapshot.transfers = find_transfers(flat, joined, snapshot.transfers)
    snapshot.devices = _with_idle_devices(snapshot)
    snapshot.findings = [
        *find_findings(StepFacts(snapshot, flat, flow, users, joined)),
        *(profile.findings if profile else ()),
    ]
    return snapshot


def _explain(
    flat: FlatGraph, flow: Dataflow, users: list[list[int]], notes: CaptureNotes | None
) -> None:
    """Phase, forward op and layer of each op. What a capture saw overrides what is inferred."""
    ops, noted = flat.ops, _node_notes(flat, notes)
    named = find_gradient_names(flat, flow)
    step = sequence_of(flat, flow, named)
    passes = find_backward_passes(step)
    pairs = find_forward_ops(step, passes)
    for index, note in noted.items():
        if (forward := flat.frame_of[index].by_name.get(note.forward_op or "")) is not None:
            pairs[index] = forward
    assign_phases(step, passes, pairs)
    for index, note in noted.items():
        op = ops[index]
        op.source, op.layer = note.source, note.layer
        op.device = canonical_device(note.device) if note.device else None
        if note.phase is not None and index not in step.opened:
            for inner in (index, *flat.inner_range(index)):
                ops[inner].phase = note.phase
    pairs = {index: forward for index, forward in pairs.items() if ops[index].phase == "backward"}
    for index, forward in pairs.items():
        ops[index].forward_op = ops[forward].name
    assign_layers(flat, flow, users, named, pairs)


def _node_notes(flat: FlatGraph, notes: CaptureNotes | None) -> dict[int, NodeNote]:
    return {
        frame.by_name[name]: note
        for frame in (flat.frames if notes else ())
        for name, note in (notes.nodes.get(frame.function, {}) if notes else {}).items()
        if name in frame.by_name
    }


def _has_shapes(flat: FlatGraph) -> bool:
    """A graph has the shapes of all its ops, or only those of its inputs."""
    computed = [
        op for op in flat.ops[:: len(flat.ops) // 200 + 1] if op.inputs and op.type != "_Arg"
    ]
    return any(op.details.attr("_output_shapes") for op in computed)


def _joined_share(joined: Joined) -> float | None:
    """tf.data works beside the step, and no step's graph holds it."""
    if not joined.unexplained and not joined.shared:
        return 1.0
    beside = {index for index, label in joined.unexplained.items() if label.in_dataset}
    times = [
        (op.origin, op.timing.self_us)
        for i, op in enumerate(joined.ops)
        if op.timing and i not in beside
    ]
    total = sum(time for _, time in times)
    return 1 - sum(time for origin, time in times if origin == "profile") / total if total else None


def _with_idle_devices(snapshot: Snapshot) -> list[Device]:
    """The optimized graphs can place ops on a device of which nothing was measured."""
    devices = {device.name: device for device in snapshot.devices}
    for name in sorted({op.device for op in snapshot.ops if op.device} - devices.keys()):
        devices[name] = Device(name)
    return list(devices.values())
