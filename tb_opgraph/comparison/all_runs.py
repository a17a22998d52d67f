"""Several comparisons with one baseline, side by side."""

from collections.abc import Sequence
from typing import Any

from tb_opgraph.comparison.columns import time_record
from tb_opgraph.model.comparison import Comparison, GroupRow
from tb_opgraph.model.phase import PHASES


def side_by_side(comparisons: Sequence[Comparison]) -> dict[str, Any]:
    def merged(tables: list[Sequence[GroupRow]]) -> list[dict[str, Any]]:
        lines: dict[tuple[str | None, str | None], dict[str, Any]] = {}
        for column, table in enumerate(tables):
            for row in table:
                key = (row.a, None) if row.a else (None, row.b)
                empty = {"name": row.a or row.b, "a_us": None, "cells": [None] * len(tables)}
                line = lines.setdefault(key, empty)
                line["cells"][column] = {"status": row.status, "time": time_record(row.time)}
                line["a_us"] = line["a_us"] or row.time.a_us
        return list(lines.values())

    def largest_change(line: dict[str, Any]) -> float:
        return max(abs(cell["time"]["delta_us"] or 0) for cell in line["cells"] if cell)

    def whole(name: str, measure: str) -> dict[str, Any]:
        times = [getattr(each, measure) for each in comparisons]
        cells = [{"status": "same", "time": time_record(time)} for time in times]
        return {"name": name, "a_us": times[0].a_us, "cells": cells}

    phases = merged([each.phases for each in comparisons])
    layers = sorted(merged([each.layers for each in comparisons]), key=largest_change, reverse=True)
    return {
        "runs": [{"run": each.b.run, "summary": each.summary} for each in comparisons],
        "whole": [whole("Wall time", "wall_time"), whole("Op time", "op_time")],
        "phases": sorted(phases, key=lambda line: PHASES.index(line["name"])),
        "layers": layers,
    }
