"""What a reader must know before trusting a comparison's figures."""

from collections.abc import Iterator
from dataclasses import replace

from tb_opgraph.comparison import noise
from tb_opgraph.comparison.levels import RECORD_BOTH
from tb_opgraph.comparison.recording import Recording, recorded_alike
from tb_opgraph.model.comparison import Comparison, MemoryRow
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.wording import counted

_NOTABLE_DRIFT = 1.15
# The share of layers that must have moved the same way for a common cause to be likely.
_MOST = 0.8


def warnings_of_sides(a: Snapshot, b: Snapshot) -> list[Finding]:
    """Each side's own, without the advice on speed."""
    sides: dict[Finding, dict[str, None]] = {}
    for letter, snapshot in (("A", a), ("B", b)):
        for finding in snapshot.findings:
            if finding.severity == "warning" and finding.saves_us is None:
                sides.setdefault(replace(finding, ops=()), {})[letter] = None
    return [
        replace(finding, message=f"{' and '.join(letters)}: {finding.message}")
        for finding, letters in sides.items()
    ]


def caveats(comparison: Comparison, a: Snapshot, b: Snapshot, untraced: int) -> Iterator[Finding]:
    yield from _filtered_exports(comparison)
    if comparison.time_level:
        if comparison.judged_by != "plain_clock":
            yield from _recorded_differently(a, b, untraced)
        yield from _too_few_steps(comparison)
        yield from _drift(comparison)
    yield from _unlike_memory(comparison)
    yield from _paired_by_order(comparison)


def notable_drift(comparison: Comparison) -> float | None:
    factor = comparison.drift_factor
    if not factor or comparison.op_time.verdict == "too_few_steps":
        return None
    return factor if max(factor, 1 / factor) > _NOTABLE_DRIFT else None


def _filtered_exports(comparison: Comparison) -> Iterator[Finding]:
    for letter, side in (("A", comparison.a), ("B", comparison.b)):
        if side.filtered:
            yield Finding(
                "filtered_export",
                f"{letter} is an export of only some ops: the others show as added or removed.",
                "Export the whole snapshot.",
            )


def _recorded_differently(a: Snapshot, b: Snapshot, untraced: int) -> Iterator[Finding]:
    one, other, sentences = Recording.of(a), Recording.of(b), []
    if not recorded_alike(a, b):
        facts = [
            f"only {'A' if one.traces_all else 'B'} traced every op"
            * (one.traces_all != other.traces_all),
            f"{'A' if one.ends_early else 'B'} is an old export, whose steps end at their last op"
            * (one.ends_early != other.ends_early),
        ]
        sentences += [
            f"A and B were recorded differently: {', and '.join(filter(None, facts))}.",
            "Wall times count only where their gap is more than that explains.",
        ]
    if untraced:
        sentences.append("Op times leave out, on both sides, what only one timed in full.")
    if sentences:
        fix = f"To compare whole steps, record the baseline again. {RECORD_BOTH}"
        yield Finding("recorded_differently", " ".join(sentences), fix)


def _too_few_steps(comparison: Comparison) -> Iterator[Finding]:
    if comparison.op_time.verdict == "too_few_steps":
        sides = {"A": comparison.a, "B": comparison.b}
        counts = (f"{k} has {counted(s.profiled_steps, 'profiled step')}" for k, s in sides.items())
        yield Finding(
            "too_few_steps",
            f"{' and '.join(counts)}: too few to tell a real change from noise.",
            f"Profile at least {noise.MIN_STEPS} steps on each side, better 10.",
        )


def _drift(comparison: Comparison) -> Iterator[Finding]:
    if factor := notable_drift(comparison):
        yield Finding(
            "drift",
            f"Layers that did not change take {factor:.2f} times as long in B, typically. "
            "What moved only as far as they did is called drift.",
            "Unless a setting of the whole step explains it, profile again on an idle machine.",
            "info",
        )
    elif comparison.level == "timed_ops":
        verdicts = [row.time.verdict for row in comparison.layers if row.a and row.b]
        for verdict in ("slower", "faster"):
            if verdicts.count(verdict) >= max(_MOST * len(verdicts), noise.MIN_PEERS):
                yield Finding(
                    "no_yardstick",
                    f"Nearly every layer is {verdict}. Without shapes, the logs do not tell "
                    "whether the batch, the precision or the machine is why.",
                    RECORD_BOTH,
                    "info",
                )


def _unlike_memory(comparison: Comparison) -> Iterator[Finding]:
    for row in comparison.memory[:1]:
        if row.a and row.b and row.size.delta_bytes is None:
            yield Finding("unlike_memory", unlike_peaks(row), RECORD_BOTH, "info")


def unlike_peaks(row: MemoryRow) -> str:
    cause = "only one side knows which of its memory is weights, and the other may lack them"
    if row.a_measured != row.b_measured:
        cause = f"only {'A' if row.a_measured else 'B'} was measured, and the other is an estimate"
    return f"The peaks of memory on {row.b} do not compare: {cause}."


def _paired_by_order(comparison: Comparison) -> Iterator[Finding]:
    is_edited = any(row.status in ("added", "removed") for row in comparison.layers)
    if comparison.level == "timed_ops" and is_edited:
        yield Finding(
            "paired_by_order",
            "Without a graph, optimizer ops and layers of one class are paired by their order, "
            "which an added or removed layer can shift. Phases and op types are not affected.",
            RECORD_BOTH,
        )
