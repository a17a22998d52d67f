"""Finds one fusion on both sides, whichever of its members each side times it under.

`MatMul → BiasAdd → Relu` runs as one op. With a graph, its time is the MatMul's. A profile alone
knows it only by the name of the Relu, and that is where an old export has its time.
"""

from dataclasses import replace

from tb_opgraph.comparison.sides import Operand
from tb_opgraph.comparison.traits import without_numbers
from tb_opgraph.model.snapshot import Op, Snapshot


def aliases_of_fusions(side: Operand, other: Operand) -> dict[Op, Op]:
    """For each op that holds a fusion, the member by whose name the other side knows it."""
    known = {(without_numbers(op.name), other.type_of(op)) for op in other.ops}
    by_name = side.snapshot.ops_by_name
    return {
        holder: member
        for member in side.snapshot.ops
        if (holder := by_name.get(member.fused_into or "")) and holder.ran_as
        if (without_numbers(member.name), holder.ran_as) in known
    }


def with_fusions_on_matmuls(snapshot: Snapshot) -> Snapshot:
    """An old export, with each fusion's time where a snapshot has it today."""
    if snapshot.framework is not None:
        return snapshot
    by_name = snapshot.ops_by_name
    heirs = {
        holder.name: member
        for member in snapshot.ops
        if member.kind == "matmul" and (holder := by_name.get(member.fused_into or ""))
        if holder.kind != "matmul" and holder.ran_as
    }

    def today(op: Op) -> Op:
        heir = heirs.get(op.fused_into or op.name)
        if heir is None:
            return op
        if op is not heir:
            return replace(op, fate="fused", ran_as=None, fused_into=heir.name, timing=None)
        holder = by_name[op.fused_into or ""]
        return replace(
            op, fate="ran_as", ran_as=holder.ran_as, fused_into=None, timing=holder.timing
        )

    return replace(snapshot, ops=[*map(today, snapshot.ops)]) if heirs else snapshot
