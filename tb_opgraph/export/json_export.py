"""A snapshot as JSON, format version 1. snapshot.schema.json describes it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, is_dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import orjson

from tb_opgraph.model.phase import PHASES
from tb_opgraph.model.snapshot import (
    EXPORT_DECIMALS,
    EXPORT_FORMAT,
    EXPORT_VERSION,
    Op,
    Snapshot,
    Timing,
)
from tb_opgraph.tables.layer_measures import LAYER_MEASURES, layer_rows, phase_rows
from tb_opgraph.tables.measures import exported_records
from tb_opgraph.tables.memory import exported_memory
from tb_opgraph.tables.op_measures import OP_MEASURES, op_rows
from tb_opgraph.tables.totals import Total, step_statistics

_OPS_PER_CHUNK = 200
# Attributes of the snapshot that are written as they are, and read back by their annotations.
_PLAIN_FIELDS = (
    "joined_share",
    "framework",
    "examples_per_step",
    "unprofiled_step_us",
    "unprofiled_steps_us",
    "all_ops_traced",
)


def rounded(microseconds: float | None) -> float | None:
    return None if microseconds is None else round(microseconds, EXPORT_DECIMALS)


def json_chunks(snapshot: Snapshot, ops: Sequence[Op] | None = None) -> Iterator[bytes]:
    """One op a line. With `ops`, only those are written, and the totals cover only those."""
    chosen = snapshot.ops if ops is None else ops
    head = {
        "format": EXPORT_FORMAT,
        "version": EXPORT_VERSION,
        "run": snapshot.run,
        "snapshot": snapshot.name,
        "profiled_steps": snapshot.profiled_steps,
        "filtered": snapshot.filtered or len(chosen) < len(snapshot.ops),
        **{name: getattr(snapshot, name) for name in _PLAIN_FIELDS},
        "step_parts": _step_parts(snapshot),
    }
    yield _dumps(head)[:-1] + b',\n"ops":[\n'
    for start in range(0, len(chosen), _OPS_PER_CHUNK):
        rows = op_rows(snapshot).only(chosen[start : start + _OPS_PER_CHUNK])
        records = map(partial(_op, snapshot), rows.ops, exported_records(OP_MEASURES, rows))
        yield (b",\n" if start else b"") + b",\n".join(map(_dumps, records))
    yield b"\n]"
    for name, records in _sections(snapshot, chosen):
        yield b',\n"%s":[\n%s\n]' % (name.encode(), b",\n".join(map(_dumps, records)))
    yield b',\n"memory":%s}\n' % _dumps(exported_memory(snapshot))


def to_dict(snapshot: Snapshot) -> dict[str, Any]:
    """The snapshot's export, as `json.load` would give it."""
    export: dict[str, Any] = orjson.loads(b"".join(json_chunks(snapshot)))
    return export


def _step_parts(snapshot: Snapshot) -> list[dict[str, Any]] | None:
    if snapshot.parts_by_step is None:
        return None
    steps = {part: np.round(us, EXPORT_DECIMALS) for part, us in snapshot.parts_by_step.items()}
    return [
        {"part": part, "us": rounded(float(us.mean())), "step_us": us.tolist()}
        for part, us in steps.items()
    ]


def _sections(snapshot: Snapshot, ops: Sequence[Op]) -> Iterator[tuple[str, Any]]:
    yield "variables", snapshot.variables
    yield "findings", snapshot.findings
    yield "steps", [{"name": s.name, "wall_us": rounded(s.wall_us)} for s in snapshot.steps]
    part = snapshot if list(ops) == list(snapshot.ops) else replace(snapshot, ops=ops)
    yield "phases", [{"phase": each.name, **_total(each.total)} for each in phase_rows(part).groups]
    yield "layers", _layers(part)
    yield "devices", snapshot.devices
    yield "transfers", snapshot.transfers
    yield "keras_layers", snapshot.keras_layers
    yield "layer_notes", snapshot.layer_notes


def _layers(snapshot: Snapshot) -> list[dict[str, Any]]:
    rows = layer_rows(snapshot).only(lambda group: group.name and not group.is_own)
    return [
        {
            "name": layer.name,
            "parameters": layer.parameters,
            **_total(layer.total),
            "phases": {p: _total(layer.phases[p]) for p in PHASES if p in layer.phases},
            **measures,
        }
        for layer, measures in zip(rows.groups, exported_records(LAYER_MEASURES, rows), strict=True)
    ]


def _total(total: Total) -> dict[str, Any]:
    return {
        "op_count": total.op_count,
        "self_us": rounded(total.self_us),
        "per_step": None if total.step_self_us is None else _statistics(total.step_self_us),
        "flops": total.flops,
    }


def _statistics(step_us: Any) -> dict[str, float | None]:
    # From the rounded figures, so that an export that is read and written again is the same.
    found = asdict(step_statistics(np.round(step_us, EXPORT_DECIMALS)))
    return {name: None if value is None else round(value, 3) for name, value in found.items()}


def _dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError:
        return orjson.dumps(_fitted(value), option=orjson.OPT_SERIALIZE_NUMPY)


def _fitted(value: Any) -> Any:
    """The JSON writer holds 64 bits, and a product of sizes can have more."""
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, dict):
        return {key: _fitted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_fitted, value))
    return float(min(value, 10**308)) if isinstance(value, int) and value >= 1 << 63 else value


def _op(snapshot: Snapshot, op: Op, measures: dict[str, Any]) -> dict[str, Any]:
    outputs = op.outputs
    return {
        "name": op.name,
        "type": op.type or None,
        "parent": op.parent,
        "origin": op.origin,
        "phase": op.phase,
        "evidence": op.evidence,
        "layer": op.layer,
        "forward_op": op.forward_op,
        "backward_ops": list(snapshot.backward_ops.get(op.name, ())),
        "variable": op.variable,
        "inputs": list(op.inputs),
        "control_inputs": list(op.control_inputs),
        "outputs": None
        if outputs is None
        else [
            {"dtype": o.dtype, "shape": None if o.shape is None else list(o.shape)} for o in outputs
        ],
        "attrs": dict(op.attrs),
        "requested_device": op.requested_device,
        "device": op.device,
        "fate": op.fate,
        "ran_as": op.ran_as,
        "fused_into": op.fused_into,
        "timing": op.timing and _timing(op.timing),
        **measures,
        "source": op.source and asdict(op.source),
    }


def _timing(timing: Timing) -> dict[str, Any]:
    return {
        "count": timing.count,
        "total_us": rounded(timing.total_us),
        "self_us": rounded(timing.self_us),
        "launch_us": rounded(timing.launch_us),
        "per_step": _statistics(timing.step_self_us),
        "step_self_us": np.round(timing.step_self_us, EXPORT_DECIMALS).tolist(),
        "kernels": [
            {"name": k.name, "count": k.count, "total_us": rounded(k.total_us)}
            for k in timing.kernels
        ],
    }
