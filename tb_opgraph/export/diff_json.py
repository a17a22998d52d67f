"""A comparison as JSON, format version 1. diff.schema.json describes it."""

import math
from collections.abc import Iterator
from typing import Any

from tb_opgraph.export.encoding import to_json
from tb_opgraph.model.comparison import (
    DIFF_FORMAT,
    DIFF_VERSION,
    TABLES,
    CollectiveRow,
    Comparison,
    GroupRow,
    Interval,
    LayerRow,
    OpRow,
    Row,
)
from tb_opgraph.tables.comparison.columns import tabulated, time_record
from tb_opgraph.tables.measures import records


def diff_json_chunks(comparison: Comparison) -> Iterator[bytes]:
    """One row a line."""
    yield to_json(head_record(comparison))[:-1]
    for name in TABLES:
        rows = (to_json(row_record(row)) for row in comparison.table(name))
        yield b',\n"%s":[\n%s\n]' % (name.encode(), b",\n".join(rows))
    yield b"}\n"


def head_record(comparison: Comparison) -> dict[str, Any]:
    interval = comparison.step_time_interval
    return {
        "format": DIFF_FORMAT,
        "version": DIFF_VERSION,
        "a": comparison.a,
        "b": comparison.b,
        "summary": comparison.summary,
        "level": comparison.level,
        "time_level": comparison.time_level,
        "op_time": time_record(comparison.op_time),
        "wall_time": time_record(comparison.wall_time),
        "unprofiled_time": time_record(comparison.unprofiled_time),
        "step_time": time_record(comparison.step_time),
        "step_time_interval": interval and _interval_record(interval),
        "judged_by": comparison.judged_by,
        "per_example": comparison.per_example,
        "causes": comparison.causes,
        "drift_factor": comparison.drift_factor,
        "step_parts": [
            {"part": row.a, "time": time_record(row.time)} for row in comparison.step_parts
        ],
        "memory": records(*tabulated(comparison, "memory")),
        "findings": finding_records(comparison),
    }


def _interval_record(interval: Interval) -> dict[str, float | None]:
    ends = {"low": interval.low, "high": interval.high}
    return {end: round(ratio, 4) if ratio < math.inf else None for end, ratio in ends.items()}


def finding_records(comparison: Comparison) -> list[dict[str, str]]:
    return [
        {"code": f.code, "message": f.message, "fix": f.fix, "severity": f.severity}
        for f in comparison.findings
    ]


def row_record(row: Row) -> dict[str, Any]:
    about: dict[str, Any] = {}
    if isinstance(row, OpRow):
        about = {
            "type": row.type or None,
            "phase": row.phase,
            "layer": row.layer,
            "in_model": row.in_model,
        }
    elif isinstance(row, CollectiveRow):
        about = {name: time_record(getattr(row, name)) for name in ("transfer", "wait", "exposed")}
    elif isinstance(row, GroupRow):
        about = {"a_op_count": row.a_op_count, "b_op_count": row.b_op_count}
    if isinstance(row, LayerRow):
        about["forward"], about["backward"] = time_record(row.forward), time_record(row.backward)
        about["held_for_backward"] = row.held_for_backward
    return {
        "a": row.a,
        "b": row.b,
        "status": row.status,
        **about,
        "changes": row.changes,
        "time": time_record(row.time),
    }
