"""What the user should know about the model."""

from collections.abc import Iterator

from tb_opgraph.frameworks.tensorflow.findings.facts import StepFacts
from tb_opgraph.model.device_names import may_be_same_device, short_device
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.wording import counted, listed

# No gradient passes these.
_CUTS = frozenset(
    {
        "StopGradient", "PreventGradient", "ArgMax", "ArgMin", "Round", "Rint", "Floor", "Ceil",
        "Sign", "Greater", "GreaterEqual", "Less", "LessEqual", "Equal", "NotEqual", "OneHot",
        "PyFunc", "PyFuncStateless", "Shape", "ZerosLike", "OnesLike",
    }
)  # fmt: skip


def _no_gradient(facts: StepFacts) -> Iterator[Finding]:
    """One finding for each cause: the type of the op that cuts the path, or none."""
    ops = facts.flat.ops
    variables = [v for v in facts.snapshot.variables if v.status == "no_gradient"]
    if not variables:
        return
    cuts = _cuts(facts)
    reads: dict[str | None, list[int]] = {}
    for index in facts.flow.reads:
        if ops[index].phase == "forward":
            reads.setdefault(ops[index].variable, []).append(index)
    names: dict[str | None, list[str]] = {}
    cutters: dict[str | None, dict[str, None]] = {}
    for variable in variables:
        found = [cuts.get(index, -1) for index in reads.get(variable.name, ())]
        cut = ops[found[0]] if found and -1 not in found else None
        cut_type = cut.type if cut else None
        names.setdefault(cut_type, []).append(variable.name)
        cutters.setdefault(cut_type, {}).update({cut.name: None} if cut else {})
    is_certain = all(variable.trainable for variable in variables)
    note = "It is marked as trainable, though it" if is_certain else "It"
    for cut_type, own in names.items():
        them = "it" if len(own) == 1 else "them"
        message = f"The forward pass reads {listed(own)}, and no gradient updates {them}."
        fix = "If it should train, make it trainable, and pass it to the tape and the optimizer."
        if cutting := list(cutters[cut_type]):
            kind = "" if str(cut_type) in cutting[0] else f" ({cut_type})"
            subject, verb = ("op", "cuts") if len(cutting) == 1 else ("ops", "cut")
            message += f" The {subject} {listed(cutting)}{kind} {verb} the path to the loss."
            fix = "If it should train, remove that op from the path, or give it a custom gradient."
        behind = (*cutting, *(ops[index].name for name in own for index in reads.get(name, ())))
        yield Finding("no_gradient", message, f"{note} may be frozen on purpose. {fix}", ops=behind)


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


def _misplaced(facts: StepFacts) -> Iterator[Finding]:
    moves = {
        op.name: (short_device(op.requested_device), short_device(op.device))
        for op in facts.snapshot.ops
        if op.requested_device and op.device
        if not may_be_same_device(op.requested_device, op.device)
    }
    if moves:
        asked, used = (sorted(set(devices)) for devices in zip(*moves.values(), strict=True))
        yield Finding(
            "placed_elsewhere",
            f"{counted(len(moves), 'op')} asked for {listed(asked)} and ran on {listed(used)}: "
            f"{listed(list(moves))}.",
            "The device may be missing, have no kernel for the op, or not hold its variable. "
            "To get an error that says which:\n    tf.config.set_soft_device_placement(False)",
            ops=tuple(moves),
        )


RULES = (_no_gradient, _unused_variables, _misplaced)
