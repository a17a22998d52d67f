"""The op panel: all that is known about one op."""

from collections.abc import Iterable
from typing import Any

import msgspec

from tb_opgraph.model.snapshot import Op, Snapshot, producer
from tb_opgraph.tables.measures import headings, records
from tb_opgraph.tables.op_measures import OP_MEASURES, op_links, op_rows

MAX_LISTED = 200
MAX_ATTR_CHARACTERS = 2000


def op_details(snapshot: Snapshot, op: Op, whole: Snapshot) -> object:
    """`snapshot` may be one step of `whole`."""
    rows = op_rows(snapshot).only([op])
    in_all_steps = whole.ops_by_name[op.name].timing
    return {
        **records(OP_MEASURES, rows)[0],
        "measures": headings(OP_MEASURES),
        "evidence": op.evidence,
        "source_function": op.source and op.source.function,
        # As text, because JavaScript cannot hold an int64.
        "attrs": {name: _attr_text(value) for name, value in op.attrs.items()},
        "step_self": in_all_steps and in_all_steps.step_self_us.tolist(),
        "kernels": [
            {"name": k.name, "calls": k.count / rows.steps, "time": k.total_us / rows.steps}
            for k in (op.timing.kernels if op.timing else ())
        ],
        "inputs": {
            "count": len(op.inputs),
            "ops": [_input(snapshot, tensor) for tensor in op.inputs[:MAX_LISTED]],
        },
        "related": {
            kind: _listed(snapshot, names) for kind, names in _related(snapshot, op).items()
        },
    }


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
        "backward_ops": snapshot.backward_ops.get(name, ()),
        "fused_into": [op.fused_into],
        "members": members,
        "consumers": consumers,
        "control_inputs": op.control_inputs,
        "control_consumers": waiting,
        "parent": [op.parent],
        "children": children,
    }


def _listed(snapshot: Snapshot, names: Iterable[str | None]) -> object:
    ops = [snapshot.ops_by_name[name] for name in names if name and name in snapshot.ops_by_name]
    return {"count": len(ops), "ops": op_links(snapshot, ops[:MAX_LISTED])}


def _input(snapshot: Snapshot, tensor: str) -> object:
    """A damaged graph can name a tensor that no op makes."""
    source = snapshot.ops_by_name.get(producer(tensor))
    if source is None:
        return {"tensor": tensor, "op": None, "output": None}
    outputs = {str(index): output for index, output in enumerate(source.outputs or ())}
    return {
        "tensor": tensor,
        "op": op_links(snapshot, [source])[0],
        "output": outputs.get(tensor.rpartition(":")[2]),
    }


def _attr_text(value: Any) -> str:
    as_json = msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    text = value if isinstance(value, str) and value else as_json
    extra = len(text) - MAX_ATTR_CHARACTERS
    return text if extra <= 0 else f"{text[:MAX_ATTR_CHARACTERS]}… ({extra:,} more characters)"
