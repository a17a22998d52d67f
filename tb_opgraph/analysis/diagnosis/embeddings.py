"""An embedding table of which a step uses a few rows, and updates all."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

from tb_opgraph.analysis.diagnosis.evidence import Evidence, Proposal, located
from tb_opgraph.analysis.replay import Change
from tb_opgraph.model.columns import taken
from tb_opgraph.model.snapshot import Op, Snapshot, Variable, producer

# Updating a smaller table whole costs less than sorting out its rows.
_LARGE_TABLE = 250_000
# A sparse update pays only if the table is this many times as large as the rows that are used.
_SPARSE_FACTOR = 4
# No CPU, and no accelerator, goes through a table faster, so a quicker op did not. Shapes alone do
# not tell: a plain trace has none, and a sparse tensor has the whole table's.
_MOST_ELEMENTS_PER_US = (20_000, 2_000_000)
_MAX_RELAYS = 8


def dense_embedding_update(evidence: Evidence) -> Iterator[Proposal]:
    snapshot = evidence.snapshot
    for table in _tables(snapshot):
        found = evidence.costliest(partial(_goes_through, table=table, evidence=evidence))
        ops = evidence.ops_at(found)
        # A table that is also the last layer's kernel has a dense gradient by nature.
        if all(op.phase == "forward" for op in ops) or any(op.kind == "matmul" for op in ops):
            continue
        spent = evidence.compute_us(found)
        rows = f"{table.shape[0]:,} rows" if table.shape else "rows"
        message = (
            f"The step spends {evidence.of_the_step(spent)} on updating all {rows} of the table "
            f"{table.name}, of which it uses few. {_reason(evidence.ops_at(sorted(found)))}"
        )
        yield Proposal(
            "dense_embedding_update",
            Change(dict.fromkeys(found, 0.0)),
            evidence.op_us[found].sum(),
            message,
            ops,
        )


def _reason(ops: list[Op]) -> str:
    """Whatever goes through the whole table first makes the rest do so."""
    first = min(ops, key=lambda op: (op.phase != "forward", op.phase != "backward"))
    if first.phase == "forward":
        return f"Its gradient is dense because {located(first)} takes all of it, as penalties do."
    if first.phase == "backward":
        return f"Its gradient is made dense in the backward pass, by {located(first)}."
    return (
        f"The optimizer makes its gradient dense, from {located(first)} on, as it does for "
        "momentum, weight decay and clipping."
    )


def _variable_behind(tensor: str, ops: Mapping[str, Op]) -> str | None:
    """The variable whose whole value a tensor is, through reads, identities and casts."""
    op = ops.get(producer(tensor))
    for _ in range(_MAX_RELAYS):
        if op is None or not (op.is_plumbing or op.kind == "cast"):
            break
        if op.variable or not op.inputs:
            return op.variable
        op = ops.get(producer(op.inputs[0]))
    return None


def _tables(snapshot: Snapshot) -> Iterator[Variable]:
    large = {
        each.name: each
        for each in snapshot.variables
        if each.status == "updated" and (each.parameters or 0) >= _LARGE_TABLE
    }
    used: dict[str, int] = {}
    for op in taken(snapshot.ops, snapshot.kinds.among("lookup")):
        if op.phase == "forward":
            tables = (_variable_behind(tensor, snapshot.ops_by_name) for tensor in op.inputs[:1])
            if (name := op.variable or next(tables, None)) in large:
                shape = op.outputs[0].shape if op.outputs else None
                used[name] = used.get(name, 0) + math.prod(size or 1 for size in shape or ())
    for name, elements in used.items():
        if (large[name].parameters or 0) >= _SPARSE_FACTOR * elements:
            yield large[name]


def _goes_through(index: int, table: Variable, evidence: Evidence) -> bool:
    op, ops = evidence.snapshot.ops[index], evidence.snapshot.ops_by_name
    fastest = _MOST_ELEMENTS_PER_US[evidence.accelerator is not None]
    if op.timing is None or op.timing.step_self_us.min() * fastest < (table.parameters or 0):
        return False
    if op.phase == "forward":
        takes_it = any(_variable_behind(tensor, ops) == table.name for tensor in op.inputs)
        return takes_it and not op.is_plumbing and not _is_lookup(op, ops)
    if op.variable not in (None, table.name):
        return False
    if shapes := [each.shape for each in evidence.tensors_around(index) if each.shape is not None]:
        return table.shape in shapes
    # A sparse update is a write too.
    return op.kind != "write" and bool(op.variable or op.layer == table.layer is not None)


def _is_lookup(op: Op, ops: Mapping[str, Op]) -> bool:
    """PyTorch's lookup holds the op that copies the rows."""
    outer = ops.get(op.parent or "", op)
    return "lookup" in (op.kind, outer.kind)
