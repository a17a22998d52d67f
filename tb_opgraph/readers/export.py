"""An export, read back into a snapshot. Every released format version must keep opening."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from statistics import median
from typing import Any

import numpy as np

from tb_opgraph.frameworks import op_kind
from tb_opgraph.model import limits
from tb_opgraph.model.errors import LogError, UnsupportedError
from tb_opgraph.model.graph import Output, PlainDetails
from tb_opgraph.model.kinds import Framework
from tb_opgraph.model.memory import DeferredMemory, DeviceMemory
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.profile import Microseconds, Step
from tb_opgraph.model.snapshot import EXPORT_FORMAT, EXPORT_VERSION, Op, Origin, Snapshot, Timing
from tb_opgraph.model.step_parts import StepPart
from tb_opgraph.model.step_times import packed
from tb_opgraph.readers.export_lines import parse_export
from tb_opgraph.readers.json.text import json_head
from tb_opgraph.readers.typed_json import FieldError, checked, read_field, read_record, wrong

_FORMAT_FIELD = re.compile(rb'"format"\s*:\s*"tb-opgraph')


def looks_like_export(head: bytes) -> bool:
    text = json_head(head)
    return text.startswith(b"{") and _FORMAT_FIELD.search(text) is not None


def read_export(path: str, data: bytes) -> Snapshot:
    with limits.enough_memory(path):
        return _read_export(path, data)


def _read_export(path: str, data: bytes) -> Snapshot:
    not_ours = f"{path} is no event file, graph.pbtxt, profile or tb-opgraph export."
    if not data:
        raise LogError(f"{path} is empty.")
    if not (head := json_head(data[: 1 << 16])).startswith(b"{"):
        start = head[:20].decode(errors="replace")
        raise LogError(f"{not_ours} It starts with {start!r}." if start else not_ours)
    value, more_ops = parse_export(path, data)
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
        snapshot = _snapshot(value, more_ops)
    except FieldError as error:
        raise LogError(f"{path} is a damaged export: {error}.") from None
    layers = {each.layer or "" for part in (snapshot.ops, snapshot.variables) for each in part}
    limits.SCOPE_DEPTH.check(max((layer.count("/") for layer in layers), default=0), path)
    return snapshot


def _snapshot(root: dict[str, Any], more_ops: Iterable[Any]) -> Snapshot:
    steps = [
        read_record(Step, step, f"steps[{i}]", start_us=None)
        for i, step in enumerate(read_field(root, "steps", list | None) or ())
    ]
    if read_field(root, "profiled_steps", int) != len(steps):
        raise wrong(root.get("steps"), "steps")
    framework = read_field(root, "framework", Framework | None)
    records = enumerate(chain(more_ops, read_field(root, "ops", list)))
    ops = [_op(record, f"ops[{i}]", framework, len(steps)) for i, record in records]
    _check_nesting(ops)
    memory = read_field(root, "memory", Sequence[DeviceMemory] | None) or ()
    examples = read_field(root, "examples_per_step", float | None)
    snapshot = read_record(
        Snapshot,
        root,
        "",
        name=read_field(root, "snapshot", str),
        ops=ops,
        steps=steps,
        timeline=None,
        examples_per_step=int(examples) if examples and examples % 1 == 0 else examples,
        deferred_memory=DeferredMemory(lambda: memory),
        unprofiled_steps_us=_unprofiled_steps(root),
        parts_by_step=_parts_by_step(root, len(steps)),
    )
    for i, device in enumerate(snapshot.devices):
        if device.step_busy_us is not None and len(device.step_busy_us) != len(steps):
            raise wrong(device.step_busy_us, f"devices[{i}].step_busy_us")
    return snapshot


def _check_nesting(ops: list[Op]) -> None:
    parents = {op.name: op.parent for op in ops}
    if len(parents) < len(ops):
        raise FieldError("two ops have the same name")
    for op in ops:
        above, name = set(), op.parent
        while name is not None and name in parents:
            above.add(name)
            name = parents.pop(name)
        if name in above:
            raise FieldError(f"op {name!r} is inside itself")


def _op(value: Any, where: str, framework: Framework | None, step_count: int) -> Op:
    record = checked(dict, value, where)
    op_type = read_field(record, "type", str | None, where) or ""
    details = PlainDetails(
        read_field(record, "attrs", dict | None, where) or {},
        read_field(record, "outputs", Sequence[Output] | None, where),
    )
    step_flops = "step_flops" if "step_flops" in record else "flops"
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
        # The first release counted each op once.
        step_flops=read_field(record, step_flops, int | None, where),
        timing=None if timing is None else _timing(timing, f"{where}.timing", step_count),
    )


def _timing(record: dict[str, Any], where: str, step_count: int) -> Timing:
    self_us = read_field(record, "self_us", float, where)
    step_self_us = _by_step(record, "step_self_us", where, step_count, self_us)
    return read_record(Timing, record, where, self_us=self_us, by_step=packed(step_self_us))


def _parts_by_step(root: dict[str, Any], step_count: int) -> dict[StepPart, Microseconds] | None:
    parts = {}
    for index, record in enumerate(read_field(root, "step_parts", list | None) or ()):
        where = f"step_parts[{index}]"
        # A program that rewrites the steps may know nothing of their parts.
        if len(read_field(checked(dict, record, where), "step_us", list, where)) != step_count:
            return None
        total_us = read_field(record, "us", float, where) * step_count
        part = read_field(record, "part", StepPart, where)
        parts[part] = _by_step(record, "step_us", where, step_count, total_us)
    return parts or None


def _unprofiled_steps(root: dict[str, Any]) -> Sequence[float]:
    steps: Sequence[float] = read_field(root, "unprofiled_steps_us", Sequence[float] | None) or ()
    median_us = read_field(root, "unprofiled_step_us", float | None)
    if median_us is None or (steps and median(steps) == median_us):
        return steps
    # As in `_by_step`, the steps follow an edited figure.
    return [us * median_us / median(steps) for us in steps] if steps and min(steps) else [median_us]


def _by_step(
    record: dict[str, Any], name: str, where: str, step_count: int, total_us: float
) -> Microseconds:
    """Whoever edits an export, to try a slowdown for one, edits the sum: the steps follow it."""
    values = read_field(record, name, list, where)
    # One by one only if need be: a long profile has many millions.
    if set(map(type, values)) != {float} or not 0 <= min(values) <= sum(values) < 1 << 64:
        values = read_field(record, name, Sequence[float], where)
    steps = np.array(values, np.float64)
    if not step_count or len(steps) != step_count:
        raise wrong(record[name], f"{where}.{name}")
    if math.isclose(found := float(steps.sum()), total_us, rel_tol=1e-6, abs_tol=1e-2):
        return steps
    return steps * total_us / found if found else steps + total_us / step_count
