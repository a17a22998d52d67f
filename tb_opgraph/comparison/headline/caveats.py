"""What a reader must know before trusting a comparison's figures."""

from collections.abc import Iterator

from msgspec.structs import replace

from tb_opgraph.comparison.headline.causes import other_hardware
from tb_opgraph.comparison.matching.levels import RECORD_BOTH
from tb_opgraph.comparison.timing.verdicts import ROW
from tb_opgraph.comparison.timing.whole_step import how_to_time_alike, timed_differently
from tb_opgraph.model.comparison import Comparison, MemoryRow
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.wording import counted


def warnings_of_sides(a: Snapshot, b: Snapshot) -> list[Finding]:
    """Each side's own. Of the advice on speed, only that which names a rank."""
    sides: dict[Finding, dict[str, None]] = {}
    for letter, snapshot in (("A", a), ("B", b)):
        for finding in snapshot.findings:
            if finding.severity == "warning" and (finding.saves_us is None or finding.ranks):
                sides.setdefault(replace(finding, ops=()), {})[letter] = None
    return [
        replace(finding, message=f"{' and '.join(letters)}: {finding.message}")
        for finding, letters in sides.items()
    ]


def caveats(comparison: Comparison, a: Snapshot, b: Snapshot, untraced: bool) -> Iterator[Finding]:
    for letter in (letter for letter, side in (("A", a), ("B", b)) if side.filtered):
        yield Finding(
            "filtered_export",
            f"{letter} is an export of only some ops, so the others show as added or removed.",
            "Export the whole snapshot.",
        )
    if comparison.time_level:
        yield from _about_times(comparison, a, b, untraced)
    for row in comparison.memory[:1]:
        if row.a and row.b and row.size.delta_bytes is None:
            yield Finding("unlike_memory", unlike_peaks(row), RECORD_BOTH, "info")
    is_edited = any(row.status in ("added", "removed") for row in comparison.layers)
    if comparison.level == "timed_ops" and is_edited:
        yield Finding(
            "paired_by_order",
            "Without a graph, optimizer ops and layers of one class are paired by their order, "
            "which an added or removed layer can shift. Phases and op types are not affected.",
            RECORD_BOTH,
        )


def _about_times(
    comparison: Comparison, a: Snapshot, b: Snapshot, untraced: bool
) -> Iterator[Finding]:
    if setups := other_hardware(a, b):
        yield Finding(
            "other_hardware",
            f"A and B ran on other hardware ({', '.join(setups)}), so any time can differ.",
            "To see what a change in the code does, record both on the same hardware.",
        )
    left_out = "Op times leave out what only one side timed in full." * untraced
    if message := f"{timed_differently(a, b)} {left_out}".strip():
        yield Finding("recorded_differently", message, how_to_time_alike(a, b))
    if min(a.profiled_steps, b.profiled_steps) < 2:
        yield Finding(
            "too_few_steps",
            f"A has {counted(a.profiled_steps, 'profiled step')} and B has {b.profiled_steps:,}. "
            "One step cannot tell a real change from noise.",
            "Profile 10 steps on each side.",
        )
    elif (factor := comparison.drift_factor) and max(factor, 1 / factor) > ROW.factor:
        yield Finding(
            "drift",
            f"Ops that did not change take {max(factor, 1 / factor):,.1f} times as long in "
            f"{'B' if factor > 1 else 'A'}. Rows that moved only as far are marked as drift.",
            "The machine was busier, or a setting that is not in the log changed, such as a "
            "library or the number of threads. To rule out the first, record both again in turns.",
            "info",
        )


def unlike_peaks(row: MemoryRow) -> str:
    cause = "only one side knows which of its memory is weights, and the other may lack them"
    if row.a_measured != row.b_measured:
        cause = f"only {'A' if row.a_measured else 'B'} was measured, and the other is an estimate"
    return f"The peaks of memory on {row.b} do not compare: {cause}."
