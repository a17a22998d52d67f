"""The saved activations of each box. They are asked for apart, so no drawing waits for them."""

from tb_opgraph.drawing.build import Hierarchy
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.tables.memory_layers import held_of_layers, held_of_ops


def held_by_box(snapshot: Snapshot, hierarchy: Hierarchy) -> object:
    """By the box's number, for those that hold any. A layer's box bears it in every phase."""
    if (layers := held_of_layers(snapshot)) is None:
        return {"held_bytes": None, "measured": False}
    of_op, held = held_of_ops(snapshot), {}
    for box in reversed(list(hierarchy.root.walk())):
        if box.kind == "layer":
            held[box.number] = layers.get(box.layer or "", only_own=False)
        else:
            own = (box.op and of_op(box.op.name)) or 0
            held[box.number] = own + sum(held[child.number] for child in box.children)
    return {
        "held_bytes": {str(number): size for number, size in held.items() if size},
        "measured": all(each.measured for each in snapshot.memory),
    }
