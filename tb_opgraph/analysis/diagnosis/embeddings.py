"""An embedding table of which a step uses a few rows, and updates all."""

import math
from collections.abc import Iterator, Mapping

from tb_opgraph.analysis.diagnosis.step_time import Saving, StepTime, located, tensors_around
from tb_opgraph.model.snapshot import Op, Snapshot, Variable, producer

# Updating a smaller table whole costs less than sorting out its rows.
_LARGE_TABLE = 250_000
# A sparse update pays only if the table is this many times as large as the rows that are used.
_SPARSE_FACTOR = 4
# Where shapes are not logged: no CPU goes through a table faster, so a quicker op did not.
_MOST_ELEMENTS_PER_US = 20_000
_MAX_RELAYS = 8


def dense_embedding_update(time: StepTime) -> Iterator[Saving]:
    snapshot = time.snapshot
    for table in _tables(snapshot):
        found = time.costliest(_Table(snapshot, table).is_gone_through_by)
        ops = time.ops_at(found)
        # A table that is also the last layer's kernel has a dense gradient by nature.
        if all(op.phase == "forward" for op in ops) or any(op.kind == "matmul" for op in ops):
            continue
        taken = time.wall_us(found) * (1.0 if time.accelerator else time.real_share)
        rows = f"{table.shape[0]:,} rows" if table.shape else "rows"
        message = (
            f"The step spends {time.of_the_step(taken)} on updating all {rows} of the table "
            f"{table.name}, of which it uses few. {_reason(time.ops_at(sorted(found)))}"
        )
        yield Saving("dense_embedding_update", taken, message, ops)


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
    for op in snapshot.ops if large else ():
        if op.kind == "lookup" and op.phase == "forward":
            tables = (_variable_behind(tensor, snapshot.ops_by_name) for tensor in op.inputs[:1])
            if (name := op.variable or next(tables, None)) in large:
                shape = op.outputs[0].shape if op.outputs else None
                used[name] = used.get(name, 0) + math.prod(size or 1 for size in shape or ())
    for name, elements in used.items():
        if (large[name].parameters or 0) >= _SPARSE_FACTOR * elements:
            yield large[name]


class _Table:
    def __init__(self, snapshot: Snapshot, table: Variable) -> None:
        self._ops, self._table = snapshot.ops_by_name, table

    def is_gone_through_by(self, op: Op) -> bool:
        table = self._table
        if op.kind == "lookup" or (op.phase == "forward" and op.is_plumbing):
            return False
        if op.phase == "forward":
            return any(_variable_behind(tensor, self._ops) == table.name for tensor in op.inputs)
        if op.variable not in (None, table.name):
            return False
        tensors = tensors_around(op, self._ops)
        if shapes := [each.shape for each in tensors if each.shape is not None]:
            return table.shape in shapes
        # A sparse update is a write too.
        serves = op.kind != "write" and (op.variable or op.layer == table.layer is not None)
        one_run = op.timing.self_us / (op.timing.count or 1) if op.timing else 0
        return bool(serves) and one_run * _MOST_ELEMENTS_PER_US > (table.parameters or 0)
