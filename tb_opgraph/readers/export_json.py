"""An export, read back into a snapshot. Every released format version must keep opening."""

import math
import re
import reprlib
from typing import Any, TypeVar, get_args

import numpy as np

from tb_opgraph.frameworks import op_kind
from tb_opgraph.model import limits
from tb_opgraph.model.capture import Source
from tb_opgraph.model.errors import LogError, UnsupportedError
from tb_opgraph.model.finding import Finding, Severity
from tb_opgraph.model.graph import Output, PlainDetails
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.profile import Step
from tb_opgraph.model.snapshot import (
    EXPORT_FORMAT,
    EXPORT_VERSION,
    Device,
    Evidence,
    Fate,
    KerasLayer,
    Kernel,
    Op,
    Origin,
    Snapshot,
    Timing,
    Transfer,
    Variable,
    VariableStatus,
)
from tb_opgraph.readers.json_text import json_head, parse_json

Value = TypeVar("Value")

_FORMAT_FIELD = re.compile(rb'"format"\s*:\s*"tb-opgraph')


class _FieldError(Exception):
    pass


def _is_usable(number: float) -> bool:
    """Every number of an export is a count, a size or a time. NaN fails both comparisons."""
    return 0 <= number < 1 << 64


class _Record:
    """A JSON object whose fields are checked as they are taken."""

    def __init__(self, value: Any, where: str) -> None:
        if not isinstance(value, dict):
            raise _FieldError(f"{where} is not an object")
        self._value, self._where = value, where

    def wrong(self, name: str) -> _FieldError:
        value = self._value.get(name)
        problem = "is missing" if value is None else f"cannot be {reprlib.repr(value)}"
        return _FieldError(f"{self._path(name)} {problem}")

    def _path(self, name: str) -> str:
        return f"{self._where}.{name}" if self._where else name

    def maybe(self, name: str, kind: type[Value]) -> Value | None:
        value = self._value.get(name)
        if isinstance(value, int | float) and not _is_usable(value):
            raise self.wrong(name)
        if value is None or type(value) is kind:
            return value
        # Other JSON writers turn 2.0 into 2, and 2 into 2.0.
        if (
            kind in (int, float)
            and type(value) in (int, float)
            and (kind is float or value % 1 == 0)
        ):
            return kind(value)  # type: ignore[call-arg]
        raise self.wrong(name)

    def get(self, name: str, kind: type[Value]) -> Value:
        value = self.maybe(name, kind)
        if value is None:
            raise self.wrong(name)
        return value

    def amount(self, name: str) -> int | None:
        """A product of sizes, which is written as a float once it is past 64 bits."""
        value = self._value.get(name)
        if isinstance(value, float) and 1 << 63 <= value < math.inf:
            return int(value)
        return self.maybe(name, int)

    def choice(self, name: str, options: Any, default: Any = ...) -> Any:
        value = self.maybe(name, str)
        if value in get_args(options) or (value is None and default is not ...):
            return value or default
        raise self.wrong(name)

    def items(self, name: str, *kinds: type) -> tuple[Any, ...] | None:
        values = self.maybe(name, list)
        if values is None:
            return None
        if not set(map(type, values)) <= set(kinds) or (
            int in kinds and not all(_is_usable(value or 0) for value in values)
        ):
            raise self.wrong(name)
        return tuple(values)

    def shape(self, name: str) -> tuple[int | None, ...] | None:
        sizes = self.items(name, int, float, type(None))
        if sizes is None:
            return None
        if any(size % 1 for size in sizes if size):
            raise self.wrong(name)
        return tuple(None if size is None else int(size) for size in sizes)

    def record(self, name: str) -> "_Record | None":
        value = self._value.get(name)
        return None if value is None else _Record(value, self._path(name))

    def records(self, name: str) -> list["_Record"]:
        where = self._path(name)
        return [_Record(v, f"{where}[{i}]") for i, v in enumerate(self.maybe(name, list) or ())]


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
        root = _Record(value, "")
        if (version := root.get("version", int)) > EXPORT_VERSION:
            raise UnsupportedError(
                f"{path} has format version {version}, and this tb-opgraph reads up to version "
                f"{EXPORT_VERSION}. Upgrade tb-opgraph to open it."
            )
        snapshot = _snapshot(root)
    except _FieldError as error:
        raise LogError(f"{path} is a damaged export: {error}.") from None
    layers = {each.layer or "" for part in (snapshot.ops, snapshot.variables) for each in part}
    limits.SCOPE_DEPTH.check(max((layer.count("/") for layer in layers), default=0), path)
    return snapshot


def _snapshot(root: _Record) -> Snapshot:
    steps = [
        Step(s.get("name", str), None, s.maybe("wall_us", float)) for s in root.records("steps")
    ]
    if root.get("profiled_steps", int) != len(steps):
        raise root.wrong("steps")
    root.get("ops", list)
    ops = [_op(record, len(steps)) for record in root.records("ops")]
    _check_nesting(ops)
    return Snapshot(
        root.get("run", str),
        root.get("snapshot", str),
        ops,
        variables=[_variable(record) for record in root.records("variables")],
        findings=[_finding(record) for record in root.records("findings")],
        steps=steps,
        devices=[_device(record, len(steps)) for record in root.records("devices")],
        transfers=[_transfer(record) for record in root.records("transfers")],
        keras_layers=[
            KerasLayer(
                r.get("path", str),
                r.get("type", str),
                r.items("inputs", str) or (),
                r.shape("output_shape"),
            )
            for r in root.records("keras_layers")
        ],
        joined_share=root.maybe("joined_share", float),
        filtered=bool(root.maybe("filtered", bool)),
    )


def _check_nesting(ops: list[Op]) -> None:
    parents = {op.name: op.parent for op in ops}
    if len(parents) < len(ops):
        raise _FieldError("two ops have the same name")
    for op in ops:
        chain, name = set(), op.parent
        while name is not None and name in parents:
            chain.add(name)
            name = parents.pop(name)
        if name in chain:
            raise _FieldError(f"op {name!r} is inside itself")


def _op(record: _Record, step_count: int) -> Op:
    outputs = [Output(o.maybe("dtype", str), o.shape("shape")) for o in record.records("outputs")]
    known_outputs = None if record.maybe("outputs", list) is None else outputs
    timing, source = record.record("timing"), record.record("source")
    op_type = record.maybe("type", str) or ""
    return Op(
        record.get("name", str),
        op_type,
        op_kind(None, op_type),
        parent=record.maybe("parent", str),
        origin=record.choice("origin", Origin),
        phase=record.choice("phase", Phase),
        evidence=record.choice("evidence", Evidence, "graph"),
        layer=record.maybe("layer", str),
        forward_op=record.maybe("forward_op", str),
        inputs=record.items("inputs", str) or (),
        control_inputs=record.items("control_inputs", str) or (),
        details=PlainDetails(record.maybe("attrs", dict) or {}, known_outputs),
        requested_device=record.maybe("requested_device", str),
        device=record.maybe("device", str),
        fate=record.choice("fate", Fate, None),
        ran_as=record.maybe("ran_as", str),
        fused_into=record.maybe("fused_into", str),
        timing=_timing(timing, step_count) if timing else None,
        variable=record.maybe("variable", str),
        source=_source(source) if source else None,
        flops=record.amount("flops"),
        output_bytes=record.amount("output_bytes"),
        peak_memory_bytes=record.maybe("peak_memory_bytes", int),
    )


def _source(record: _Record) -> Source:
    return Source(record.get("file", str), record.get("line", int), record.maybe("function", str))


def _timing(record: _Record, step_count: int) -> Timing:
    self_us, by_step = record.get("self_us", float), record.items("step_self_us", int, float)
    if not by_step or len(by_step) != step_count:
        raise record.wrong("step_self_us")
    step_self_us = np.array(by_step, np.float64)
    # Whoever edits an export, to try a slowdown for one, edits the sum: the steps follow it.
    if not math.isclose(total := float(step_self_us.sum()), self_us, rel_tol=1e-6, abs_tol=1e-2):
        step_self_us = (
            step_self_us * self_us / total if total else step_self_us + self_us / step_count
        )
    return Timing(
        record.maybe("count", int),
        record.maybe("total_us", float),
        self_us,
        step_self_us,
        record.maybe("launch_us", float),
        [
            Kernel(k.get("name", str), k.get("count", int), k.get("total_us", float))
            for k in record.records("kernels")
        ],
    )


def _variable(record: _Record) -> Variable:
    return Variable(
        record.get("name", str),
        record.maybe("layer", str),
        record.choice("status", VariableStatus),
        record.maybe("op", str),
        record.maybe("trainable", bool),
        record.maybe("dtype", str),
        record.shape("shape"),
        record.amount("parameters"),
    )


def _finding(record: _Record) -> Finding:
    code, message, fix = (record.get(name, str) for name in ("code", "message", "fix"))
    severity = record.choice("severity", Severity, "warning")
    return Finding(code, message, fix, severity, record.items("ops", str) or ())


def _device(record: _Record, step_count: int) -> Device:
    busy = record.items("step_busy_us", int, float)
    if busy is not None and len(busy) != step_count:
        raise record.wrong("step_busy_us")
    return Device(record.get("name", str), busy)


def _transfer(record: _Record) -> Transfer:
    return Transfer(
        record.maybe("source", str),
        record.maybe("destination", str),
        record.maybe("tensor", str),
        record.maybe("op", str),
        record.maybe("count", int),
        record.amount("total_bytes"),
        record.maybe("total_us", float),
    )
