"""`tb-opgraph summary`."""

import heapq
import statistics
import textwrap
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from tb_opgraph.model.device_names import short_device
from tb_opgraph.model.phase import PHASES, Phase
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.step_parts import STEP_PARTS
from tb_opgraph.model.wording import counted, rough_time
from tb_opgraph.tables.derived import layers_of
from tb_opgraph.tables.speed import Speed, parts_of, speed_of
from tb_opgraph.tables.totals import Layer, Total, step_statistics, total_of
from tb_opgraph.terminal.memory import memory_text
from tb_opgraph.terminal.text import UNKNOWN, duration, findings_text, safe, share, table

_TOP = 10
_BAR_WIDTH = 60
_MARKS = dict(zip(STEP_PARTS, "#=>.~-*", strict=True))
_LAYER_PHASES: tuple[Phase, ...] = ("forward", "backward", "optimizer")
_FATES = {"ran_as": "ran as another type", "optimized_away": "optimized away"}


def summary_text(snapshot: Snapshot) -> str:
    layers = layers_of(snapshot)
    phases, whole = layers[""].phases, layers[""].total
    speed = speed_of(snapshot)
    parts = [
        *(_diagnosis(snapshot, speed) if speed else ()),
        "\n".join(_heading(snapshot, whole, speed)),
        _phases(phases, whole),
        _layers(layers),
        _costliest_ops(snapshot, whole),
        memory_text(snapshot),
        _devices(snapshot),
        _transfers(snapshot),
        findings_text(each for each in snapshot.findings if not speed or each not in speed.causes),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _diagnosis(snapshot: Snapshot, speed: Speed) -> Iterator[str]:
    yield safe(speed.verdict)
    rows, bar, reached = [], "", 0.0
    for part in parts_of(snapshot):
        reached += part.share
        bar += _MARKS[part.part] * (round(reached * _BAR_WIDTH) - len(bar))
        rows.append([f"{_MARKS[part.part]} {part.label}", duration(part.us), share(part.share, 1)])
    yield f"[{bar}]\n" + table(["Part of the step", "Per step", "Share"], rows)
    yield "\n".join(map(safe, speed.remarks))
    for number, cause in enumerate(speed.causes, 1):
        saving = f"{number}. Saves about {rough_time(cause.saves_us or 0)}"
        fix = textwrap.indent(safe(cause.fix, keep_lines=True), "   ")
        yield f"{saving} [{safe(cause.code)}]. {safe(speed.detail(cause))}".rstrip() + f"\n{fix}"


def _heading(snapshot: Snapshot, whole: Total, speed: Speed | None) -> Iterator[str]:
    yield f"Run {safe(snapshot.run)}, snapshot {safe(snapshot.name)}"
    yield f"{counted(len(snapshot.ops), 'op')}, {counted(snapshot.profiled_steps, 'profiled step')}"
    if walls := [step.wall_us for step in snapshot.steps if step.wall_us is not None]:
        yield f"Wall time of a step: {duration(statistics.fmean(walls))} (mean)"
    if speed and speed.examples_per_second and snapshot.examples_per_step:
        rate = f"{speed.examples_per_second:,.0f} a second"
        yield f"Examples: {snapshot.examples_per_step:,.6g} a step, {rate}"
    if whole.mean_us is not None:
        yield f"Op time of a step, summed over threads: {duration(whole.mean_us)} (mean)"
    if snapshot.joined_share is not None:
        yield f"Joined to the graph: {snapshot.joined_share:.1%} of the op time"
    if fates := Counter(filter(None, map(attrgetter("fate"), snapshot.ops))):
        counts = (f"{count:,} {_FATES.get(fate, fate)}" for fate, count in fates.most_common())
        yield f"At run time: {', '.join(counts)}"
    if statuses := Counter(variable.status for variable in snapshot.variables):
        yield "Variables: " + ", ".join(f"{n:,} {status}" for status, n in statuses.most_common())


def _phases(phases: dict[Phase, Total], whole: Total) -> str:
    rows = []
    for phase in filter(phases.__contains__, PHASES):
        total = phases[phase]
        spread = (
            None if total.step_self_us is None else step_statistics(total.step_self_us).stdev_us
        )
        times = duration(total.mean_us), duration(spread), share(total.mean_us, whole.mean_us)
        rows.append([phase, f"{total.op_count:,}", *times])
    return table(["Phase", "Ops", "Per step", "Spread", "Share"], rows) if rows else ""


def _layers(tree: dict[str, Layer]) -> str:
    """Ranked by their own ops, or else the model itself would always come first."""
    layers = [layer for layer in tree.values() if layer.name and layer.own.op_count]
    top = heapq.nlargest(_TOP, layers, key=lambda each: each.own.self_us or 0)
    rows = [
        [
            layer.name,
            f"{layer.total.op_count:,}",
            *(duration(layer.phases.get(phase, Total()).mean_us) for phase in _LAYER_PHASES),
            UNKNOWN if layer.parameters is None else f"{layer.parameters:,}",
        ]
        for layer in top
    ]
    title = f"Layer ({len(top)} of {len(layers):,})"
    return (
        table([title, "Ops", "Forward", "Backward", "Optimizer", "Parameters"], rows)
        if rows
        else ""
    )


def _costliest_ops(snapshot: Snapshot, whole: Total) -> str:
    timed = [op for op in snapshot.ops if op.timing]
    rows = []
    for op in heapq.nlargest(_TOP, timed, key=attrgetter("timing.self_us")):
        mean = total_of([op]).mean_us
        times = duration(mean), share(mean, whole.mean_us)
        rows.append([op.name, op.ran_as or op.type or UNKNOWN, op.phase, *times])
    header = [f"Op ({len(rows)} of {len(timed):,} timed)", "Ran as", "Phase", "Per step", "Share"]
    return table(header, rows, text_columns=3) if rows else ""


def _devices(snapshot: Snapshot) -> str:
    rows = []
    for device in snapshot.devices:
        ops = [op for op in snapshot.ops if op.device == device.name]
        times = [op.timing.self_us for op in ops if op.timing]
        op_time = sum(times) / snapshot.profiled_steps if times else None
        busy = statistics.fmean(device.step_busy_us) if device.step_busy_us else None
        rows.append([short_device(device.name), f"{len(ops):,}", duration(op_time), duration(busy)])
    return table(["Device", "Ops", "Op time per step", "Busy per step"], rows) if rows else ""


def _transfers(snapshot: Snapshot) -> str:
    routes = Counter((each.source, each.destination) for each in snapshot.transfers)
    rows = [
        [*(short_device(end) if end else UNKNOWN for end in route), f"{count:,}"]
        for route, count in routes.items()
    ]
    return table(["From", "To", "Transfers"], rows, text_columns=2) if rows else ""
