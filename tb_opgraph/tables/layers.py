"""The Layers view: the tree, and one layer's forward ops beside their backward ops."""

import heapq
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, TypeVar

from tb_opgraph.model.errors import NotFoundError
from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.tables.breakdown import breakdown, breakdowns_by, self_us
from tb_opgraph.tables.derived import layers_of, per_snapshot
from tb_opgraph.tables.fusions import blurred_layers
from tb_opgraph.tables.op_filter import is_inside
from tb_opgraph.tables.op_index import op_index
from tb_opgraph.tables.op_measures import op_links
from tb_opgraph.tables.search import Search

Entry = TypeVar("Entry")
MAX_LISTED = 100


def layer_table(snapshot: Snapshot, search: Search) -> object:
    """A search leaves the layers that hold a match; their figures stay those of all their ops."""
    rows = _layer_rows(snapshot)
    found = search.ops(snapshot)
    kept = rows.keys() if found is None else _with_enclosing({op.layer for op in found})
    show_loose = found is None or any(not op.layer for op in found)
    return {
        "whole": rows[""],
        "layers": [row for name, row in rows.items() if name and name in kept],
        "loose": _loose_row(snapshot) if show_loose else None,
    }


def layer_contents(snapshot: Snapshot, name: str) -> object:
    if name not in _layer_rows(snapshot):
        raise NotFoundError(f"This snapshot has no layer {name!r}.")
    is_in = op_index(snapshot).categories("layer").where(lambda each: is_inside(each, name))
    inside = list(compress(snapshot.ops, is_in))
    pairs, unpaired = _pair_up(inside)
    pairs = _costliest(pairs, lambda pair: sum(map(self_us, pair)))
    listed = _costliest([op for op in unpaired if not op.is_plumbing], self_us)
    variables = [each for each in snapshot.variables if is_inside(each.layer, name)]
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


@per_snapshot
def _layer_rows(snapshot: Snapshot) -> dict[str, dict[str, Any]]:
    tree = layers_of(snapshot)
    blurred = blurred_layers(snapshot)
    parents = {child.name: name for name, layer in tree.items() for child in layer.children}
    return {
        name: {
            "name": name,
            "parent": parents.get(name, ""),
            "cost": breakdown(layer.phases),
            "blurred": name in blurred,
            "parameters": layer.parameters,
            "flops": None if layer.total.flops is None else float(layer.total.flops),
        }
        for name, layer in tree.items()
    }


@per_snapshot
def _loose_row(snapshot: Snapshot) -> object:
    """Of the ops without a layer, if there are any."""
    ops = [op for op in snapshot.ops if not op.layer]
    if not ops:
        return None
    flops = layers_of(snapshot)[""].own.flops
    return {
        "name": "",
        "parent": "",
        "cost": breakdowns_by(ops, lambda _: None)[None],
        "blurred": False,
        "parameters": None,
        "flops": None if flops is None else float(flops),
    }


def _with_enclosing(names: set[str | None]) -> set[str]:
    return {outer for name in names for outer in enclosing_layers(name)}


def _pair_up(ops: Sequence[Op]) -> tuple[list[list[Op]], list[Op]]:
    """Each forward op followed by its backward ops, without plumbing; and the other ops."""
    pairs = {op.name: [op] for op in ops if op.phase == "forward"}
    unpaired = []
    for op in ops:
        if op.phase == "forward":
            continue
        if op.forward_op not in pairs:
            unpaired.append(op)
        elif not op.is_plumbing:
            pairs[op.forward_op].append(op)
    return [pair for pair in pairs.values() if len(pair) > 1 or not pair[0].is_plumbing], unpaired


def _costliest(entries: list[Entry], cost: Callable[[Entry], float]) -> list[Entry]:
    """At most MAX_LISTED of them, in the order in which they came."""
    places = heapq.nlargest(MAX_LISTED, range(len(entries)), key=lambda at: cost(entries[at]))
    return [entries[place] for place in sorted(places)]
