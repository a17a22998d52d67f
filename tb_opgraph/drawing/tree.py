"""Nests boxes: in phases, in layers, and in the loops and branches that run them."""

import re
from collections.abc import Iterable, Sequence

from tb_opgraph.drawing.boxes import Box, Kind, connect
from tb_opgraph.model.edges import Edges
from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.snapshot import KerasLayer, Op


def flows_around(op: Op, edges: Edges) -> list[Op]:
    """From the outside in. Calls are left out: they say nothing about the model."""
    if op.parent is None:
        return []
    return [holder for holder in edges.parents(op) if holder.kind in ("loop", "branch")][::-1]


class Tree:
    """Makes each group when the first box inside it is added.

    A layer that runs both in a loop and outside it has a box in either place.
    """

    def __init__(self, edges: Edges, phase: Phase | None) -> None:
        """Without a phase, each phase gets a group."""
        self.root = Box("", "root", "", phase or "forward", "")
        self._edges = edges
        self._phase = phase
        # The root, a phase or a flow, by its phase and the name of its op.
        self._frames: dict[tuple[Phase, str], Box] = {}
        # By the frame that it lies in.
        self._layers: dict[tuple[Box, str], Box] = {}

    def add_keras_layers(self, layers: Sequence[KerasLayer]) -> None:
        boxes = {layer.path: self.layer_box("forward", layer.path) for layer in layers}
        for layer in layers:
            boxes[layer.path].keras_layer = layer
            for source in layer.inputs:
                if source in boxes:
                    connect(boxes[source], boxes[layer.path], 0)

    def layer_box(self, section: Phase, name: str) -> Box:
        return self._layer(self._top(section), name)

    def add_op(self, op: Op) -> Box:
        section = self._phase or op.phase
        frame = self._top(section)
        for holder in flows_around(op, self._edges):
            if (section, holder.name) not in self._frames:
                # One loop can hold ops of several phases, and then has a box in each.
                prefix = "op" if holder.phase == section else f"in-{section}"
                flow = _op_box(prefix, "flow", section, holder)
                self._layer(frame, holder.layer).adopt([flow])
                self._frames[section, holder.name] = flow
            frame = self._frames[section, holder.name]
        box = _op_box("op", "op", op.phase, op)
        self._layer(frame, op.layer).adopt([box])
        return box

    def group_around(self, section: Phase, flows: Iterable[str], layer: str | None) -> Box | None:
        """The innermost that there is. `flows` are names, from the inside out."""
        for name in (*flows, ""):
            if frame := self._frames.get((section, name)):
                boxes = (self._layers.get((frame, scope)) for scope in enclosing_layers(layer))
                return next(filter(None, boxes), frame)
        return None

    def _top(self, section: Phase) -> Box:
        if (section, "") not in self._frames:
            top = self.root
            if self._phase is None:
                top = Box(f"phase:{section}", "phase", section.capitalize(), section, "")
                self.root.adopt([top])
            self._frames[section, ""] = top
        return self._frames[section, ""]

    def _layer(self, frame: Box, name: str | None) -> Box:
        """A flow lies in the group of its own layer, which is not repeated inside it."""
        if (frame, name or "") not in self._layers:
            around = set(enclosing_layers(frame.layer))
            prefix = f"{frame.id}>" if frame.kind == "flow" else f"{frame.phase}:"
            box = frame
            for scope in reversed(list(enclosing_layers(name))):
                if scope not in around and (frame, scope) not in self._layers:
                    label = scope.rpartition("/")[2]
                    box.adopt([Box(prefix + scope, "layer", label, frame.phase, scope)])
                    self._layers[frame, scope] = box.children[-1]
                box = self._layers.setdefault((frame, scope), frame)
        return self._layers[frame, name or ""]


def _op_box(prefix: str, kind: Kind, phase: Phase, op: Op) -> Box:
    return Box(f"{prefix}:{op.name}", kind, _label(op), phase, op.layer, op)


def _label(op: Op) -> str:
    """The op's name without what the groups around it already say. A variable goes by its own."""
    if op.variable and op.phase == "forward" and op.kind == "argument":
        return op.variable.rpartition("/")[2]
    if op.kind == "data_source" and "::" in op.name:
        # A stage is named after all the stages that pull from it.
        return op.name.rpartition("::")[2]
    name = op.name.removeprefix(f"{op.parent}/") if op.parent else op.name
    # In a loop, "net/rnn/while/cell/MatMul" works for "net/rnn/cell".
    for scope in (op.layer, (op.layer or "").rpartition("/")[2]):
        if scope and f"/{scope}/" in f"/{name}":
            name = f"/{name}".rpartition(f"/{scope}/")[2]
            break
    else:
        # JAX wraps the scope: "transpose(jvp(dense))/add".
        inner = (op.layer or "").rpartition("/")[2]
        name = re.sub(rf"^.*\({re.escape(inner)}\)+/", "", name) if inner and "(" in name else name
    holder = (op.parent or "").rpartition("/")[2]
    return name.removeprefix(f"{holder}/") or op.name
