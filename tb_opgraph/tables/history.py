"""A whole run, as a table and for the Overview's chart."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tb_opgraph.model.history import History
from tb_opgraph.tables.measures import Measure, Unit

# About as many as the chart has pixels for.
_POINTS = 600


def _column(label: str, unit: Unit, help: str, name: str) -> Measure[History]:
    return Measure(label, unit, help, lambda history: list(getattr(history, name)))


HISTORY_MEASURES: dict[str, Measure[History]] = {
    "step": _column("Step", "count", "The number of the row's first step.", "step_numbers"),
    "steps": _column("Steps", "count", "More than one in the middle of a long run.", "steps"),
    "step_us": _column("Step time", "time", "The mean of the row's steps.", "step_us"),
    "slowest_us": _column("Slowest", "time", "Of the row's steps.", "slowest_us"),
    "pause_us": _column("Pause", "time", "Between steps, as for validation.", "pause_us"),
    "memory_bytes": _column(
        "Memory", "bytes", "In use on the accelerator, or else by the process.", "memory_bytes"
    ),
    "host_memory_bytes": _column(
        "Host memory", "bytes", "In use by the process.", "host_memory_bytes"
    ),
    "is_profiled": _column(
        "Profiled",
        "text",
        "A warm-up, or slowed by a profiler. Not in the step time.",
        "is_profiled",
    ),
}


def history_chart(history: History) -> object:
    """Points that each stand for one row or more. A profiled row shares none with others."""
    if not history.steps:
        return None
    first, steps = np.array(history.step_numbers), np.array(history.steps, np.int64)
    end = int(first[-1] + steps[-1])
    place = (first - first[0]) // max(math.ceil((end - first[0]) / _POINTS), 1)
    is_profiled = np.array(history.is_profiled, np.bool_)
    starts = np.flatnonzero(
        np.append(True, (np.diff(place) > 0) | (is_profiled[1:] != is_profiled[:-1]))
    )

    def each(reduce: Callable[..., Any], column: Sequence[float] | Any) -> Any:
        return reduce(np.array(column, np.float64), starts)

    total_us = each(np.add.reduceat, steps * np.array(history.step_us))
    lasts = np.append(starts[1:], len(steps)) - 1
    return {
        "step": [*first[starts].tolist(), end],
        "step_us": (total_us / np.maximum(each(np.add.reduceat, steps), 1)).round(1).tolist(),
        "slowest_us": each(np.maximum.reduceat, history.slowest_us).tolist(),
        "pause_us": each(np.add.reduceat, history.pause_us).tolist(),
        "memory_bytes": [history.memory_bytes[row] for row in lasts],
        "is_profiled": is_profiled[starts].tolist(),
        "is_on_accelerator": history.is_on_accelerator,
    }
