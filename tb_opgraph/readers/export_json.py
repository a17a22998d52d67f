"""An export, read back into a snapshot. Every released format version must keep opening."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tb_opgraph.frameworks import op_kind
from tb_opgraph.model import limits
from tb_opgraph.model.errors import LogError, UnsupportedError
from tb_opgraph.model.graph import Output, PlainDetails
from tb_opgraph.model.kinds import Framework
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.profile import Step
from tb_opgraph.model.snapshot import EXPORT_FORMAT, EXPORT_VERSION, Op, Origin, Snapshot, Timing
from tb_opgraph.readers.json_text import json_head, parse_json
from tb_opgraph.readers.typed_json import FieldError, checked, read_field, read_record, wrong

_FORMAT_FIELD = re.compile(rb'"format"\s*:\s*"tb-opgraph')


def looks_like_export(head: bytes) -> bool:
    text = json_head(head)
    return text.startswith(b"{") and _FORMAT_FIELD.search(text) is not None


def read_export(path: str, data: bytes) -> Snapshot:
    not_ours = f"{path} is no event file, graph.pbtxt, profile or tb-opgraph export."
    if not data:
        raise LogError(f"{path} is empty.")
    if not (head := json_head(data[: 1 << 16])).startswith(b"{"):
        start = head[:20].decode(errors="replace")
        raise LogError(f"{not_ours} It starts with {start!r}." if start else not_ours)
    value = parse_json(path, data)
    if value.get("format") == f"{EXPORT_FORMAT}-diff":
        raise LogError(f"{path} is a comparison of two snapshots, not an export of one.")
    if value.get("format") != EXPORT_FORMAT:
        raise LogError(not_ours)
    try:
        if (version := read_field(value, "version", int)) > EXPORT_VERSION:
            raise UnsupportedError(
                f"{path} has format version {version}, and this tb-opgraph reads up to version "
                f"{EXPORT_VERSION}. Upgrade tb-opgraph to open it."
            )
        snapshot = _snapshot(value)
    except FieldError as error:
        raise LogError(f"{path} is a damaged export: {error}.") from None
    layers = {each.layer or "" for part in (snapshot.ops, snapshot.variables) for each in part}
    limits.SCOPE_DEPTH.check(max((layer.count("/") for layer in layers), default=0), path)
    return snapshot


def _snapshot(root: dict[str, Any]) -> Snapshot:
    steps = [
        read_record(Step, step, f"steps[{i}]", start_us=None)
        for i, step in enumerate(read_field(root, "steps", list | None) or ())
    ]
    if read_field(root, "profiled_steps", int) != len(steps):
        raise wrong(root.get("steps"), "steps")
    framework = read_field(root, "framework", Framework | None)
    records = enumerate(read_field(root, "ops", list))
    ops = [_op(record, f"ops[{i}]", framework, len(steps)) for i, record in records]
    _check_nesting(ops)
    name = read_field(root, "snapshot", str)
    snapshot = read_record(Snapshot, root, "", name=name, ops=ops, steps=steps, timeline=None)
    for i, device in enumerate(snapshot.devices):
        if device.step_busy_us is not None and len(device.step_busy_us) != len(steps):
            raise wrong(device.step_busy_us, f"devices[{i}].step_busy_us")
    return snapshot


def _check_nesting(ops: list[Op]) -> None:
    parents = {op.name: op.parent for op in ops}
    if len(parents) < len(ops):
        raise FieldError("two ops have the same name")
    for op in ops:
        chain, name = set(), op.parent
        while name is not None and name in parents:
            chain.add(name)
            name = parents.pop(name)
        if name in chain:
            raise FieldError(f"op {name!r} is inside itself")


def _op(value: Any, where: str, framework: Framework | None, step_count: int) -> Op:
    record = checked(dict, value, where)
    op_type = read_field(record, "type", str | None, where) or ""
    details = PlainDetails(
        read_field(record, "attrs", dict | None, where) or {},
        read_field(record, "outputs", Sequence[Output] | None, where),
    )
    timing = read_field(record, "timing", dict | None, where)
    return read_record(
        Op,
        record,
        where,
        type=op_type,
        kind=op_kind(framework, op_type),
        phase=read_field(record, "phase", Phase, where),
        origin=read_field(record, "origin", Origin, where),
        details=details,
        timing=None if timing is None else _timing(timing, f"{where}.timing", step_count),
    )


def _timing(record: dict[str, Any], where: str, step_count: int) -> Timing:
    self_us = read_field(record, "self_us", float, where)
    by_step = read_field(record, "step_self_us", Sequence[float], where)
    if not by_step or len(by_step) != step_count:
        raise wrong(record["step_self_us"], f"{where}.step_self_us")
    step_self_us = np.array(by_step, np.float64)
    # Whoever edits an export, to try a slowdown for one, edits the sum: the steps follow it.
    if not math.isclose(total := float(step_self_us.sum()), self_us, rel_tol=1e-6, abs_tol=1e-2):
        step_self_us = (
            step_self_us * self_us / total if total else step_self_us + self_us / step_count
        )
    return read_record(Timing, record, where, self_us=self_us, step_self_us=step_self_us)
