"""The op panel: all that is known about one op."""

from collections.abc import Container, Iterable
from typing import Any

import msgspec

from tb_opgraph.model.kernel_names import own_name
from tb_opgraph.model.snapshot import Op, Snapshot, producer
from tb_opgraph.tables.breakdown import self_us
from tb_opgraph.tables.kernels import short_names
from tb_opgraph.tables.measures import headings, ratio, records
from tb_opgraph.tables.nested_ops import nested_in, with_nested
from tb_opgraph.tables.op_measures import OP_MEASURES, OpRows, op_links, op_rows
from tb_opgraph.tables.rank_view import op_on_ranks

MAX_LISTED = 200
MAX_ATTR_CHARACTERS = 2000


def op_details(snapshot: Snapshot, op: Op, whole: Snapshot) -> object:
    """Its figures include the ops nested in it. `snapshot` may be one step of `whole`."""
    nested, merged = nested_in(snapshot, op), with_nested(snapshot, op)
    rows = op_rows(snapshot).only([merged])
    in_all_steps = with_nested(whole, whole.ops_by_name[op.name]).timing
    held = OP_MEASURES["held"].values(rows.only([op, *nested]))
    related = {kind: _listed(snapshot, names) for kind, names in _related(snapshot, op).items()}
    related["backward_ops"], with_backward = _backward(rows, [op, *nested])
    return {
        **records(OP_MEASURES, rows)[0],
        "held": None if None in held else sum(held),
        "critical": _critical_us(snapshot, [op, *nested]),
        "on_ranks": op_on_ranks(whole, [op, *nested]),
        "nested_count": len(nested),
        "without_nested": OP_MEASURES["self"].values(rows.only([op]))[0],
        "with_backward": with_backward,
        "measures": headings(OP_MEASURES),
        "evidence": op.evidence,
        "source_function": op.source and op.source.function,
        # As text, because JavaScript cannot hold an int64.
        "attrs": {name: _attr_text(value) for name, value in op.attrs.items()},
        "step_self": in_all_steps and in_all_steps.step_self_us.tolist(),
        "kernels": [
            {
                "name": k.name,
                "short_name": short_names(snapshot).get(own_name(k.name)),
                "calls": k.count / rows.steps,
                "time": k.total_us / rows.steps,
            }
            for k in (merged.timing.kernels if merged.timing else ())
        ],
        "inputs": {
            "count": len(op.inputs),
            "ops": [_input(snapshot, tensor) for tensor in op.inputs[:MAX_LISTED]],
        },
        "related": related,
    }


def _critical_us(snapshot: Snapshot, ops: list[Op]) -> float | None:
    by_name = snapshot.critical_us
    return None if by_name is None else sum(by_name.get(op.name, 0.0) for op in ops)


def _related(snapshot: Snapshot, op: Op) -> dict[str, Iterable[str | None]]:
    # One pass over all ops is quicker than a click, and spares an index of every edge.
    name, prefix = op.name, f"{op.name}:"
    consumers, waiting, members, children = [], [], [], []
    for other in snapshot.ops:
        for tensor in other.inputs:
            if tensor.startswith(prefix) and producer(tensor) == name:
                consumers.append(other.name)
                break
        if name in other.control_inputs:
            waiting.append(other.name)
        if other.fused_into == name:
            members.append(other.name)
        if other.parent == name:
            children.append(other.name)
    return {
        "forward_op": [op.forward_op],
        "fused_into": [op.fused_into],
        "members": members,
        "consumers": consumers,
        "control_inputs": op.control_inputs,
        "control_consumers": waiting,
        "parent": [op.parent],
        "children": children,
    }


def _backward(rows: OpRows, ops: list[Op]) -> tuple[object, object]:
    """The outermost backward ops of these, and the time of both together.

    A checkpoint's second forward pass also runs inside a backward op, and is not counted.
    """
    snapshot = rows.snapshot
    names = (name for op in ops for name in snapshot.backward_ops.get(op.name, ()))
    partners = {name: snapshot.ops_by_name[name] for name in names}
    outermost = [name for name, op in partners.items() if op.parent not in partners]
    us = sum(map(self_us, partners.values()))
    both_us = us + self_us(rows.ops[0])
    both = {"us": both_us / rows.steps, "share": ratio(both_us, rows.all_self_us)}
    return _listed(snapshot, outermost, partners), both if us else None


def _listed(
    snapshot: Snapshot, names: Iterable[str | None], among: Container[str] | None = None
) -> object:
    ops = [snapshot.ops_by_name[name] for name in names if name and name in snapshot.ops_by_name]
    listed = [with_nested(snapshot, op, among) for op in ops[:MAX_LISTED]]
    return {"count": len(ops), "ops": op_links(snapshot, listed)}


def _input(snapshot: Snapshot, tensor: str) -> object:
    """A damaged graph can name a tensor that no op makes."""
    source = snapshot.ops_by_name.get(producer(tensor))
    if source is None:
        return {"tensor": tensor, "op": None, "output": None}
    outputs = {str(index): output for index, output in enumerate(source.outputs or ())}
    return {
        "tensor": tensor,
        "op": op_links(snapshot, [with_nested(snapshot, source)])[0],
        "output": outputs.get(tensor.rpartition(":")[2]),
    }


def _attr_text(value: Any) -> str:
    as_json = msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    text = value if isinstance(value, str) and value else as_json
    extra = len(text) - MAX_ATTR_CHARACTERS
    return text if extra <= 0 else f"{text[:MAX_ATTR_CHARACTERS]}… ({extra:,} more characters)"
