"""Which ops Grappler fused, and the one that holds their time.

Grappler names a fusion after its last op, as "relu/Relu:_FusedConv2D". The time belongs to the
convolution, as it does in a fusion of XLA's.
"""

import re
from collections.abc import Iterator

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.frameworks.tensorflow.op_types import is_heavy
from tb_opgraph.model.arrays import Mask

_FUSION = re.compile(r"^_.*(Fused|WithBias|PadWith|Swish|Mish|LayerNorm|InstanceNorm)")
# GELU is the longest pattern that the remapper fuses.
_MAX_FUSION_DEPTH = 10


def is_fusion(op_type: str) -> bool:
    return _FUSION.match(op_type) is not None


class FusionFinder:
    """The other members of a fusion have vanished: they are not among the ops that ran."""

    def __init__(self, flat: FlatGraph, flow: Dataflow, ran: Mask) -> None:
        self._flat, self._flow, self._ran = flat, flow, ran
        self._taken: set[int] = set()

    def members(self, named: int, fused_type: str, inputs: set[int | None]) -> list[int]:
        """The root of the time first. `inputs` feed the fused op, if the log tells."""
        ops, sources = self._flat.ops, self._flow.producers
        before = list(self._vanished_before(named, fused_type))
        heavy = [i for i in (named, *before) if is_heavy(ops[i].type) and is_heavy(fused_type)]
        members = {named, *heavy[:1]}
        # Folded constants have vanished too, but no input of the fused op leads to them.
        for index in sorted(before):
            if not inputs.isdisjoint(sources[index]) or not members.isdisjoint(sources[index]):
                members.add(index)
        if is_heavy(fused_type) and not any(ops[index].type == "BiasAdd" for index in members):
            members.update(filter(self._has_vanished, self._bias_ops(named, fused_type)))
        members = {index for index in members if not ops[index].is_plumbing} | {named}
        self._taken |= members
        root = heavy[0] if heavy else named
        return [root, *sorted(members - {root})]

    def _has_vanished(self, index: int) -> bool:
        """Grappler has removed identities and opened calls before it fuses."""
        op, is_in_call = self._flat.ops[index], not self._flat.frame_of[index].role
        is_relay = op.kind == "identity" or (op.kind in ("argument", "result") and is_in_call)
        return (
            not self._ran[index] and index not in self._taken and (is_relay or not op.is_plumbing)
        )

    def _vanished_before(self, named: int, fused_type: str) -> Iterator[int]:
        """The nearest first. A fusion starts at its matmul or convolution, or at that one's pad."""
        ops, sources = self._flat.ops, self._flow.producers
        seen, front = {named}, [named]
        for _ in range(_MAX_FUSION_DEPTH):
            open_ends = (i for i in front if not is_heavy(ops[i].type) or "Pad" in fused_type)
            reached = dict.fromkeys(source for index in open_ends for source in sources[index])
            front = [index for index in reached if index not in seen and self._has_vanished(index)]
            seen.update(front)
            yield from front

    def _bias_ops(self, named: int, fused_type: str) -> list[int]:
        """oneDNN also takes in a bias that comes later, or a bias gradient beside it."""
        ops, users = self._flat.ops, self._flow.users
        if "Backprop" in fused_type:
            siblings = [user for source in self._flat.sources[named][-1:] for user in users[source]]
            return [index for index in siblings if ops[index].type == "BiasAddGrad"]
        following = [*users[named], *(later for user in users[named] for later in users[user])]
        return [index for index in following if ops[index].type == "BiasAdd"][:1]
