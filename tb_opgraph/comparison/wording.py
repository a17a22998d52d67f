"""A comparison in words, the same on the page, in the terminal and in CSV."""

from collections.abc import Iterable
from typing import Any

from tb_opgraph.model.comparison import Change, Comparison, Gauge
from tb_opgraph.model.device_names import short_device
from tb_opgraph.model.wording import counted

LEVEL_NAMES = {"ops": "op", "timed_ops": "timed op", "layers": "layer", "op_types": "op type"}
GAUGE_NAMES: dict[Gauge, str] = {
    "plain_clock": "by the plain clock",
    "wall_time": "in wall time",
    "op_time": "in op time",
    "least_gap": "in wall time, at the least",
}
_MAX_VALUE_LENGTH = 60


def how_compared(comparison: Comparison) -> str:
    level, time = comparison.level, comparison.time_level
    rest = f", times by {LEVEL_NAMES[time]}" if time and time != level else ""
    return f"Compared by {LEVEL_NAMES[level]}{rest}."


def describe(changes: Iterable[Change]) -> str:
    return "; ".join(map(_describe, changes))


def _describe(change: Change) -> str:
    if change.aspect == "unpaired_ops":
        counts = (change.b, "added"), (change.a, "removed")
        return ", ".join(f"{counted(count, 'op')} {what}" for count, what in counts if count)
    a, b = change.a, change.b
    subject = change.name or change.aspect
    if change.aspect == "shape":
        a, b = shape_text(a), shape_text(b)
    elif change.aspect == "device":
        subject = "requested device" if change.name else "device"
        a, b = a and short_device(a), b and short_device(b)
    return f"{subject} {_value(a)} → {_value(b)}"


def shape_text(shape: Iterable[int | None]) -> str:
    return "×".join("?" if size is None else str(size) for size in shape) or "scalar"


def _value(value: Any) -> str:
    if isinstance(value, dict) and value.get("values") is not None:
        value = (
            value["values"][0] if value.get("shape") == [] and value["values"] else value["values"]
        )
    text = "none" if value is None else str(value)
    return text if len(text) <= _MAX_VALUE_LENGTH else text[: _MAX_VALUE_LENGTH - 1] + "…"
