"""`tb-opgraph summary`."""

import textwrap
from collections import Counter
from collections.abc import Iterator

from tb_opgraph.analysis.some_steps import after_warm_up
from tb_opgraph.model.device_names import short_device
from tb_opgraph.model.snapshot import Fate, Snapshot
from tb_opgraph.model.step_parts import STEP_PARTS
from tb_opgraph.model.wording import counted, rough_time, safe
from tb_opgraph.tables import digest
from tb_opgraph.tables.formats import format_value
from tb_opgraph.tables.key_figures import key_figures
from tb_opgraph.tables.listed_measures import role_of
from tb_opgraph.tables.ranks import is_one_of_several
from tb_opgraph.tables.speed import Speed, speed_of
from tb_opgraph.terminal.memory import memory_text
from tb_opgraph.terminal.text import (
    UNKNOWN,
    digest_table,
    findings_text,
    table,
    terminal_width,
)

_BAR_WIDTH = 60
_MARKS = dict(zip((*STEP_PARTS, "unprofiled"), "#=>.~-*?", strict=True))
_FATES: dict[Fate, str] = {
    "fused": "fused into others",
    "ran_as": "replaced by other ops",
    "inlined": "inlined",
    "optimized_away": "optimized away",
}
# Rows of each ranking. A job's own tables take room from the others, so that all fits a screen.
_ROWS, _ROWS_OF_A_JOB = 10, 3


def summary_text(snapshot: Snapshot) -> str:
    snapshot = after_warm_up(snapshot)
    speed, rows = speed_of(snapshot), _ROWS_OF_A_JOB if snapshot.ranks else _ROWS
    others = [each for each in snapshot.findings if not speed or each not in speed.causes]
    parts = [
        *(_diagnosis(speed) if speed else ()),
        findings_text(each for each in others if speed and each.severity == "warning"),
        "\n".join(map(safe, _facts(snapshot))),
        digest_table(digest.ranks(snapshot, rows)),
        digest_table(digest.collectives(snapshot)),
        digest_table(digest.phases(snapshot)),
        digest_table(digest.layers(snapshot, rows)),
        digest_table(digest.ops(snapshot, rows)),
        memory_text(snapshot, rows),
        digest_table(digest.devices(snapshot, rows)),
        "" if snapshot.ranks else _transfers(snapshot, rows),
        findings_text(each for each in others if not speed or each.severity != "warning"),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def verdict_text(snapshot: Snapshot) -> str:
    """The top of the summary, and what the whole run has shown beside its speed."""
    if (speed := speed_of(after_warm_up(snapshot))) is None:
        return "\n".join(map(safe, _facts(snapshot))) + "\n\n" + findings_text(snapshot.findings)
    others = (each for each in snapshot.findings if each not in speed.causes)
    warnings = findings_text(each for each in others if each.severity == "warning")
    return "\n\n".join(filter(None, [*_diagnosis(speed), warnings]))


def _diagnosis(speed: Speed) -> Iterator[str]:
    yield safe(speed.verdict)
    rows, bar, reached = [], "", 0.0
    width = min(_BAR_WIDTH, (terminal_width() or 80) - len("[]"))
    for part in speed.parts:
        reached += part.share
        bar += _MARKS[part.part] * (round(reached * width) - len(bar))
        figures = format_value("time", part.us), format_value("share", part.share)
        rows.append([f"{_MARKS[part.part]} {part.label}", *figures])
    lines = [f"[{bar}]", table(["Part of the step", "Time", "Share"], rows)] if rows else []
    yield "\n".join([*lines, *map(safe, speed.remarks)])
    for number, cause in enumerate(speed.causes, 1):
        saving = f"{rough_time(cause.saves_us or 0)}, {speed.share_saved(cause):.0%} of the step"
        title = f"Fix {number} saves about {saving} [{safe(cause.code)}]."
        fix = textwrap.indent(safe(cause.fix, keep="\n"), "   ")
        yield f"{title} {safe(speed.detail(cause))}".rstrip() + f"\n{fix}"


def _facts(snapshot: Snapshot) -> Iterator[str]:
    run = "" if snapshot.run == "." else f"Run {snapshot.run}: "
    rank = f"rank {snapshot.rank}, " * is_one_of_several(snapshot)
    yield f"{run}{snapshot.label} ({rank}{counted(snapshot.profiled_steps, 'profiled step')})"
    for each in key_figures(snapshot):
        yield f"{each.label}: {format_value(each.unit, each.value)} ({each.detail})"
    fates = Counter([op.fate for op in snapshot.ops])
    if changes := [f"{fates[fate]:,} {text}" for fate, text in _FATES.items() if fate in fates]:
        yield f"Ops that the runtime changed: {', '.join(changes)}"
    if roles := Counter(map(role_of, snapshot.variables)):
        yield "Variables: " + ", ".join(f"{n:,} {role}" for role, n in roles.most_common())


def _transfers(snapshot: Snapshot, count: int) -> str:
    routes = Counter((each.source, each.destination) for each in snapshot.transfers)
    rows = [
        [*(short_device(end) if end else UNKNOWN for end in route), f"{tensors:,}"]
        for route, tensors in routes.most_common(count)
    ]
    part = f" ({count} of {len(routes):,})" * (len(routes) > count)
    return table([f"Copied from{part}", "To", "Tensors"], rows, text_columns=2) if rows else ""
