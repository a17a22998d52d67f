"""Groups the ops of one pass, or of the whole step, by layer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tb_opgraph.drawing.boxes import Box, connect
from tb_opgraph.drawing.origins import OriginFinder
from tb_opgraph.drawing.split import arrange
from tb_opgraph.model.edges import Edges
from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.phase import PHASES, Phase
from tb_opgraph.model.snapshot import KerasLayer, Op, Snapshot
from tb_opgraph.tables.derived import edges_of, per_snapshot

Scope = Literal["forward", "backward", "step"]
SCOPE_PHASES: Mapping[Scope, tuple[Phase, ...]] = {
    "forward": ("input", "forward"),
    "backward": ("backward",),
    "step": PHASES,
}


@dataclass(frozen=True, slots=True)
class Hierarchy:
    scope: Scope
    root: Box
    # By id, each group before its children.
    boxes: Mapping[str, Box]

    def box_of_op(self, op: Op) -> Box | None:
        return self.boxes.get(_op_id(op))

    def box_of_layer(self, layer: str, phase: Phase | None = None) -> Box | None:
        ids = (_layer_id(known, layer) for known in (phase, "forward", *PHASES) if known)
        return next((self.boxes[box_id] for box_id in ids if box_id in self.boxes), None)


def build_hierarchy(snapshot: Snapshot, scope: Scope, plumbing: bool = False) -> Hierarchy:
    edges = edges_of(snapshot)
    inner = edges.inner
    phases = SCOPE_PHASES[scope]
    ops = [op for op in _in_order(snapshot) if op.phase in phases and op.name not in inner]
    if not plumbing:
        ops = _without_plumbing(ops, inner)

    tree = _Tree(snapshot.ops_by_name, scope)
    if "forward" in phases and not has_graph(snapshot):
        tree.add_keras_layers(snapshot.keras_layers)
    drawn = {op.name: tree.add_op(op) for op in ops}
    tree.move_layers_into_flows()
    finder = OriginFinder(edges, drawn)
    for box in tree.root.walk():
        _connect_inputs(box, edges, drawn, finder, plumbing)

    for group in [box for box in tree.root.walk() if box.children]:
        arrange(group)
    if scope == "step":
        tree.root.children.sort(key=lambda box: PHASES.index(box.phase))
    boxes = {}
    for number, box in enumerate(tree.root.walk()):
        box.number = number
        boxes[box.id] = box
    return Hierarchy(scope, tree.root, boxes)


hierarchy_of = per_snapshot(build_hierarchy)


def first_scope(snapshot: Snapshot) -> Scope:
    has_forward = snapshot.keras_layers or any(op.phase == "forward" for op in snapshot.ops)
    return "forward" if has_forward else "step"


def has_graph(snapshot: Snapshot) -> bool:
    return any(op.origin == "graph" for op in snapshot.ops)


def is_plumbing(op: Op) -> bool:
    """What the runtime added counts too: a lowered loop repeats the graph's own edges."""
    return op.is_plumbing or op.origin == "runtime"


def _op_id(op: Op) -> str:
    return f"op:{op.name}"


def _layer_id(phase: Phase, layer: str) -> str:
    return f"{phase}:{layer}"


def _in_order(snapshot: Snapshot) -> Sequence[Op]:
    """A profile has no edges, so the order in which its ops first ran stands in for them."""
    timeline = snapshot.timeline
    if timeline is None or has_graph(snapshot):
        return snapshot.ops
    first_us = np.full(len(snapshot.ops), np.inf)
    np.minimum.at(first_us, timeline.op, timeline.start_us)
    return [snapshot.ops[index] for index in np.argsort(first_us, kind="stable").tolist()]


def _without_plumbing(ops: Sequence[Op], holders: Iterable[str]) -> list[Op]:
    working = {op.layer for op in ops if not is_plumbing(op)}
    working = {scope for layer in working for scope in enclosing_layers(layer)}
    # A loop or a branch hands out its results through identities, in a scope of its own name.
    working.update(holders)
    return [
        op
        for op in ops
        if not is_plumbing(op)
        or _is_step_input(op)
        # A layer that only hands on its input, as dropout does in inference, is still drawn.
        or (_hands_on(op) and (op.layer or "") not in working)
    ]


def _hands_on(op: Op) -> bool:
    return op.kind == "identity" and op.origin == "graph" and op.variable is None


def _is_step_input(op: Op) -> bool:
    """Variables and iterators are arguments too, but they come as handles."""
    return (
        op.kind == "argument"
        and op.origin == "graph"
        and op.parent is None
        and op.variable is None
        and all(output.dtype != "resource" for output in op.outputs or ())
    )


def _connect_inputs(
    box: Box, edges: Edges, drawn: Mapping[str, Box], finder: OriginFinder, control: bool
) -> None:
    if box.op is None:
        return
    inputs = edges.inputs[box.op.name]
    if box.kind == "flow":
        # The ops inside take its inputs, but for the one that picks a branch.
        inputs = inputs[:1] if box.op.kind == "branch" else ()
    origins = (origin for tensor in inputs for origin in finder.origins(tensor))
    for name, output in dict.fromkeys(origins):
        connect(drawn[name], box, output)
    for name in box.op.control_inputs if control else ():
        if name in drawn:
            connect(drawn[name], box, None)


class _Tree:
    """Makes each group when the first box inside it is added."""

    def __init__(self, ops: Mapping[str, Op], scope: Scope) -> None:
        self.root = Box("", "root", "", "backward" if scope == "backward" else "forward", "")
        self._ops = ops
        self._by_phase = scope == "step"
        self._layers: dict[tuple[Phase, str], Box] = {}
        self._flows: dict[tuple[Phase, str], Box] = {}

    def add_keras_layers(self, layers: Sequence[KerasLayer]) -> None:
        boxes = {layer.path: self._layer("forward", layer.path) for layer in layers}
        for layer in layers:
            boxes[layer.path].keras_layer = layer
            for source in layer.inputs:
                if source in boxes:
                    connect(boxes[source], boxes[layer.path], 0)

    def add_op(self, op: Op) -> Box:
        box = Box(_op_id(op), "op", _label(op), op.phase, op.layer, op)
        section = op.phase if self._by_phase else self.root.phase
        # Each loop lies in the group of its own layer, and holds the ops of that layer.
        member = box
        for holder in self._flows_around(op):
            known = self._flows.get((section, holder.name))
            flow = known or self._flow(section, holder)
            if member.layer == holder.layer:
                flow.adopt([member])
            else:
                self._layer(section, member.layer or "").adopt([member])
            if known:
                return box
            member = flow
        self._layer(section, member.layer or "").adopt([member])
        return box

    def move_layers_into_flows(self) -> None:
        """A layer that runs nowhere but in a loop, such as an RNN's cell, is drawn inside it."""
        flows = list(self._flows.values())
        for group in dict.fromkeys(flow.parent for flow in flows):
            assert group is not None
            beside = {box.op: box for box in group.children if box.kind == "flow"}
            children, group.children = group.children, []
            for child in children:
                holders = {
                    next((beside[op] for op in self._flows_around(box.op) if op in beside), group)
                    for box in (child.walk() if child.kind == "layer" else ())
                    if box.op is not None
                }
                (holders.pop() if len(holders) == 1 else group).adopt([child])
        for flow in flows:
            box = flow
            while not box.children and box.parent is not None and box in box.parent.children:
                box.parent.children.remove(box)
                box = box.parent

    def _flows_around(self, op: Op) -> Iterator[Op]:
        """From the inside out. Calls are left out: they say nothing about the model."""
        # A holder's name is the start of the names inside it, which also rules out a cycle.
        while (holder := self._ops.get(op.parent or "")) and len(holder.name) < len(op.name):
            if holder.kind in ("loop", "branch"):
                yield holder
            op = holder

    def _flow(self, section: Phase, op: Op) -> Box:
        # One loop can hold ops of several phases, and then has a box in each.
        box_id = _op_id(op) if op.phase == section else f"in-{section}:{op.name}"
        flow = Box(box_id, "flow", _label(op), section, op.layer, op)
        self._flows[section, op.name] = flow
        return flow

    def _layer(self, section: Phase, name: str) -> Box:
        if (section, name) not in self._layers:
            parent = self.root
            for scope in reversed(list(enclosing_layers(name))):
                if (section, scope) not in self._layers:
                    self._layers[section, scope] = self._new_layer(parent, section, scope)
                parent = self._layers[section, scope]
        return self._layers[section, name]

    def _new_layer(self, parent: Box, section: Phase, name: str) -> Box:
        if name:
            box = Box(_layer_id(section, name), "layer", name.rpartition("/")[2], section, name)
        elif self._by_phase:
            box = Box(f"phase:{section}", "phase", section.capitalize(), section, "")
        else:
            return self.root
        parent.adopt([box])
        return box


def _label(op: Op) -> str:
    """The op's name without what the groups around it already say. A variable goes by its own."""
    if op.variable and op.phase == "forward" and op.kind == "argument":
        return op.variable.rpartition("/")[2]
    name = op.name.removeprefix(f"{op.parent}/") if op.parent else op.name
    if op.layer:
        name = f"/{name}".rpartition(f"/{op.layer}/")[2].removeprefix("/")
    return name or op.name
