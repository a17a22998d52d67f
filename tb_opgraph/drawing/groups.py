"""The content of groups, as the page draws it: see frontend/src/views/graph/types.ts."""

from collections.abc import Iterable, Iterator
from typing import Any

from tb_opgraph.drawing.box_times import box_devices, box_times_us
from tb_opgraph.drawing.boxes import Box
from tb_opgraph.drawing.build import Hierarchy
from tb_opgraph.drawing.choice import has_graph
from tb_opgraph.drawing.edges import Port, group_edges
from tb_opgraph.drawing.first_view import first_groups
from tb_opgraph.model.device_names import short_device
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.tables.derived import layers_of

MAX_PORT_LABELS = 12


def describe_groups(
    snapshot: Snapshot, hierarchy: Hierarchy, ids: Iterable[str] | None
) -> dict[str, Any]:
    """Those with these ids or, without ids, those that show the model's layers."""
    if ids is None:
        groups = [hierarchy.root, *first_groups(hierarchy)]
    else:
        groups = [hierarchy.boxes[known] for known in ids if known in hierarchy.boxes]
    lesser_source = "keras" if snapshot.keras_layers else "profile"
    return {
        "scope": hierarchy.scope,
        "source": "graph" if has_graph(snapshot) else lesser_source,
        "devices": [short_device(device.name) for device in snapshot.devices],
        "step_us": layers_of(snapshot)[""].total.mean_us,
        "groups": [_group(group, hierarchy, snapshot) for group in groups],
    }


def _group(group: Box, hierarchy: Hierarchy, snapshot: Snapshot) -> object:
    edges = group_edges(group)
    inputs = list(dict.fromkeys(source for source, _ in edges if isinstance(source, Port)))
    outputs = list(dict.fromkeys(target for _, target in edges if isinstance(target, Port)))
    ends: list[Box | Port] = [*inputs, *group.children, *outputs]
    places = {end: place for place, end in enumerate(ends)}
    return {
        "id": group.id,
        "inputs": [_port(port) for port in inputs],
        "boxes": [_box(box, hierarchy, snapshot) for box in group.children],
        "outputs": [_port(port) for port in outputs],
        "edges": [
            {
                "source": places[source],
                "target": places[target],
                "tensor_count": bundle.tensor_count,
                "shapes": bundle.shapes,
            }
            for (source, target), bundle in edges.items()
        ],
    }


def _port(port: Port) -> object:
    return {
        "labels": [box.label for box in port.boxes[:MAX_PORT_LABELS]],
        "numbers": [box.number for box in port.boxes],
        "path": [box.id for box in port.boxes[0].path()[1:]],
    }


def _box(box: Box, hierarchy: Hierarchy, snapshot: Snapshot) -> dict[str, object]:
    ops = [inner.op for inner in box.walk() if inner.op is not None]
    # The forward pass also draws the input pipeline.
    phases = {op.phase for op in ops}
    # A group that holds nothing but another group opens together with it.
    opens = [box] if box.children else []
    while opens and len(opens[-1].children) == 1 and opens[-1].children[0].children:
        opens.append(opens[-1].children[0])
    return {
        "id": box.id,
        "number": box.number,
        "kind": box.kind,
        "label": box.label,
        # The type of an argument is the framework's own word for one.
        "type": "argument" if box.op and box.op.kind == "argument" else box.type,
        "op": box.op and box.op.name,
        "layer": box.layer,
        "phase": phases.pop() if len(phases) == 1 else box.phase,
        "fate": box.op.fate if box.op else box.fate,
        "op_count": len(ops),
        "layers": [layer.layer for layer in _layers_in_part(box)],
        "devices": box_devices(box, hierarchy, snapshot),
        "times_us": box_times_us(box, hierarchy, snapshot),
        "opens": [group.id for group in opens],
    }


def _layers_in_part(box: Box) -> Iterator[Box]:
    for child in box.children if box.kind == "part" else ():
        if child.kind == "layer":
            yield child
        yield from _layers_in_part(child)
