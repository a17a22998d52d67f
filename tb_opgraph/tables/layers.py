"""The Layers view: the tree, and one layer's forward ops beside their backward ops."""

import heapq
from collections.abc import Callable, Sequence
from itertools import compress
from typing import TypeVar

from tb_opgraph.model.errors import NotFoundError
from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.tables.breakdown import breakdown, self_us
from tb_opgraph.tables.derived import layers_of
from tb_opgraph.tables.layer_measures import (
    FIRST_LAYER_COLUMNS,
    LAYER_MEASURES,
    MODEL_SUMMARY_COLUMNS,
    layer_rows,
)
from tb_opgraph.tables.measures import headings, records
from tb_opgraph.tables.op_filter import is_inside
from tb_opgraph.tables.op_index import op_index
from tb_opgraph.tables.op_measures import op_links, op_rows
from tb_opgraph.tables.search import Search

Entry = TypeVar("Entry")
MAX_LISTED = 100


def layer_table(snapshot: Snapshot, search: Search, keys: Sequence[str] = ()) -> object:
    """A search leaves the layers that hold a match; their figures stay those of all their ops."""
    rows, found = layer_rows(snapshot), search.ops(snapshot)
    if found is not None:
        own = {op.layer or "" for op in found}
        around = {"", *(outer for name in own for outer in enclosing_layers(name))}
        rows = rows.only(lambda group: group.name in (own if group.is_own else around))
    keys = [key for key in keys or FIRST_LAYER_COLUMNS if key in LAYER_MEASURES]
    whole, *layers = (
        {
            "name": group.name,
            "parent": group.parent,
            "is_own": group.is_own,
            "cost": breakdown(group.phases),
            "blurred": group.is_blurred,
            "values": values,
        }
        for group, values in zip(
            rows.groups, records(LAYER_MEASURES, rows, ["name", *keys]), strict=True
        )
    )
    return {
        "columns": headings(LAYER_MEASURES),
        "keys": keys,
        "model_summary": MODEL_SUMMARY_COLUMNS,
        "whole": whole,
        "layers": layers,
    }


def layer_contents(snapshot: Snapshot, name: str, only_own: bool = False) -> object:
    if name not in layers_of(snapshot):
        raise NotFoundError(f"This snapshot has no layer {name!r}.")

    def belongs(layer: str | None) -> bool:
        return (layer or "") == name if only_own else is_inside(layer, name)

    inside = list(compress(snapshot.ops, op_index(snapshot).categories("layer").where(belongs)))
    is_minor = op_rows(snapshot).is_minor
    pairs, unpaired = _pair_up(inside, is_minor)
    pairs = _costliest(pairs, lambda pair: sum(map(self_us, pair)))
    listed = _costliest([op for op in unpaired if not is_minor(op)], self_us)
    variables = [each for each in snapshot.variables if belongs(each.layer)]
    variables.sort(key=lambda each: ("no_gradient", "updated", "state").index(each.status))
    return {
        "name": name,
        "op_count": len(inside),
        "unlisted_count": len(inside) - sum(map(len, pairs)) - len(listed),
        "pairs": [
            {"forward": links[0], "backward": links[1:]}
            for links in (op_links(snapshot, pair) for pair in pairs)
        ],
        "unpaired": op_links(snapshot, sorted(listed, key=self_us, reverse=True)),
        "variables": variables[:MAX_LISTED],
        "variable_count": len(variables),
    }


def _pair_up(ops: Sequence[Op], is_minor: Callable[[Op], bool]) -> tuple[list[list[Op]], list[Op]]:
    """Each forward op followed by its backward ops, without plumbing; and the other ops."""
    pairs = {op.name: [op] for op in ops if op.phase == "forward"}
    unpaired = []
    for op in ops:
        if op.phase == "forward":
            continue
        if op.forward_op not in pairs:
            unpaired.append(op)
        elif not is_minor(op):
            pairs[op.forward_op].append(op)
    return [pair for pair in pairs.values() if len(pair) > 1 or not is_minor(pair[0])], unpaired


def _costliest(entries: list[Entry], cost: Callable[[Entry], float]) -> list[Entry]:
    """At most MAX_LISTED of them, in the order in which they came."""
    places = heapq.nlargest(MAX_LISTED, range(len(entries)), key=lambda at: cost(entries[at]))
    return [entries[place] for place in sorted(places)]
