"""Which graph each profile belongs to: by op names first, and then by time."""

import calendar
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tb_opgraph.frameworks.tensorflow.signatures import TimingSignature, common, match, overlap
from tb_opgraph.logdir.items import Item

_FOLDER_TIME = re.compile(r"(\d{4})[_-](\d\d)[_-](\d\d)_(\d\d)[_-](\d\d)[_-](\d\d)")
_ZONE_STEP_S, _MAX_ZONE_S = 15 * 60, 14 * 3600
# Graphs that match almost equally are told apart by time.
_TIE = 0.98


@dataclass(frozen=True, slots=True)
class Timed:
    """A profile or one step's stats, as pairing sees it."""

    signature: TimingSignature
    wall_time: float | None


def graphs_for(timed: Timed, graphs: Sequence[Item]) -> list[Item]:
    """The best graph, then the other functions of its trace that ran in the same profile."""
    signatures = {item: item.graph for item in graphs if item.graph and not item.graph.trivial}
    layers = frozenset().union(*(signature.layers for signature in signatures.values()))
    scores = {
        item: match(signature, timed.signature, layers) for item, signature in signatures.items()
    }
    top = max(scores.values(), default=0.0)
    if not top:
        return []
    best = _closest(
        [item for item, score in scores.items() if score >= _TIE * top], timed.wall_time
    )
    others = [
        item
        for item, score in scores.items()
        if score
        and (item.path, item.span) == (best.path, best.span)
        and _adds_ops(item, best, timed)
    ]
    return [best, *others]


def _adds_ops(other: Item, best: Item, timed: Timed) -> bool:
    if other.graph is None or best.graph is None or other is best:
        return False
    ran = common(other.graph.names, timed.signature.names)
    return overlap(ran, best.graph.names) < 0.9 * len(ran)


def _closest(graphs: list[Item], wall_time: float | None) -> Item:
    """The last graph written before the profile; else the first one after it."""
    graphs = sorted(graphs, key=lambda item: (item.wall_time, item.kind == "function_graph"))
    # A trace can also hold the functions of earlier trainings, before its own.
    graphs = list({item.wall_time: item for item in graphs}.values())
    if wall_time is None:
        return graphs[-1]
    before = [item for item in graphs if item.wall_time <= wall_time]
    after = graphs[len(before) :]
    if not before or not after:
        return before[-1] if before else after[0]
    # Keras and trace_export write the graph once the profiled step is over.
    just_after = after[0].wall_time - wall_time < (wall_time - before[-1].wall_time) / 10
    return after[0] if just_after else before[-1]


def folder_times(names: Sequence[str], graph_times: Sequence[float]) -> dict[str, float]:
    """Profile folders are named in local time. Takes the zone that puts them nearest the graphs.

    Each time is the end of the second that the name gives.
    """
    local = {}
    for name in names:
        if (found := _FOLDER_TIME.match(name)) and 1 <= int(found[2]) <= 12 and int(found[1]):
            local[name] = calendar.timegm(tuple(map(int, found.groups())))
    if not local or not graph_times:
        return {}

    def distance(zone: int) -> float:
        return sum(
            min(abs(time + zone - graph) for graph in graph_times) for time in local.values()
        )

    zone = min(range(-_MAX_ZONE_S, _MAX_ZONE_S + 1, _ZONE_STEP_S), key=distance)
    return {name: time + zone + 1 for name, time in local.items()}
