"""Boxes for the layers of which a compiled program holds no op, as of a Flatten on JAX."""

import math
from collections.abc import Iterator, Mapping, Sequence

from tb_opgraph.drawing.boxes import Box, Link, connect, disconnect
from tb_opgraph.drawing.tree import Tree
from tb_opgraph.model.capture import LayerNote
from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.snapshot import KerasLayer, Snapshot


def add_removed_layers(snapshot: Snapshot, tree: Tree) -> None:
    if not snapshot.execution.graph_is_compiled or snapshot.filtered:
        return
    layers = {op.layer for op in snapshot.ops if op.phase == "forward" and not op.is_plumbing}
    working = {scope for layer in layers for scope in enclosing_layers(layer)}
    for parent, notes in _by_parent(snapshot.layer_notes).items():
        if parent not in working or (group := tree.group_around("forward", (), parent)) is None:
            continue
        places = {note.path: place for place, note in enumerate(notes)}
        for note in notes:
            if note.path not in working:
                box = tree.layer_box("forward", note.path)
                # A subclassed model does not say whether it calls the layer.
                box.fate = "optimized_away" if note.calls else "no_ops"
                _put_on_its_edge(box, note, group, places)


def _by_parent(notes: Sequence[LayerNote]) -> dict[str, list[LayerNote]]:
    inside: dict[str, list[LayerNote]] = {}
    for note in notes:
        if "/" in note.path:
            inside.setdefault(note.path.rpartition("/")[0], []).append(note)
    return inside


def _put_on_its_edge(box: Box, note: LayerNote, group: Box, places: Mapping[str, int]) -> None:
    """It only rearranged a tensor, so it lies on an edge that passes it and has its size.

    A model lists its layers in the order of their calls. Where several edges fit, it gets none.
    """
    shape = next(iter(note.output_shapes), None)
    box.keras_layer = KerasLayer(note.path, note.type, output_shape=shape)
    if not shape or not note.calls:
        return
    fitting: dict[tuple[float, float], list[Link]] = {}
    for link in _links_around(group):
        source, target = (group.child_holding(end) for end in (link.source, link.target))
        start = places.get(source.layer or "", math.nan) if source else -math.inf
        end = places.get(target.layer or "", math.nan) if target else math.inf
        if start < places[note.path] < end and link.shape and _size(link.shape) == _size(shape):
            fitting.setdefault((start, end), []).append(link)
    for link in next(iter(fitting.values())) if len(fitting) == 1 else ():
        batch = (link.shape or shape)[0]
        box.keras_layer = KerasLayer(note.path, note.type, output_shape=(batch, *shape[1:]))
        disconnect(link)
        connect(link.source, box, link.output)
        connect(box, link.target, 0)


def _links_around(group: Box) -> Iterator[Link]:
    """Those of the forward pass that enter one of its boxes, or leave it."""
    entering = (link for child in group.children for link in child.incoming)
    return (link for link in (*entering, *group.outgoing) if link.target.phase == "forward")


def _size(shape: Sequence[int | None]) -> int:
    """Of one example."""
    return math.prod(size or 0 for size in shape[1:])
