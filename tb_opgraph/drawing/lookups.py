"""Finds boxes in a drawing: that of an op or a layer, those that match, and those on its way."""

from collections.abc import Callable, Iterable
from itertools import compress

from tb_opgraph.drawing.boxes import Box
from tb_opgraph.drawing.build import SCOPE_PHASES, Hierarchy, Scope, hierarchy_of
from tb_opgraph.drawing.choice import is_plumbing
from tb_opgraph.drawing.edges import downstream, upstream
from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.tables.search import Search

MAX_HITS = 1000


def locate_layer(snapshot: Snapshot, scope: Scope, plumbing: bool, layer: str) -> object:
    """The ids down to it, in another scope if it has to be."""
    for tried in _scopes(scope):
        if box := hierarchy_of(snapshot, tried, plumbing).box_of_layer(layer):
            return _place(tried, plumbing, box)
    return _place(scope, plumbing, None)


def locate_op(snapshot: Snapshot, scope: Scope, plumbing: bool, op: Op | None) -> object:
    """The ids down to it, in another scope or among the plumbing if it has to be."""
    if op is None:
        return _place(scope, plumbing, None)
    scope = next(scope for scope in _scopes(scope) if op.phase in SCOPE_PHASES[scope])
    box = hierarchy_of(snapshot, scope, plumbing).box_of_op(op)
    if box is None:
        plumbing = plumbing or op.name not in snapshot.edges.opened
        box = _stand_in(op, snapshot, hierarchy_of(snapshot, scope, plumbing))
    return _place(scope, plumbing, box)


def locate_nearest(
    hierarchy: Hierarchy, plumbing: bool, box_id: str, op: Op | None, layer: str | None
) -> object:
    """In this scope: the box with that id, else the op's, else that of a layer around."""
    boxes = (
        hierarchy.boxes.get(box_id) if box_id else None,
        hierarchy.box_of_op(op) if op else None,
        *map(hierarchy.box_of_layer, enclosing_layers(op.layer if op else layer)),
    )
    return _place(hierarchy.scope, plumbing, next(filter(None, boxes), None))


def search_boxes(snapshot: Snapshot, hierarchy: Hierarchy, search: Search) -> object:
    """The layers and ops that match, in reading order; if none is drawn, ops from anywhere."""
    ops = sorted(search.ops(snapshot) or (), key=is_plumbing)
    layers = [box for box in hierarchy.boxes.values() if box.kind == "layer"]
    drawn = [*layers, *filter(None, map(hierarchy.box_of_op, ops))]

    def found(boxes: list[Box], text: Callable[[Box], str | None]) -> set[Box]:
        mask = search.matching([text(box) or "" for box in boxes])
        return set() if mask is None else set(compress(boxes, mask))

    by_path = found(layers, lambda box: box.layer) | set(drawn[len(layers) :])
    # All that lies in a layer has the layer's name in its own, which makes no further hit.
    hits = {box for box in by_path if by_path.isdisjoint(box.path()[:-1])}
    hits |= found(drawn, lambda box: box.label) | found(drawn, lambda box: box.type)
    # Whoever types a whole name means that one.
    ordered = sorted(hits, key=lambda box: (search.text not in (box.name, box.label), box.number))
    targets = [{"op" if box.op else "layer": box.name, "box": box.id} for box in ordered[:MAX_HITS]]
    return {
        "count": len(hits) or len(ops),
        "targets": targets or [{"op": op.name} for op in ops[:MAX_HITS]],
        "boxes": _numbers(hits),
        "around": _numbers({group for box in hits for group in box.path()[:-1]}),
    }


def trace(box: Box | None) -> object:
    """The boxes around it, those that feed it, and those that follow it."""
    return {
        "path": _numbers(box.path() if box else ()),
        "feeds": _numbers(upstream(box) if box else ()),
        "follows": _numbers(downstream(box) if box else ()),
    }


def _scopes(first: Scope) -> Iterable[Scope]:
    return dict.fromkeys((first, *SCOPE_PHASES))


def _place(scope: Scope, plumbing: bool, box: Box | None) -> object:
    path = [step.id for step in box.path()[1:]] if box else []
    return {"scope": scope, "plumbing": plumbing, "path": path}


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
