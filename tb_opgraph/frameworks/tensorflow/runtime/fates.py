"""What became of each op at run time."""

from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph
from tb_opgraph.frameworks.tensorflow.op_types import PLUMBING
from tb_opgraph.frameworks.tensorflow.runtime.joining import Joined


def assign_fates(flat: FlatGraph, joined: Joined) -> None:
    has_timing = joined.profile is not None
    ops, present = joined.ops, joined.runtime_nodes
    for index, op in enumerate(ops):
        # Being in the optimized graph does not prove that a branch was ever taken.
        is_certain = op.parent is None and (not has_timing or op.type in PLUMBING)
        if op.timing is not None or (index in present and is_certain):
            op.fate = "ran_as" if op.ran_as else "ran"
    for member, holder in joined.fused_into.items():
        ops[member].fate, ops[member].fused_into = "fused", ops[holder].name
    for caller in sorted(flat.bodies, reverse=True):
        inner = (index for frame in flat.bodies[caller] for index in frame.members)
        if ops[caller].fate is None and caller not in present:
            ops[caller].fate = (
                "inlined" if any(ops[i].fate or i in present for i in inner) else None
            )
    if present and not any(
        node.type.startswith(("_Xla", "XlaLaunch")) for node in present.values()
    ):
        _mark_removed(flat, joined)


def _mark_removed(flat: FlatGraph, joined: Joined) -> None:
    """Only where the optimized graph shows it: the body of a call that it kept is not in it."""
    hidden: set[int | None] = set()
    for index, (op, frame) in enumerate(zip(flat.ops, flat.frame_of, strict=True)):
        if frame.caller in hidden or (index in flat.bodies and index in joined.runtime_nodes):
            hidden.add(index)
        elif op.fate is None and index not in joined.runtime_nodes:
            op.fate = "optimized_away"
