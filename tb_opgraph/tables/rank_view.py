"""The Ranks view, and what an op's panel says of the ranks."""

from collections.abc import Sequence
from statistics import median_low
from typing import Any

import numpy as np

from tb_opgraph.model.device_names import short_device
from tb_opgraph.model.ranks import Rank
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.model.step_parts import STEP_PARTS
from tb_opgraph.model.wording import rough_time
from tb_opgraph.tables import digest
from tb_opgraph.tables.derived import per_snapshot
from tb_opgraph.tables.ranks import NOTABLE_SHARE, RANK_MEASURES, notable_parts, typical_and_latest
from tb_opgraph.tables.speed import PARTS, step_title

# With more steps, each row of the map of delays is the mean of several.
MAX_STEP_ROWS = 12


@per_snapshot
def rank_view(snapshot: Snapshot) -> object:
    if not (ranks := snapshot.ranks):
        return None
    typical, latest = typical_and_latest(ranks)
    parts = notable_parts(ranks)
    hidden = {f"{part}_part" for part in STEP_PARTS if part not in parts}
    table = digest.of(RANK_MEASURES, ranks, [key for key in RANK_MEASURES if key not in hidden])
    rows = [_row(table, f"{part}_part", against_median=True) for part in parts]
    return {
        "headline": _headline(latest, snapshot.step_us),
        "step_us": snapshot.step_us,
        "typical": typical.rank,
        "latest": latest.rank,
        "ranks": [
            {"rank": each.rank, "host": each.host, "parts": each.step_parts} for each in ranks
        ],
        "part_labels": {part: label for part, (label, _) in PARTS.items()},
        "by_part": [_row(table, "delay"), *rows] if "delay" in table.values else rows,
        "by_step": _delays_by_step(snapshot) if "delay" in table.values else [],
        "table": table.for_the_page(),
        "collectives": digest.collectives(snapshot).for_the_page(),
    }


def _headline(latest: Rank, step_us: float | None) -> str:
    if latest.delay_us is None or not step_us:
        return "The ranks' traces share no collective, so they do not tell which rank is late."
    delay = f"{rough_time(latest.delay_us)} per step later than the typical rank"
    if latest.delay_us < NOTABLE_SHARE * step_us:
        return f"The ranks keep pace: none comes to the collectives more than {delay}."
    host = f" on {latest.host}" if latest.host else ""
    return f"Rank {latest.rank}{host} is the latest: it comes to the collectives {delay}."


def _row(table: digest.Digest, key: str, *, against_median: bool = False) -> dict[str, Any]:
    measure, values = table.measures[key], table.values[key]
    usual = median_low(us for us in values if us is not None) if against_median else 0.0
    row = {"label": measure.label, "help": measure.help, "usual_us": usual, "us": values}
    return row | {"is_waiting": key == "communication_part"}


def _delays_by_step(snapshot: Snapshot) -> list[dict[str, Any]]:
    """They tell a rank that is always late from lateness that moves around."""
    steady = snapshot.steady_steps
    if snapshot.by_rank is None or len(steady) < 2:
        return []
    rows = []
    for steps in np.array_split(steady, min(len(steady), MAX_STEP_ROWS)):
        label = step_title(snapshot.steps[steps[0]].name)
        label += f" and {len(steps) - 1:,} more" * (len(steps) > 1)
        us = snapshot.by_rank.step_delay_us[:, steps].mean(axis=1).round(3).tolist()
        rows.append({"label": label, "help": "Late by", "usual_us": 0.0, "us": us})
    return rows


def op_on_ranks(snapshot: Snapshot, ops: Sequence[Op]) -> object:
    """Each rank's time per step in an op and those nested in it, the slowest rank first."""
    if snapshot.by_rank is None:
        return None
    names, device = {op.name for op in ops}, next(filter(None, (op.device for op in ops)), "")
    rows = np.array([row for row, op in enumerate(snapshot.ops) if op.name in names], np.intp)
    found = []
    for rank, by_op, own_names in zip(
        snapshot.ranks, snapshot.by_rank.self_us, snapshot.by_rank.devices, strict=True
    ):
        if not np.isnan(times := by_op[rows[rows < len(by_op)]]).all():
            found.append((float(np.nansum(times)), rank, own_names.get(device, device)))
    found.sort(key=lambda each: -each[0])
    if not found:
        return None
    return {
        "stdev_us": float(np.std([us for us, *_ in found])),
        "ranks": [
            {"rank": rank.rank, "host": rank.host, "device": short_device(name), "us": us}
            for us, rank, name in found
        ],
    }
