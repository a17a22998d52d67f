"""What a report says of one snapshot."""

import heapq
from collections.abc import Iterator
from dataclasses import replace

from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.wording import counted
from tb_opgraph.report.document import document
from tb_opgraph.report.graph import graph_card
from tb_opgraph.report.html_tables import Column, columns_of, html_table
from tb_opgraph.report.markup import Html, card, findings, sentences, tag
from tb_opgraph.tables import listed_measures as listed
from tb_opgraph.tables.breakdown import self_us
from tb_opgraph.tables.formats import format_value
from tb_opgraph.tables.layer_measures import (
    FIRST_LAYER_COLUMNS,
    LAYER_MEASURES,
    Group,
    layer_rows,
    phase_rows,
    rows_by,
)
from tb_opgraph.tables.memory import MEMORY_MEASURES, memory_headline, memory_notes
from tb_opgraph.tables.op_measures import OP_MEASURES, op_rows
from tb_opgraph.tables.speed import parts_of, speed_of

TOP = 10
MAX_OPS = 50
MAX_LAYERS = 2000
_OP_KEYS = ("name", "type", "fused_with", "phase", "self", "share", "calls", "flop_rate")
_GROUP_KEYS = ("name", "time", "share", "ops")


def snapshot_report(snapshot: Snapshot) -> bytes:
    ranked = _costliest_layers(snapshot), _op_types(snapshot)
    sections = [
        _verdict(snapshot),
        _findings(snapshot),
        tag("div", _phases(snapshot), _devices(snapshot), css="card-row"),
        tag("div", *ranked, css="card-row"),
        _layers(snapshot),
        _costliest_ops(snapshot, MAX_OPS),
        _memory(snapshot),
        graph_card("Graph", snapshot),
    ]
    return document(_title(snapshot), _facts(snapshot), sections)


def snapshot_in_notebook(snapshot: Snapshot) -> str:
    heading = tag("p", tag("strong", _title(snapshot)), f" {_facts(snapshot)}")
    tables = _phases(snapshot), _costliest_layers(snapshot), _costliest_ops(snapshot, TOP)
    return tag("div", heading, _verdict(snapshot), *tables, _findings(snapshot))


def _title(snapshot: Snapshot) -> str:
    return snapshot.name if snapshot.run == "." else f"{snapshot.run}: {snapshot.name}"


def _facts(snapshot: Snapshot) -> str:
    speed, facts = speed_of(snapshot), [counted(len(snapshot.ops), "op")]
    if snapshot.filtered:
        facts[0] += " that a filter left"
    if snapshot.examples_per_step and speed and speed.examples_per_second:
        rate = f"{speed.examples_per_second:,.0f} a second"
        facts.append(f"{snapshot.examples_per_step:,.6g} examples a step, {rate}")
    if snapshot.steps:
        facts.append(f"times are per step, of {counted(snapshot.profiled_steps, 'profiled step')}")
    else:
        facts.append("no profile was logged, so there are no times")
    return " \N{MIDDLE DOT} ".join(facts)


def _verdict(snapshot: Snapshot) -> Html | None:
    if (speed := speed_of(snapshot)) is None:
        return None
    bar, legend = [], []
    for part in parts_of(snapshot):
        colour = f"background:var(--part-{part.part})"
        figures = f"{format_value('time', part.us)} ({format_value('share', part.share)})"
        bar.append(tag("span", style=f"flex:{part.share:.4f};{colour}", title=part.label))
        mark = tag("span", css="part-mark", style=colour)
        legend.append(tag("span", mark, f"{part.label} {figures} ", title=part.help))
    headline = tag("p", speed.verdict, css="headline")
    parts = tag("div", *bar, css="parts"), tag("p", *legend, css="legend")
    remarks = sentences(speed.remarks, "muted")
    return card("Verdict", headline, *parts, *remarks, *findings(speed.causes))


def _findings(snapshot: Snapshot) -> Html | None:
    speed = speed_of(snapshot)
    others = [each for each in snapshot.findings if not speed or each not in speed.causes]
    return card("Findings", *findings(sorted(others, key=lambda each: each.severity != "warning")))


def _phases(snapshot: Snapshot) -> Html | None:
    keys = (*_GROUP_KEYS, "spread", "flops")
    return card("Phases", html_table(columns_of(listed.PHASE_MEASURES, phase_rows(snapshot), keys)))


def _devices(snapshot: Snapshot) -> Html | None:
    rows = rows_by(snapshot, lambda op: op.device).only(lambda group: group.name)
    columns = columns_of(listed.DEVICE_MEASURES, rows, (*_GROUP_KEYS, "busy"))
    return card("Devices", html_table(columns))


def _op_types(snapshot: Snapshot) -> Html | None:
    rows = rows_by(snapshot, lambda op: op.type)
    columns = columns_of(listed.TYPE_MEASURES, replace(rows, groups=rows.groups[:TOP]), _GROUP_KEYS)
    title = "Costliest op types" if snapshot.steps else "Commonest op types"
    return card(title, html_table(columns), note=_part(TOP, len(rows.groups)))


def _costliest_layers(snapshot: Snapshot) -> Html | None:
    rows = rows_by(snapshot, lambda op: op.layer).only(lambda group: group.name)
    keys = ("name", "forward", "backward", "time", "share") if snapshot.steps else _GROUP_KEYS
    columns = columns_of(LAYER_MEASURES, replace(rows, groups=rows.groups[:TOP]), keys)
    title = "Costliest layers" if snapshot.steps else "Largest layers"
    return card(title, html_table(columns), note="without the layers inside")


def _layers(snapshot: Snapshot) -> Html | None:
    rows = layer_rows(snapshot)
    if not any(group.name for group in rows.groups):
        return None
    # A layer is as large as any inside it and comes before them, so the tree stays whole.
    kept = heapq.nlargest(MAX_LAYERS, rows.groups, key=_size)
    ids = set(map(id, kept))
    tree = list(_as_tree([group for group in rows.groups if id(group) in ids]))
    names = [
        tag("span", _label(group), title=group.name, style=f"margin-left:{16 * depth}px")
        for group, depth in tree
    ]
    name = LAYER_MEASURES["name"]
    in_order = replace(rows, groups=[group for group, _ in tree])
    figures = columns_of(LAYER_MEASURES, in_order, FIRST_LAYER_COLUMNS[1:])
    table = html_table([Column(name.label, name.help, False, names), *figures])
    return card("Layers", table, note=_part(len(tree), len(rows.groups)))


def _size(group: Group) -> tuple[float, int]:
    return group.total.self_us or 0, group.total.op_count


def _as_tree(groups: list[Group]) -> Iterator[tuple[Group, int]]:
    """Each with its depth. A layer's own ops follow the layers inside it."""
    whole, *others = groups
    inside: dict[str, list[Group]] = {}
    for group in sorted(others, key=lambda group: group.is_own):
        inside.setdefault(group.parent, []).append(group)
    waiting = [(whole, 0)]
    while waiting:
        group, depth = waiting.pop()
        yield group, depth
        if not group.is_own:
            waiting += [(inner, depth + 1) for inner in reversed(inside.get(group.name, []))]


def _label(group: Group) -> str:
    if group.is_own:
        return "(own ops)" if group.name else "(no layer)"
    return group.name.rpartition("/")[2] or "Whole step"


def _costliest_ops(snapshot: Snapshot, count: int) -> Html | None:
    timed = [op for op in snapshot.ops if op.timing is not None]
    rows = op_rows(snapshot).only(heapq.nlargest(count, timed, key=self_us))
    keys = (*_OP_KEYS, "device") if len(snapshot.devices) > 1 else _OP_KEYS
    table = html_table(columns_of(OP_MEASURES, rows, keys))
    return card("Costliest ops", table, note=_part(count, len(timed)))


def _memory(snapshot: Snapshot) -> Html | None:
    if not (devices := snapshot.memory):
        return card("Memory", tag("p", "The log does not say.", css="muted"))
    return card(
        "Memory",
        tag("p", memory_headline(devices[0]), css="strong"),
        html_table(columns_of(MEMORY_MEASURES, devices)),
        *sentences(memory_notes(devices[0]), "muted"),
    )


def _part(shown: int, count: int) -> str:
    return f"{shown:,} of {count:,}" if count > shown else ""
