"""The model's graph, packed for the report's script: see frontend/src/report/index.tsx."""

import base64
import gzip
from collections import deque
from typing import Any

from tb_opgraph.drawing.build import Hierarchy, first_scope, hierarchy_of
from tb_opgraph.drawing.groups import describe_groups
from tb_opgraph.export.encoding import to_json
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.report.markup import Html, card, tag

# About 1 MB once packed. The deepest groups of a larger model do not open.
MAX_BOXES = 20_000


def graph_card(title: str, snapshot: Snapshot, changes: object = None) -> Html | None:
    hierarchy = hierarchy_of(snapshot, first_scope(snapshot), False)
    if not hierarchy.root.children:
        return None
    first = describe_groups(snapshot, hierarchy, None)
    is_open = {group["id"] for group in first["groups"]}
    ids = [each for each in _shallowest_groups(hierarchy) if each not in is_open]
    others = describe_groups(snapshot, hierarchy, ids)["groups"]
    is_cut = _close_the_rest([*first["groups"], *others])
    stored = to_json({"first": first, "others": others, "changes": changes})
    packed = base64.b64encode(gzip.compress(stored, 6, mtime=0)).decode()
    waiting = tag("p", "The graph is drawn where scripts may run.", css="graph-message muted")
    notes = [
        "the forward pass" if hierarchy.scope == "forward" else "the whole step",
        "no edges, as no graph was logged" * (first["source"] == "profile"),
        "without its deepest groups" * is_cut,
    ]
    holder = tag("div", waiting, data_graph=packed, data_label=title)
    return card(title, holder, note="; ".join(filter(None, notes)))


def _shallowest_groups(hierarchy: Hierarchy) -> list[str]:
    ids, room, waiting = [], MAX_BOXES, deque([hierarchy.root])
    while waiting and (room := room - len(waiting[0].children)) >= 0:
        group = waiting.popleft()
        ids.append(group.id)
        waiting.extend(box for box in group.children if box.children)
    return ids


def _close_the_rest(groups: list[dict[str, Any]]) -> bool:
    """Whether a box has lost a group that it opens."""
    held, is_cut = {group["id"] for group in groups}, False
    for box in (box for group in groups for box in group["boxes"]):
        is_cut = is_cut or not held.issuperset(box["opens"])
        box["opens"] = [each for each in box["opens"] if each in held]
    return is_cut
