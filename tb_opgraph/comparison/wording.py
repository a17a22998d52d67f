"""A comparison in words, the same on the page, in the terminal and in CSV."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from tb_opgraph.model.comparison import Change, Comparison, Row, Status, TimeChange
from tb_opgraph.model.device_names import short_device
from tb_opgraph.model.wording import counted

LEVEL_NAMES = {"ops": "op", "timed_ops": "timed op", "layers": "layer", "op_types": "op type"}
_EDITS: tuple[Status, ...] = ("added", "removed", "changed")
_MAX_VALUE_LENGTH = 60


def summary(comparison: Comparison) -> str:
    structure, time = _structure(comparison), _time(comparison)
    return f"{time}, with {structure}." if time else f"B has {structure}."


def _time(comparison: Comparison) -> str | None:
    op_time, wall_time = comparison.op_time, comparison.wall_time
    if op_time.percent is None:
        return None
    if wall_time.percent is None:
        return f"B is {_pace(op_time)} in op time{_caveat(op_time)}"
    if op_time.verdict == wall_time.verdict == "noise":
        return "B's time per step is within noise of A's"
    wall, ops = _pace(wall_time), _pace(op_time)
    rest = "" if ops == wall else f"{ops} "
    return f"B is {wall} in wall time and {rest}in op time{_caveat(op_time)}"


def _pace(time: TimeChange) -> str:
    if time.verdict == "noise" or not time.percent or not time.b_us:
        return "within noise of A" if time.verdict == "noise" else "level with A"
    factor = 1 + time.percent / 100
    if not 0.5 < factor < 2:
        return f"{max(factor, 1 / factor):.1f} times as {'slow' if factor > 1 else 'fast'}"
    return f"{abs(time.percent):.0f}% {'slower' if factor > 1 else 'faster'}"


def _caveat(time: TimeChange) -> str:
    return " (too few steps to rule out noise)" if time.verdict == "too_few_steps" else ""


def _structure(comparison: Comparison) -> str:
    if comparison.level == "op_types":
        return _edits(comparison.op_types, "op type") or "the same op types"
    ops = (row for row in comparison.ops if row.in_model)
    parts = [part for part in (_edits(comparison.layers, "layer"), _edits(ops, "op")) if part]
    if len(parts) == 2:
        return f"{parts[0]} ({parts[1]})"
    if parts or comparison.level == "ops":
        return parts[0] if parts else "no structural change"
    return f"the same {LEVEL_NAMES[comparison.level]}s"


def _edits(rows: Iterable[Row], noun: str) -> str:
    """Such as "2 layers added, 1 changed"."""
    counts = Counter(row.status for row in rows)
    found = [(counts[status], status) for status in _EDITS if counts[status]]
    return ", ".join(
        f"{count:,} {status}" if place else f"{counted(count, noun)} {status}"
        for place, (count, status) in enumerate(found)
    )


def describe(changes: Iterable[Change]) -> str:
    return "; ".join(map(_describe, changes))


def _describe(change: Change) -> str:
    if change.aspect == "unpaired_ops":
        counts = (change.b, "added"), (change.a, "removed")
        return ", ".join(f"{counted(count, 'op')} {what}" for count, what in counts if count)
    a, b = change.a, change.b
    subject = change.name or change.aspect
    if change.aspect == "shape":
        a, b = _shape(a), _shape(b)
    elif change.aspect == "device":
        subject = "requested device" if change.name else "device"
        a, b = a and short_device(a), b and short_device(b)
    return f"{subject} {_value(a)} → {_value(b)}"


def _shape(shape: Iterable[int | None]) -> str:
    return "×".join("?" if size is None else str(size) for size in shape) or "scalar"


def _value(value: Any) -> str:
    if isinstance(value, dict) and value.get("values") is not None:
        value = (
            value["values"][0] if value.get("shape") == [] and value["values"] else value["values"]
        )
    text = "none" if value is None else str(value)
    return text if len(text) <= _MAX_VALUE_LENGTH else text[: _MAX_VALUE_LENGTH - 1] + "…"
