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
    label_of,
    layer_rows,
    with_remainder,
)
from tb_opgraph.tables.listed_measures import role_of
from tb_opgraph.tables.measures import applicable, headings, records
from tb_opgraph.tables.op_filter import is_inside
from tb_opgraph.tables.op_index import op_index
from tb_opgraph.tables.op_measures import op_links, op_rows
from tb_opgraph.tables.search import Search

Entry = TypeVar("Entry")
MAX_LISTED = 100
_LOG_THE_MODEL = (
    "tb_opgraph.record and tb_opgraph.Callback log them for a Keras model or a PyTorch module."
)


def layer_table(snapshot: Snapshot, search: Search, keys: Sequence[str] = ()) -> object:
    """A search leaves the layers that hold a match; their figures stay those of all their ops."""
    rows, found = layer_rows(snapshot), search.ops(snapshot)
    if found is not None:
        own = {op.layer or "" for op in found}
        around = {"", *(outer for name in own for outer in enclosing_layers(name))}
        rows = rows.only(lambda group: group.name in (own if group.is_own else around))
    chosen = [key for key in keys or FIRST_LAYER_COLUMNS if key in LAYER_MEASURES]
    measures, shown = with_remainder(snapshot, chosen)
    whole, *layers = (
        {
            "name": group.name,
            "label": label_of(snapshot, group),
            "parent": group.parent,
            "is_own": group.is_own,
            "cost": breakdown(group.phases),
            "blurred": group.is_blurred,
            "values": values,
        }
        for group, values in zip(
            rows.groups, records(measures, rows, ["name", *shown]), strict=True
        )
    )
    return {
        "columns": headings(applicable(LAYER_MEASURES, snapshot)),
        "keys": chosen,
        "shown": headings({key: measures[key] for key in shown}),
        "lacking": _lacking(snapshot, keys) or _why_no_layers(snapshot),
        "model_summary": MODEL_SUMMARY_COLUMNS,
        "whole": whole,
        "layers": layers,
    }


def _why_no_layers(snapshot: Snapshot) -> object:
    """The findings that say so, where most of the time is in no layer."""
    root = layers_of(snapshot)[""]
    if root.children and 2 * (root.own.self_us or 0) <= (root.total.self_us or 0):
        return None
    codes = {each.code: each for each in snapshot.findings}
    found = next(
        filter(None, map(codes.get, ("compiled_region", "no_module_spans", "no_layers"))), None
    )
    return found and {"message": found.message, "fix": found.fix}


def _lacking(snapshot: Snapshot, keys: Sequence[str]) -> object:
    """Why columns of the model summary that the user asked for are empty, and how to fill them."""
    rows = layer_rows(snapshot)
    # Only the layers of a subclassed model have an attribute.
    asked = [key for key in keys if key in MODEL_SUMMARY_COLUMNS[1:] and key != "attribute"]
    empty = [key for key in asked if set(LAYER_MEASURES[key].values(rows)) <= {None}]
    if not empty:
        return None
    fix = _LOG_THE_MODEL
    if snapshot.layer_notes:
        why, fix = "The capture saw the model, but not these figures", ""
    elif snapshot.keras_layers:
        why = "Keras logged only the names and classes of the layers"
    elif any(op.origin == "graph" for op in snapshot.ops):
        why = "This log holds the graph's ops, but no Keras model or PyTorch module"
    else:
        why = "This log holds only a profile, which does not describe the model"
    labels = ", ".join(LAYER_MEASURES[key].label for key in empty)
    return {"message": f"{why}. These columns are empty and left out: {labels}.", "fix": fix}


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
        "variables": [
            {"name": v.name, "op": v.op, "shape": v.shape, "status": v.status, "role": role_of(v)}
            for v in variables[:MAX_LISTED]
        ],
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
