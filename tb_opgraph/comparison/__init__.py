"""Compares two snapshots by structure and role. docs/compare.md describes the rules."""

from collections.abc import Iterator

from tb_opgraph.comparison import noise
from tb_opgraph.comparison.levels import RECORD_BOTH, Levels, Support, choose_levels
from tb_opgraph.comparison.matching import match
from tb_opgraph.comparison.rows import RowMaker
from tb_opgraph.comparison.sides import Operand
from tb_opgraph.comparison.times import op_times, wall_times
from tb_opgraph.comparison.traits import TraitReader
from tb_opgraph.comparison.wording import summary
from tb_opgraph.model.comparison import Comparison, Side
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.wording import counted

_NOTABLE_DRIFT = 1.15


def compare_snapshots(a: Snapshot, b: Snapshot) -> Comparison:
    for label, snapshot in (("A", a), ("B", b)):
        if not snapshot.ops:
            raise LogError(
                f"{label} (run {snapshot.run!r}, snapshot {snapshot.name!r}) holds no ops to "
                f"compare. {RECORD_BOTH}"
            )
    levels = choose_levels(Support.of(a), Support.of(b))
    read = TraitReader()
    first, second = Operand.of(a, levels, read), Operand.of(b, levels, read)
    rows = RowMaker(first, second, match(first, second, levels), levels)
    comparison = Comparison(
        a=_side(a),
        b=_side(b),
        level=levels.structure,
        time_level=levels.time,
        op_time=noise.time_change(op_times(a), op_times(b), noise.WHOLE_STEP),
        wall_time=noise.time_change(wall_times(a), wall_times(b), noise.WHOLE_STEP),
        phases=rows.phases(),
        layers=rows.layers(),
        blocks=rows.blocks(),
        op_types=rows.op_types(),
        devices=rows.devices(),
        ops=rows.ops(),
        findings=[],
    )
    drift = rows.drift.factor if rows.drift else 1.0
    comparison.findings = [*levels.findings, *_caveats(comparison, levels, drift)]
    comparison.summary = summary(comparison)
    return comparison


def _side(snapshot: Snapshot) -> Side:
    return Side(snapshot.run, snapshot.name, snapshot.profiled_steps, snapshot.filtered)


def _caveats(comparison: Comparison, levels: Levels, drift: float) -> Iterator[Finding]:
    sides = {"A": comparison.a, "B": comparison.b}
    for label, side in sides.items():
        if side.filtered:
            yield Finding(
                "filtered_export",
                f"{label} is an export of only some ops: the others show as added or removed.",
                "Export the whole snapshot.",
            )
    if comparison.op_time.verdict == "too_few_steps":
        counts = (f"{k} has {counted(s.profiled_steps, 'profiled step')}" for k, s in sides.items())
        yield Finding(
            "too_few_steps",
            f"{' and '.join(counts)}: too few to tell a real change from noise.",
            f"Profile at least {noise.MIN_STEPS} steps on each side, better 10.",
        )
    elif levels.time and max(drift, 1 / drift) > _NOTABLE_DRIFT:
        yield Finding(
            "drift",
            f"Layers that did not change take {drift:.2f} times as long in B, typically. "
            "What moved only as far as they did is called drift.",
            "Unless a setting of the whole step explains it, profile again on an idle machine.",
            "info",
        )
    is_edited = any(row.status in ("added", "removed") for row in comparison.layers)
    if levels.structure == "timed_ops" and is_edited:
        yield Finding(
            "paired_by_order",
            "Without a graph, optimizer ops and layers of one class are paired by their order, "
            "which an added or removed layer can shift. Phases and op types are not affected.",
            RECORD_BOTH,
        )
