"""The routes of the Graph view. The page asks for a group's content when it opens it."""

import msgspec

from tb_opgraph.drawing.box_memory import held_by_box
from tb_opgraph.drawing.box_times import critical_by_box
from tb_opgraph.drawing.build import SCOPE_PHASES, Hierarchy, Scope, first_scope, hierarchy_of
from tb_opgraph.drawing.groups import describe_groups
from tb_opgraph.drawing.lookups import locate_layer, locate_nearest, locate_op, search_boxes, trace
from tb_opgraph.export.dot_export import write_dot, write_dot_of_ops
from tb_opgraph.plugin.query import BadParameterError, Query


def graph(query: Query) -> object:
    ids = _ids(query, "open")
    return describe_groups(query.snapshot(), _hierarchy(query), ids)


def graph_locate(query: Query) -> object:
    """Of `op` or `layer`. It may be left from another snapshot, which is no error."""
    snapshot, scope, plumbing = query.whole_snapshot(), _scope(query), query.flag("plumbing")
    if query.flag("in_scope"):
        op = snapshot.ops_by_name.get(query.optional("op") or "")
        box = query.optional("box") or ""
        return locate_nearest(_hierarchy(query), plumbing, box, op, query.optional("layer"))
    if query.optional("op") is None:
        return locate_layer(snapshot, scope, plumbing, query.text("layer"))
    return locate_op(snapshot, scope, plumbing, snapshot.ops_by_name.get(query.text("op")))


def graph_search(query: Query) -> object:
    return search_boxes(query.whole_snapshot(), _hierarchy(query), query.search())


def graph_trace(query: Query) -> object:
    hierarchy = _hierarchy(query)
    if query.optional("op") is None:
        return trace(hierarchy.box_of_layer(query.text("layer")))
    op = query.whole_snapshot().ops_by_name.get(query.text("op"))
    return trace(hierarchy.box_of_op(op) if op else None)


def graph_memory(query: Query) -> object:
    return held_by_box(query.whole_snapshot(), _hierarchy(query))


def graph_critical(query: Query) -> object:
    return {"critical_us": critical_by_box(query.whole_snapshot(), _hierarchy(query))}


def graph_dot(query: Query) -> object:
    """With the groups that `open` lists as clusters or, without it, with every op."""
    ids, snapshot = _ids(query, "open"), query.whole_snapshot()
    if ids is None and snapshot.ops:
        return {"dot": "".join(write_dot_of_ops(snapshot))}
    hierarchy = _hierarchy(query)
    return {"dot": "".join(write_dot(hierarchy, hierarchy.boxes if ids is None else set(ids)))}


def _scope(query: Query) -> Scope:
    return query.choice("scope", SCOPE_PHASES) or first_scope(query.whole_snapshot())


def _hierarchy(query: Query) -> Hierarchy:
    plumbing, scope = query.flag("plumbing"), _scope(query)
    return hierarchy_of(query.whole_snapshot(), scope, plumbing)


def _ids(query: Query, name: str) -> list[str] | None:
    text = query.optional(name)
    if text is None:
        return None
    try:
        ids = msgspec.json.decode(text, type=list[str])
    except msgspec.DecodeError:
        raise BadParameterError(f"{name!r} must be a JSON list of box ids.") from None
    return list(dict.fromkeys(ids))
