"""A comparison in words, the same on the page, in the terminal and in CSV."""

import math
from collections.abc import Iterable
from typing import Any

from tb_opgraph.model.comparison import CONFIDENCE, Comparison, Difference, Interval
from tb_opgraph.model.device_names import short_device
from tb_opgraph.model.wording import counted, rough_size

LEVEL_NAMES = {"ops": "op", "timed_ops": "timed op", "layers": "layer", "op_types": "op type"}
_MAX_VALUE_LENGTH = 60


def how_compared(comparison: Comparison) -> str:
    level, time = comparison.level, comparison.time_level
    rest = f", and their times by {LEVEL_NAMES[time]}" if time and time != level else ""
    text = f"The runs are compared {LEVEL_NAMES[level]} by {LEVEL_NAMES[level]}{rest}."
    interval = comparison.step_time_interval
    if not (interval and comparison.step_time.verdict):
        return text
    # With another batch the headline is per example, whatever the unit of the tables.
    is_same_batch = comparison.a.examples_per_step == comparison.b.examples_per_step
    unit = " per example" if comparison.per_example else " per step"
    return interval_text(interval, "" if is_same_batch else unit) + text


def signed_percent(ratio: float) -> str:
    percent = 100 * (ratio - 1)
    return f"{percent:+,.{int(abs(percent) < 99.95)}f}%"


def interval_text(interval: Interval, unit: str = "") -> str:
    """A sentence and a space; nothing if neither end is known."""
    low, high = signed_percent(interval.low), signed_percent(interval.high)
    if interval.high < math.inf:
        both = f"between {low} and {high}" if low != high else low
        bounds = both if interval.low else f"at most {high}"
    elif interval.low:
        bounds = f"at least {low}"
    else:
        return ""
    return f"With {CONFIDENCE:.0%} confidence, the true change{unit} is {bounds}. "


def describe(changes: Iterable[Difference]) -> str:
    return "; ".join(map(_describe, changes))


def _describe(change: Difference) -> str:
    if change.aspect == "unpaired_ops":
        counts = (change.b, "added"), (change.a, "removed")
        return ", ".join(f"{counted(count, 'op')} {what}" for count, what in counts if count)
    a, b = change.a, change.b
    subject = change.name or change.aspect
    if change.aspect == "shape":
        a, b = shape_text(a), shape_text(b)
    elif change.name == "bytes" and isinstance(a, float | int) and isinstance(b, float | int):
        subject, a, b = "size", rough_size(a), rough_size(b)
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
    text = "none" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _MAX_VALUE_LENGTH else text[: _MAX_VALUE_LENGTH - 1] + "…"
