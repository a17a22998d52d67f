"""What the user should know about a step. A new finding is one function, listed at the end."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tb_opgraph.frameworks.tensorflow import advice
from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph
from tb_opgraph.frameworks.tensorflow.runtime.joining import Joined
from tb_opgraph.model.device_names import may_be_same_device, short_device
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.model.wording import counted, listed

# No gradient passes these.
_CUTS = frozenset(
    {
        "StopGradient", "PreventGradient", "ArgMax", "ArgMin", "Round", "Rint", "Floor", "Ceil",
        "Sign", "Greater", "GreaterEqual", "Less", "LessEqual", "Equal", "NotEqual", "OneHot",
        "PyFunc", "PyFuncStateless", "Shape", "ZerosLike", "OnesLike",
    }
)  # fmt: skip
_MAX_SEPARATE_FINDINGS = 10
_LOW_JOINED_SHARE = 0.9


@dataclass(slots=True)
class StepFacts:
    snapshot: Snapshot
    flat: FlatGraph
    flow: Dataflow
    joined: Joined


def _no_gradient(facts: StepFacts) -> Iterator[Finding]:
    flat = facts.flat
    variables = [v for v in facts.snapshot.variables if v.status == "no_gradient"]
    if not variables:
        return
    cuts = _cuts(facts)
    reads: dict[str | None, list[int]] = {}
    for index in facts.flow.reads:
        if flat.ops[index].phase == "forward":
            reads.setdefault(flat.ops[index].variable, []).append(index)
    groups: dict[int | None, list[str]] = {}
    for variable in variables:
        found = [cuts.get(index) for index in reads.get(variable.name, ())]
        cut = found[0] if found and None not in found else None
        groups.setdefault(
            cut if cut in groups or len(groups) < _MAX_SEPARATE_FINDINGS else None, []
        ).append(variable.name)
    is_certain = all(variable.trainable for variable in variables)
    for cut, names in groups.items():
        them = "it" if len(names) == 1 else "them"
        message = f"The forward pass reads {listed(names)}, and no gradient updates {them}."
        fix = "If it should train, pass it to tape.gradient and to the optimizer."
        ops = [flat.ops[index].name for name in names for index in reads.get(name, ())]
        if cut is not None:
            name, op_type = flat.ops[cut].name, flat.ops[cut].type
            kind = "" if op_type in name else f" ({op_type})"
            message += f" The op {name}{kind} cuts the path to the loss."
            fix = "If it should train, remove that op from the path, or give it a custom gradient."
            ops.insert(0, flat.ops[cut].name)
        note = "It is marked as trainable, though it" if is_certain else "It"
        yield Finding(
            "no_gradient", message, f"{note} may be frozen on purpose. {fix}", ops=tuple(ops)
        )


def _cuts(facts: StepFacts) -> dict[int, int]:
    """For each forward op from which every path ends at an op without a gradient: such an op."""
    ops, cuts = facts.flat.ops, {}
    for index in reversed(range(len(ops))):
        op = ops[index]
        if op.phase != "forward":
            continue
        to_integer = op.type == "Cast" and "float" not in str(op.details.attr("DstT"))
        if op.type in _CUTS or to_integer:
            cuts[index] = index
            continue
        onward = [u for u in facts.flow.users[index] if ops[u].phase == "forward" and u > index]
        onward = [u for u in onward if u not in facts.flat.bodies and u not in facts.flow.writes]
        if onward and all(user in cuts for user in onward):
            cuts[index] = max((cuts[u] for u in onward), key=lambda c: ops[c].type != "Shape")
    return cuts


def _unused_variables(facts: StepFacts) -> Iterator[Finding]:
    if names := [v.name for v in facts.snapshot.variables if v.op is None and v.trainable]:
        yield Finding(
            "unused_variable",
            f"The step never uses {counted(len(names), 'trainable variable')}: {listed(names)}.",
            "Call the layer in the model's forward pass, or remove it.",
        )


def is_misplaced(op: Op) -> bool:
    requested, device = op.requested_device, op.device
    return bool(requested and device) and not may_be_same_device(requested or "", device or "")


def _misplaced(facts: StepFacts) -> Iterator[Finding]:
    moves: dict[tuple[str, str], list[str]] = {}
    for op in facts.snapshot.ops:
        if op.requested_device and is_misplaced(op):
            moves.setdefault((op.requested_device, op.device or ""), []).append(op.name)
    for (requested, device), names in moves.items():
        yield Finding(
            "placed_elsewhere",
            f"{counted(len(names), 'op')} asked for {short_device(requested)} and ran on "
            f"{short_device(device)}: {listed(names)}.",
            "The device may be missing, have no kernel for the op, or not hold its variable. "
            "To get an error that says which:\n    tf.config.set_soft_device_placement(False)",
            ops=tuple(names),
        )


def _no_backward(facts: StepFacts) -> Iterator[Finding]:
    ops = facts.flat.ops
    if not ops or any(op.phase == "backward" for op in ops):
        return
    if any(op.phase == "backward" for op in facts.snapshot.ops):
        message = (
            "The logged graph is the forward pass alone. The backward and optimizer ops come "
            "from the profile, with phases and layers from their names."
        )
        yield Finding("forward_graph_only", message, advice.CAPTURE, "info")
    else:
        message = (
            "The logged graph has no backward pass: it is the model alone, or an inference step."
        )
        yield Finding("no_backward_pass", message, advice.CAPTURE, "info")


def _no_timing(facts: StepFacts) -> Iterator[Finding]:
    if facts.flat.ops and not facts.snapshot.steps:
        message = "No profile belongs to this graph, so its ops have no times."
        yield Finding("no_timing", message, advice.PROFILE, "info")


def _no_graph(facts: StepFacts) -> Iterator[Finding]:
    snapshot = facts.snapshot
    if facts.flat.ops:
        return
    if snapshot.ops:
        message = (
            "No graph was logged for this profile. Phases and layers come from op names alone, "
            "which is the weaker evidence, and there are no edges, shapes or variables."
        )
        yield Finding("no_graph", message, advice.CAPTURE, "info")
    elif snapshot.keras_layers:
        message = "Keras' TensorBoard callback logged the model's layers, and no ops."
        yield Finding("keras_layers_only", message, advice.CAPTURE)


def _unjoined(facts: StepFacts) -> Iterator[Finding]:
    share, joined = facts.snapshot.joined_share, facts.joined
    if share is not None and share < _LOW_JOINED_SHARE:
        outside = (index for index, label in joined.unexplained.items() if not label.in_dataset)
        rows = [joined.ops[index] for index in (*outside, *joined.shared)]
        rows.sort(key=lambda op: -op.timing.self_us if op.timing else 0)
        yield Finding(
            "time_outside_graph",
            f"{1 - share:.0%} of the op time is on ops that the logged graph does not hold, such "
            "as eager ops or another function. They are rows of their own, "
            "with phases and layers from their names.",
            advice.CAPTURE,
            "info",
            tuple(op.name for op in rows),
        )
    if names := [joined.ops[index].name for index in joined.shared]:
        yield Finding(
            "shared_names",
            "Calls that can run at the same time hold ops of the same names, which the profile "
            f"does not tell apart. Their time is on {counted(len(names), 'row')} of their own, "
            "in the layer around those calls.",
            "Nothing is lost. Keras 3 names the ops of each recurrent layer apart.",
            "info",
            tuple(names),
        )


def _mixed_fusions(facts: StepFacts) -> Iterator[Finding]:
    ops, parts = facts.joined.ops, ("forward", "backward", "optimizer")
    mixed = {
        ops[owner].name: None
        for member, owner in facts.joined.fused_into.items()
        if ops[member].phase != ops[owner].phase and ops[member].phase in parts
    }
    if mixed:
        yield Finding(
            "mixed_fusion",
            f"XLA fused ops of different phases into {counted(len(mixed), 'op')}, each of which "
            f"has its fusion's whole time: {listed(list(mixed))}.",
            "For an exact split by phase, profile a few steps with jit_compile=False.",
            "info",
            tuple(mixed),
        )


def _damaged_graph(facts: StepFacts) -> Iterator[Finding]:
    flat, fix = facts.flat, "The rest of the graph is shown. Log it again to see it whole."
    for code, names, fault in (
        ("dangling_inputs", flat.dangling, "with an input that is not in the graph"),
        ("duplicate_names", flat.renamed, "renamed because the name was taken"),
        (
            "unopened_calls",
            flat.unopened,
            "whose function is missing, recursive or nested too deep",
        ),
    ):
        if names := list(dict.fromkeys(names)):
            message = f"{counted(len(names), 'op')} {fault}: {listed(names)}."
            yield Finding(code, message, fix, ops=tuple(names))


def _pytorch_graph(facts: StepFacts) -> Iterator[Finding]:
    if any(op.type.startswith(("aten::", "prim::")) for op in facts.flat.ops):
        message = (
            "PyTorch's add_graph wrote this graph. It holds only the forward pass, and no times."
        )
        yield Finding("pytorch_graph", message, "Use PyTorch's profiler for its times.", "info")


_RULES: Sequence[Callable[[StepFacts], Iterator[Finding]]] = (
    _no_gradient,
    _unused_variables,
    _misplaced,
    _damaged_graph,
    _pytorch_graph,
    _no_graph,
    _no_backward,
    _no_timing,
    _unjoined,
    _mixed_fusions,
)


def find_findings(facts: StepFacts) -> list[Finding]:
    return [finding for rule in _RULES for finding in rule(facts)]
