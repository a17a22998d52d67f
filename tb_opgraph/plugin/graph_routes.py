"""The routes of the Graph view. The page asks for a group's content when it opens it."""

from collections.abc import Callable, Iterable
from itertools import compress

import orjson

from tb_opgraph.drawing.boxes import Box
from tb_opgraph.drawing.build import (
    SCOPE_PHASES,
    Hierarchy,
    Scope,
    build_hierarchy,
    has_graph,
    is_plumbing,
)
from tb_opgraph.drawing.edges import downstream, upstream
from tb_opgraph.drawing.first_view import first_groups
from tb_opgraph.export.dot_export import write_dot
from tb_opgraph.model.device_names import short_device
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.plugin.derived import layers_of, per_snapshot
from tb_opgraph.plugin.graph_groups import describe_group
from tb_opgraph.plugin.query import BadParameterError, Query
from tb_opgraph.plugin.search import matching, search_ops

MAX_HITS = 1000

_build = per_snapshot(build_hierarchy)


def graph(query: Query) -> object:
    """The groups that `open` lists or, without it, those that show the model's layers."""
    ids = _ids(query, "open")
    snapshot, hierarchy = query.snapshot(), _hierarchy(query)
    if ids is None:
        groups = [hierarchy.root, *first_groups(hierarchy)]
    else:
        groups = [hierarchy.boxes[known] for known in ids if known in hierarchy.boxes]
    layers = layers_of(snapshot)
    lesser_source = "keras" if snapshot.keras_layers else "profile"
    return {
        "scope": hierarchy.scope,
        "source": "graph" if has_graph(snapshot) else lesser_source,
        "devices": [short_device(device.name) for device in snapshot.devices],
        "step_us": layers[""].total.mean_us,
        "groups": [describe_group(group, hierarchy.scope, snapshot, layers) for group in groups],
    }


def graph_locate(query: Query) -> object:
    """The ids down to `op` or `layer`, in another scope or among the plumbing if it has to be."""
    snapshot = query.whole_snapshot()
    scopes, plumbing = list(dict.fromkeys((_scope(query), *SCOPE_PHASES))), query.flag("plumbing")
    scope, box = scopes[0], None
    if query.optional("op") is None:
        for scope in scopes:
            if box := _build(snapshot, scope, plumbing).box_of_layer(query.text("layer")):
                break
    elif op := snapshot.ops_by_name.get(query.text("op")):
        scope = next(scope for scope in scopes if op.phase in SCOPE_PHASES[scope])
        box = _build(snapshot, scope, plumbing).box_of_op(op)
        if box is None:
            plumbing = plumbing or is_plumbing(op)
            box = _stand_in(op, snapshot, _build(snapshot, scope, plumbing))
    path = [step.id for step in box.path()[1:]] if box else []
    return {"scope": scope, "plumbing": plumbing, "path": path}


def graph_search(query: Query) -> object:
    """The layers and ops that match, in reading order; if none is drawn, ops from anywhere."""
    hierarchy = _hierarchy(query)
    ops = search_ops(query.whole_snapshot(), query) or []
    ops.sort(key=is_plumbing)
    layers = [box for box in hierarchy.boxes.values() if box.kind == "layer"]
    drawn = [*layers, *filter(None, map(hierarchy.box_of_op, ops))]

    def found(boxes: list[Box], text: Callable[[Box], str | None]) -> set[Box]:
        mask = matching([text(box) or "" for box in boxes], query)
        return set() if mask is None else set(compress(boxes, mask))

    by_path = found(layers, lambda box: box.layer) | set(drawn[len(layers) :])
    # All that lies in a layer has the layer's name in its own, which makes no further hit.
    hits = {box for box in by_path if by_path.isdisjoint(box.path()[:-1])}
    hits |= found(drawn, lambda box: box.label) | found(drawn, lambda box: box.type)
    # Whoever types a whole name means that one.
    text = query.optional("q")
    ordered = sorted(hits, key=lambda box: (text not in (box.name, box.label), box.number))
    targets = [{"op" if box.op else "layer": box.name} for box in ordered[:MAX_HITS]]
    return {
        "count": len(hits) or len(ops),
        "targets": targets or [{"op": op.name} for op in ops[:MAX_HITS]],
        "boxes": _numbers(hits),
        "around": _numbers({group for box in hits for group in box.path()[:-1]}),
    }


def graph_trace(query: Query) -> object:
    """The boxes around `op` or `layer`, those that feed it, and those that follow it."""
    hierarchy = _hierarchy(query)
    if query.optional("op") is None:
        box = hierarchy.box_of_layer(query.text("layer"))
    else:
        # The selection may be left from another snapshot, which is no error.
        op = query.whole_snapshot().ops_by_name.get(query.text("op"))
        box = hierarchy.box_of_op(op) if op else None
    return {
        "path": _numbers(box.path() if box else ()),
        "feeds": _numbers(upstream(box) if box else ()),
        "follows": _numbers(downstream(box) if box else ()),
    }


def graph_dot(query: Query) -> object:
    """With the groups that `open` lists as clusters or, without it, down to every op."""
    ids = _ids(query, "open")
    hierarchy = _hierarchy(query)
    if ids is None:
        ids = list(hierarchy.boxes)
    return {"dot": "".join(write_dot(hierarchy, set(ids)))}


def _scope(query: Query) -> Scope:
    scope = query.choice("scope", SCOPE_PHASES)
    if scope is not None:
        return scope
    snapshot = query.whole_snapshot()
    has_forward = snapshot.keras_layers or any(op.phase == "forward" for op in snapshot.ops)
    return "forward" if has_forward else "step"


def _hierarchy(query: Query) -> Hierarchy:
    plumbing, scope = query.flag("plumbing"), _scope(query)
    return _build(query.whole_snapshot(), scope, plumbing)


def _ids(query: Query, name: str) -> list[str] | None:
    text = query.optional(name)
    if text is None:
        return None
    try:
        ids = orjson.loads(text)
    except orjson.JSONDecodeError:
        ids = None
    if not isinstance(ids, list) or not all(isinstance(item, str) for item in ids):
        raise BadParameterError(f"{name!r} must be a JSON list of box ids.")
    return list(dict.fromkeys(ids))


def _stand_in(op: Op, snapshot: Snapshot, hierarchy: Hierarchy) -> Box | None:
    """A call is not drawn: the first op inside it is, or else its layer."""
    inside = (other for other in snapshot.ops if other.name.startswith(f"{op.name}/"))
    return (
        hierarchy.box_of_op(op)
        or next(filter(None, map(hierarchy.box_of_op, inside)), None)
        or hierarchy.box_of_layer(op.layer or "", op.phase)
    )


def _numbers(boxes: Iterable[Box]) -> list[int]:
    return sorted(box.number for box in boxes)
