"""The time that a box stands for."""

from collections.abc import Mapping

from tb_opgraph.drawing.boxes import Box
from tb_opgraph.drawing.build import Scope
from tb_opgraph.model.phase import PHASES, Phase
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.tables.totals import Layer, Total, totals_by


def box_times_us(
    box: Box, scope: Scope, snapshot: Snapshot, layers: Mapping[str, Layer]
) -> dict[Phase, float]:
    """Self time per step, for the phases that have any.

    A layer's time includes its hidden plumbing. In the forward pass a box also bears the cost of
    what is not drawn: a layer its backward and optimizer ops, an op its backward ops.
    """
    totals: dict[Phase, Total] = {}
    names: list[str] = []
    stack = [box]
    while stack:
        current = stack.pop()
        if current.kind in ("op", "flow", "part"):
            stack += current.children
            if current.op is not None and current.op.phase == current.phase:
                names.append(current.op.name)
        elif (layer := layers.get(current.layer or "")) is not None:
            for phase, total in layer.phases.items():
                if phase == current.phase or (scope == "forward" and phase != "other"):
                    totals.setdefault(phase, Total()).include(total)
    if scope == "forward":
        names += [partner for name in names for partner in snapshot.backward_ops.get(name, ())]
    ops = (snapshot.ops_by_name[name] for name in names)
    for phase, total in totals_by(ops, lambda op: op.phase).items():
        totals.setdefault(phase, Total()).include(total)
    means = ((phase, totals[phase].mean_us) for phase in PHASES if phase in totals)
    return {phase: mean_us for phase, mean_us in means if mean_us is not None}
