"""What the user should know about the model."""

from collections.abc import Iterator

from tb_opgraph.analysis.shared_findings import Untrained
from tb_opgraph.frameworks.tensorflow.findings.facts import StepFacts
from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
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


def untrained(flat: FlatGraph, flow: Dataflow) -> dict[str, Untrained]:
    """For each variable that the forward pass reads."""
    ops, cuts = flat.ops, _cuts(flat, flow)
    reads: dict[str, list[int]] = {}
    for index in flow.reads:
        if ops[index].phase == "forward":
            reads.setdefault(ops[index].variable or "", []).append(index)
    return {
        name: Untrained(
            [ops[index].name for index in own],
            ops[cuts[own[0]]] if all(index in cuts for index in own) else None,
        )
        for name, own in reads.items()
    }


def _cuts(flat: FlatGraph, flow: Dataflow) -> dict[int, int]:
    """For each forward op from which every path ends at an op without a gradient: such an op."""
    ops, cuts = flat.ops, {}
    for index in reversed(range(len(ops))):
        op = ops[index]
        if op.phase != "forward":
            continue
        to_integer = op.type == "Cast" and "float" not in str(op.details.attr("DstT"))
        if op.type in _CUTS or to_integer:
            cuts[index] = index
            continue
        onward = [u for u in flow.users[index] if ops[u].phase == "forward" and u > index]
        onward = [u for u in onward if u not in flat.bodies and u not in flow.writes]
        if onward and all(user in cuts for user in onward):
            cuts[index] = max((cuts[u] for u in onward), key=lambda c: ops[c].type != "Shape")
    return cuts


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


RULES = (_misplaced,)
