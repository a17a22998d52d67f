"""Which ops get a box."""

from collections.abc import Container, Sequence

import numpy as np

from tb_opgraph.drawing.tree import flows_around
from tb_opgraph.model.edges import Edges
from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.snapshot import Op, Snapshot


def choose_ops(snapshot: Snapshot, phases: Container[Phase], plumbing: bool) -> list[Op]:
    edges = snapshot.edges
    ops = [
        op
        for op in _in_order(snapshot)
        if op.phase in phases
        and op.name not in edges.opened
        and (op.parent is None or folded_into(op, edges, phases) is None)
    ]
    if plumbing:
        return ops
    unused = _unused_copies(snapshot, ops, edges)
    return _without_plumbing([op for op in ops if op.name not in unused], edges)


def folded_into(op: Op, edges: Edges, phases: Container[Phase]) -> Op | None:
    """Where ops nest, as a linear op runs a matmul that runs a copy, the outermost is drawn."""
    outermost = None
    for holder in edges.parents(op):
        if holder.name not in edges.opened and holder.phase in phases:
            outermost = holder
    return outermost


def has_graph(snapshot: Snapshot) -> bool:
    return any(op.origin == "graph" for op in snapshot.ops)


def is_plumbing(op: Op) -> bool:
    """What the runtime added counts too: a lowered loop repeats the graph's own edges."""
    return op.is_plumbing or op.origin == "runtime"


def _in_order(snapshot: Snapshot) -> Sequence[Op]:
    """A profile has no edges, so the order in which its ops first ran stands in for them."""
    timeline = snapshot.timeline
    if timeline is None or has_graph(snapshot):
        return snapshot.ops
    first_us = np.full(len(snapshot.ops), np.inf)
    np.minimum.at(first_us, timeline.op, timeline.trace.start_us)
    return [snapshot.ops[index] for index in np.argsort(first_us, kind="stable").tolist()]


def _without_plumbing(ops: Sequence[Op], edges: Edges) -> list[Op]:
    working = {op.layer for op in ops if not is_plumbing(op)}
    working = {scope for layer in working for scope in enclosing_layers(layer)}
    # A loop or a branch hands out its results through identities, in a scope of its own name.
    working.update(edges.opened)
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


def _unused_copies(snapshot: Snapshot, ops: Sequence[Op], edges: Edges) -> set[str]:
    """An RNN calls its cell once before the loop, to learn its shapes, and drops the result."""
    looped: set[str | None] = set()
    outside = []
    for op in ops:
        if loops := [flow for flow in flows_around(op, edges) if flow.kind == "loop"]:
            if (op.layer or "") not in enclosing_layers(loops[-1].layer):
                looped.add(op.layer)
        elif op.timing is None and op.kind in ("compute", "matmul", "cast"):
            outside.append(op)
    unused = {op.name: op for op in outside if op.layer in looped}
    used = [op for op in snapshot.ops if op.name not in unused] if unused else []
    while used:
        for name, _ in edges.inputs(used.pop()):
            if name in unused:
                used.append(unused.pop(name))
    return set(unused)
