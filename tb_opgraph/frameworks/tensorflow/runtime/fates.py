"""What became of each op at run time."""

import re

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph
from tb_opgraph.frameworks.tensorflow.op_types import PLUMBING, is_heavy
from tb_opgraph.frameworks.tensorflow.runtime.joining import Joined
from tb_opgraph.model.snapshot import Op

_FUSION = re.compile(r"^_.*(Fused|WithBias|PadWith|Swish|Mish|LayerNorm|InstanceNorm)")
# GELU is the longest pattern that the remapper fuses.
_MAX_FUSION_DEPTH = 10


def assign_fates(flat: FlatGraph, flow: Dataflow, joined: Joined) -> None:
    has_timing = joined.profile is not None
    ops, present = joined.ops, joined.runtime_nodes
    for index, op in enumerate(ops):
        # Being in the optimized graph does not prove that a branch was ever taken.
        is_certain = op.parent is None and (not has_timing or op.type in PLUMBING)
        if op.timing is not None or (index in present and is_certain):
            op.fate = "ran_as" if op.ran_as else "ran"
    for index, op in enumerate(flat.ops):
        if op.ran_as and _FUSION.match(op.ran_as):
            for member in _fusion_members(flat, flow.users, joined, index):
                _fuse(ops[member], op)
    for member, owner in joined.xla_members.items():
        _fuse(ops[member], ops[owner])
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


def _fuse(member: Op, owner: Op) -> None:
    if member.timing is None and member.fused_into is None:
        member.fate, member.fused_into = "fused", owner.name


def _fusion_members(
    flat: FlatGraph, users: list[list[int]], joined: Joined, owner: int
) -> list[int]:
    """A fused op keeps the name of one member, mostly the last. The others have vanished."""
    ops, fused_type = flat.ops, flat.ops[owner].ran_as or ""

    def vanished(index: int) -> bool:
        op = ops[index]
        return op.timing is None and index not in joined.runtime_nodes and op.type not in PLUMBING

    # Each vanished op before the owner, with the op through which it was reached.
    reached = {owner: owner}
    front = [] if is_heavy(ops[owner].type) and "Pad" not in fused_type else [owner]
    for _ in range(_MAX_FUSION_DEPTH):
        steps = [(s, i) for i in front for s in flat.sources[i] if s not in reached and vanished(s)]
        reached.update(steps)
        front = [source for source, _ in steps if not is_heavy(ops[source].type)]
    members = {owner}
    node = joined.runtime_nodes.get(owner)
    inputs = (
        {joined.op_of_runtime_name.get(t.partition(":")[0]) for t in node.inputs} if node else set()
    )
    anchors = [i for i in reached if is_heavy(ops[i].type) and is_heavy(fused_type)][:1]
    # Folded constants have vanished too, but no input of the fused op leads to them.
    for index in sorted(reached):
        sources = flat.sources[index]
        if index in anchors or not inputs.isdisjoint(sources) or not members.isdisjoint(sources):
            members.add(index)
    if is_heavy(fused_type) and not any(ops[index].type == "BiasAdd" for index in members):
        members.update(i for i in _bias_ops(flat, users, owner, fused_type) if vanished(i))
    return sorted(members - {owner})


def _bias_ops(flat: FlatGraph, users: list[list[int]], owner: int, fused_type: str) -> list[int]:
    """oneDNN also takes in a bias that comes after the owner, or a bias gradient beside it."""
    if "Backprop" in fused_type:
        siblings = [user for source in flat.sources[owner][-1:] for user in users[source]]
        return [index for index in siblings if flat.ops[index].type == "BiasAddGrad"]
    following = [*users[owner], *(later for user in users[owner] for later in users[user])]
    return [index for index in following if flat.ops[index].type == "BiasAdd"][:1]
