"""`tb-opgraph summary`."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from tb_opgraph.model.device_names import short_device
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.step_parts import STEP_PARTS
from tb_opgraph.model.wording import counted, rough_time, safe
from tb_opgraph.tables import digest
from tb_opgraph.tables.derived import layers_of
from tb_opgraph.tables.formats import format_value
from tb_opgraph.tables.speed import Speed, parts_of, speed_of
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
_FATES = {"ran_as": "ran as another type", "optimized_away": "optimized away"}


def summary_text(snapshot: Snapshot) -> str:
    speed = speed_of(snapshot)
    parts = [
        *(_diagnosis(snapshot, speed) if speed else ()),
        "\n".join(_heading(snapshot, speed)),
        digest_table(digest.phases(snapshot)),
        digest_table(digest.layers(snapshot)),
        digest_table(digest.ops(snapshot)),
        memory_text(snapshot),
        digest_table(digest.devices(snapshot)),
        _transfers(snapshot),
        digest_table(digest.ranks(snapshot)),
        digest_table(digest.collectives(snapshot)),
        findings_text(each for each in snapshot.findings if not speed or each not in speed.causes),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _diagnosis(snapshot: Snapshot, speed: Speed) -> Iterator[str]:
    yield safe(speed.verdict)
    rows, bar, reached = [], "", 0.0
    width = min(_BAR_WIDTH, (terminal_width() or 80) - len("[]"))
    for part in parts_of(snapshot):
        reached += part.share
        bar += _MARKS[part.part] * (round(reached * width) - len(bar))
        figures = format_value("time", part.us), format_value("share", part.share)
        rows.append([f"{_MARKS[part.part]} {part.label}", *figures])
    if rows:
        yield f"[{bar}]\n" + table(["Part of the step", "Per step", "Share"], rows)
    yield "\n".join(map(safe, speed.remarks))
    for number, cause in enumerate(speed.causes, 1):
        saving = f"{number}. Saves about {rough_time(cause.saves_us or 0)}"
        fix = textwrap.indent(safe(cause.fix, keep="\n"), "   ")
        yield f"{saving} [{safe(cause.code)}]. {safe(speed.detail(cause))}".rstrip() + f"\n{fix}"


def _heading(snapshot: Snapshot, speed: Speed | None) -> Iterator[str]:
    yield safe(snapshot.label if snapshot.run == "." else f"Run {snapshot.run}: {snapshot.label}")
    yield f"{counted(len(snapshot.ops), 'op')}, {counted(snapshot.profiled_steps, 'profiled step')}"
    if snapshot.step_us:
        yield f"Step time: {format_value('time', snapshot.step_us)}"
    if speed and speed.examples_per_second and snapshot.examples_per_step:
        rate = f"{speed.examples_per_second:,.0f} a second"
        yield f"Examples: {snapshot.examples_per_step:,.6g} a step, {rate}"
    if (op_us := layers_of(snapshot)[""].total.mean_us) is not None:
        yield f"Op time of a step, summed over threads: {format_value('time', op_us)} (mean)"
    if snapshot.joined_share is not None:
        yield f"Joined to the graph: {snapshot.joined_share:.1%} of the op time"
    if fates := Counter(filter(None, map(attrgetter("fate"), snapshot.ops))):
        counts = (f"{count:,} {_FATES.get(fate, fate)}" for fate, count in fates.most_common())
        yield f"At run time: {', '.join(counts)}"
    if statuses := Counter(variable.status for variable in snapshot.variables):
        yield "Variables: " + ", ".join(f"{n:,} {status}" for status, n in statuses.most_common())


def _transfers(snapshot: Snapshot) -> str:
    routes = Counter((each.source, each.destination) for each in snapshot.transfers)
    rows = [
        [*(short_device(end) if end else UNKNOWN for end in route), f"{count:,}"]
        for route, count in routes.items()
    ]
    return table(["From", "To", "Transfers"], rows, text_columns=2) if rows else ""
