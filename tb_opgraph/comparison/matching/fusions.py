"""Which op stands for a fusion, such as the one op that `MatMul → BiasAdd → Relu` runs as.

With a graph, its time is the MatMul's. A profile alone knows it only by the name of the Relu, and
so does an export of the first release.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from tb_opgraph.comparison.matching.sides import Operand
from tb_opgraph.comparison.matching.traits import without_numbers
from tb_opgraph.model.snapshot import Op, Snapshot


def _members(snapshot: Snapshot) -> Iterator[tuple[Op, Op]]:
    """Each fused op, after the one that has the fusion's time."""
    for member in snapshot.ops:
        if (root := snapshot.ops_by_name.get(member.fused_into or "")) and root.ran_as:
            yield root, member


def as_known_to(side: Operand, other: Operand) -> dict[Op, Op]:
    """For each fusion, the member by whose name the other side knows it."""
    known = {(without_numbers(op.name), other.type_of(op)) for op in other.ops}
    members = _members(side.snapshot)
    return {root: op for root, op in members if (without_numbers(op.name), root.ran_as) in known}


def with_fusions_on_matmuls(snapshot: Snapshot) -> Snapshot:
    members = () if snapshot.framework else _members(snapshot)
    heirs = {root.name: op for root, op in members if op.kind == "matmul" != root.kind}

    def moved(op: Op) -> Op:
        heir = heirs.get(op.fused_into or op.name)
        if heir is None:
            return op
        if op is not heir:
            return replace(op, fate="fused", ran_as=None, fused_into=heir.name, timing=None)
        root = snapshot.ops_by_name[op.fused_into or ""]
        return replace(op, fate="ran_as", ran_as=root.ran_as, fused_into=None, timing=root.timing)

    return replace(snapshot, ops=[*map(moved, snapshot.ops)]) if heirs else snapshot
