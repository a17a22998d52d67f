"""What a report says of one snapshot."""

import heapq
from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from tb_opgraph.analysis.some_steps import after_warm_up
from tb_opgraph.drawing.choice import has_graph
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.report.document import document
from tb_opgraph.report.graph import graph_card
from tb_opgraph.report.html_tables import Column, columns_of, html_table
from tb_opgraph.report.markup import Html, card, findings, fix_blocks, sentences, tag
from tb_opgraph.tables import digest
from tb_opgraph.tables.batch_fit import FIT_MEASURES, batches_that_fit, fit_caveat
from tb_opgraph.tables.derived import layers_of
from tb_opgraph.tables.formats import format_value
from tb_opgraph.tables.key_figures import KeyFigure, key_figures
from tb_opgraph.tables.layer_measures import (
    FIRST_LAYER_COLUMNS,
    LAYER_MEASURES,
    Group,
    cost_of,
    label_of,
    layer_rows,
    with_remainder,
)
from tb_opgraph.tables.memory import MEMORY_MEASURES, PEAK_COLUMNS, memory_headline, memory_notes
from tb_opgraph.tables.ranks import is_one_of_several
from tb_opgraph.tables.speed import speed_of
from tb_opgraph.tables.totals import wall_time

MAX_OPS = 50
MAX_LAYERS = 2000
MAX_RANKS = 1024


def snapshot_report(snapshot: Snapshot, title: str = "") -> bytes:
    snapshot = after_warm_up(snapshot)
    wholes = _card("Phases", digest.phases(snapshot)), _card("Devices", digest.devices(snapshot))
    types = "Costliest op types" if snapshot.steps else "Commonest op types"
    ranked = _costliest_layers(snapshot), _card(types, digest.op_types(snapshot))
    more = ["fused_with", "calls", "flop_rate", *["device"] * (len(snapshot.devices) > 1)]
    sections = [
        _verdict(snapshot),
        tag("div", *_tiles(snapshot), css="figures"),
        _findings(snapshot),
        _card("Ranks", digest.ranks(snapshot, MAX_RANKS), "the latest first"),
        _card("Collectives", digest.collectives(snapshot), "per step and rank"),
        _op_time(snapshot),
        tag("div", *wholes, css="card-row"),
        tag("div", *ranked, css="card-row"),
        _layers(snapshot),
        _card("Costliest ops", digest.ops(snapshot, MAX_OPS, more)),
        _card("Costliest kernels", digest.kernels(snapshot)),
        _memory(snapshot),
        _batch_that_fits(snapshot),
        graph_card("Graph", snapshot),
    ]
    return document(title or _title(snapshot), _facts(snapshot), sections)


def snapshot_in_notebook(snapshot: Snapshot) -> str:
    snapshot = after_warm_up(snapshot)
    heading = tag("p", tag("strong", _title(snapshot)), f" {_facts(snapshot)}")
    figures = [f"{each.label}: {_value(each)} ({each.detail})" for each in key_figures(snapshot)]
    tables = (
        tag("ul", *(tag("li", text) for text in figures)),
        _card("Ranks", digest.ranks(snapshot), "the latest first"),
        _card("Phases", digest.phases(snapshot)),
        _costliest_layers(snapshot),
        _card("Costliest ops", digest.ops(snapshot)),
    )
    return tag("div", heading, _verdict(snapshot), *tables, _findings(snapshot))


def _title(snapshot: Snapshot) -> str:
    return "Snapshot" if snapshot.run == "." else snapshot.run


def _facts(snapshot: Snapshot) -> str:
    times = "times are per step" if snapshot.steps else "no profile was logged, so no times"
    facts = [snapshot.label, f"rank {snapshot.rank} alone" * is_one_of_several(snapshot), times]
    return " \N{MIDDLE DOT} ".join(filter(None, facts))


def _value(figure: KeyFigure) -> str:
    return format_value(figure.unit, figure.value)


def _tiles(snapshot: Snapshot) -> Iterator[Html]:
    for each in key_figures(snapshot):
        label, detail = tag("span", each.label, css="muted"), tag("small", each.detail, css="muted")
        value = tag("strong", _value(each))
        yield tag("div", label, value, detail, css="card figure", title=each.help)


def _verdict(snapshot: Snapshot) -> Html | None:
    if (speed := speed_of(snapshot)) is None:
        return None
    bar, legend = [], []
    for part in speed.parts:
        colour = f"background:var(--part-{part.part})"
        figures = f"{format_value('time', part.us)} ({format_value('share', part.share)})"
        bar.append(tag("span", style=f"flex:{part.share:.4f};{colour}", title=part.label))
        mark = tag("span", css="part-mark", style=colour)
        legend.append(tag("span", mark, f"{part.label} {figures} ", title=part.help))
    headline = tag("p", speed.verdict, css="headline")
    parts = tag("div", *bar, css="parts"), tag("p", *legend, css="legend")
    fixes = (replace(cause, message=speed.detail(cause)) for cause in speed.causes)
    remarks = sentences(speed.remarks, "muted")
    return card("Verdict", headline, *parts, *remarks, *findings(fixes))


def _findings(snapshot: Snapshot) -> Html | None:
    speed = speed_of(snapshot)
    others = [each for each in snapshot.findings if not speed or each not in speed.causes]
    return card("Findings", *findings(sorted(others, key=lambda each: each.severity != "warning")))


def _op_time(snapshot: Snapshot) -> Html | None:
    """The verdict speaks of wall-clock time, and the tables of op time."""
    op_us, wall = layers_of(snapshot)[""].total.mean_us, wall_time(snapshot)
    if op_us is None:
        return None
    text = (
        "The tables below show op time: how long each op ran, added up over all threads and "
        f"devices. Their shares are of its total, {format_value('time', op_us)} per step."
    )
    if wall is not None:
        text += (
            f" A profiled step took {format_value('time', wall.mean_us)} of wall-clock time. "
            "Ops that run at the same time make op time longer than that, and time in which no op "
            "runs, as in Python or while waiting, makes it shorter."
        )
    return card("Op time and wall-clock time", tag("p", text))


def _card(title: str, table: digest.Digest, note: str = "") -> Html | None:
    return card(
        title, html_table(columns_of(table)), note=", ".join(filter(None, [table.part, note]))
    )


def _costliest_layers(snapshot: Snapshot) -> Html | None:
    title, table = "Largest layers", digest.layers(snapshot)
    if snapshot.steps:
        # The times leave no room for them in half a page.
        values = {key: column for key, column in table.values.items() if key != "parameters"}
        title, table = "Costliest layers", replace(table, values=values)
    return _card(title, table, "excluding sublayers")


def _layers(snapshot: Snapshot) -> Html | None:
    rows = layer_rows(snapshot)
    if not any(group.name for group in rows.groups):
        return None
    # A layer is as large as any inside it and comes before them, so the tree stays whole.
    kept = heapq.nlargest(MAX_LAYERS, rows.groups, key=cost_of)
    if has_graph(snapshot):
        # Only a graph gives the order of the model.
        ids = set(map(id, kept))
        kept = [group for group in rows.groups if id(group) in ids]
    tree = list(_as_tree(kept))
    # These would dwarf the layers inside them, which are what the bars are there to compare.
    holders = {row for row, (above, below) in enumerate(pairwise(tree)) if above[1] < below[1]}
    names = [
        tag(
            "span", label_of(snapshot, group), title=group.name, style=f"margin-left:{16 * depth}px"
        )
        for group, depth in tree
    ]
    name = LAYER_MEASURES["name"]
    in_order = replace(rows, groups=[group for group, _ in tree])
    measures, keys = with_remainder(snapshot, FIRST_LAYER_COLUMNS[1:])
    figures = digest.of(measures, in_order, keys, len(rows.groups))
    table = html_table([Column(name.label, name.help, False, names), *columns_of(figures, holders)])
    return card("Layers", table, note=figures.part)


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


def _memory(snapshot: Snapshot) -> Html | None:
    if not (devices := snapshot.memory):
        fix = snapshot.memory_advice.log
        return card("Memory", tag("p", "The log does not say."), *fix_blocks(fix))
    return card(
        "Memory",
        tag("p", memory_headline(snapshot, devices[0]), css="strong"),
        html_table(columns_of(digest.of(MEMORY_MEASURES, devices, PEAK_COLUMNS))),
        *sentences(memory_notes(devices[0]), "muted"),
    )


def _batch_that_fits(snapshot: Snapshot) -> Html | None:
    if not snapshot.memory:
        return None
    fullest, title = snapshot.memory[0], "The batch that fits"
    if not (fits := batches_that_fit(fullest)):
        return card(title, tag("p", "The log does not say which tensors grow with the batch."))
    table = html_table(columns_of(digest.of(FIT_MEASURES, fits, FIT_MEASURES)))
    note = f"this step's batch is {fullest.batch:,}" if fullest.batch else ""
    return card(title, table, tag("p", fit_caveat(fullest), css="muted"), note=note)
