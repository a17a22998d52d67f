"""Graphviz files: of what is drawn, with open groups as clusters, or of every op."""

from collections.abc import Container, Iterator

from tb_opgraph.drawing.boxes import Box
from tb_opgraph.drawing.build import Hierarchy
from tb_opgraph.drawing.edges import Bundle, merge
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.model.wording import safe
from tb_opgraph.tables.layer_names import with_class

# Graphviz refuses a quoted string of more than 16 KiB.
_MAX_TEXT = 1000
_START = """digraph {
  graph [fontname="Helvetica", labeljust=l, style=rounded, color=gray60];
  node [fontname="Helvetica", shape=box, style=rounded];
  edge [fontname="Helvetica", fontsize=10];
"""


def write_dot(hierarchy: Hierarchy, open_ids: Container[str]) -> Iterator[str]:
    """The file's lines. Edges join the boxes that are in view, across the clusters' borders."""
    yield _START
    # For each box, the closed box that it is or lies in.
    shown: dict[Box, Box] = {}
    stack: list[Box | None] = list(reversed(hierarchy.root.children))
    while stack:
        box = stack.pop()
        if box is None:
            yield "  }\n"
        elif box.children and box.id in open_ids:
            yield f"  subgraph cluster_{box.number} {{ label={_quote(box.label)};\n"
            stack += [None, *reversed(box.children)]
            # A Keras layer or a branch has links of its own. They go to a point in its cluster.
            if any(box in (link.source, link.target) for link in box.incoming + box.outgoing):
                shown[box] = box
                yield f"  n{box.number} [shape=point];\n"
        else:
            shown.update(dict.fromkeys(box.walk(), box))
            lines = dict.fromkeys([box.label, box.type or box.label])
            yield f"  n{box.number} [label={_quote(*lines)}];\n"
    links = (
        (shown[link.source], box, link)
        for box in dict.fromkeys(shown.values())
        for link in box.incoming
        if shown.get(link.target) is box and link.source in shown
    )
    for (source, target), bundle in merge(links).items():
        yield f"  n{source.number} -> n{target.number} [{_edge_attributes(bundle)}];\n"
    yield "}\n"


def write_dot_of_ops(snapshot: Snapshot) -> Iterator[str]:
    """A node for every op, in clusters by phase and layer. Dots lead to the ops nested in one."""
    yield _START
    numbers = {op.name: number for number, op in enumerate(snapshot.ops)}
    around: list[str] = []
    for op in sorted(snapshot.ops, key=_clusters):
        clusters = _clusters(op)
        while around != clusters[: len(around)]:
            around.pop()
            yield "  }\n"
        for name in clusters[len(around) :]:
            around.append(name)
            label = with_class(snapshot, "/".join(around[1:]), name)
            yield f"  subgraph cluster_{numbers[op.name]}_{len(around)} {{ label={_quote(label)};\n"
        lines = dict.fromkeys(filter(None, [op.name.rpartition("/")[2], op.type]))
        yield f"  n{numbers[op.name]} [label={_quote(*lines)}, tooltip={_quote(op.name)}];\n"
    yield "  }\n" * len(around)
    for op in snapshot.ops:
        for source, attributes in _edges_into(op, snapshot):
            if source in numbers:
                yield f"  n{numbers[source]} -> n{numbers[op.name]} [{attributes}];\n"
    yield "}\n"


def _clusters(op: Op) -> list[str]:
    return [op.phase.capitalize(), *(op.layer.split("/") if op.layer else ())]


def _edges_into(op: Op, snapshot: Snapshot) -> Iterator[tuple[str | None, str]]:
    for name, port in dict.fromkeys(snapshot.edges.inputs(op)):
        outputs = (source.outputs if (source := snapshot.ops_by_name.get(name)) else None) or ()
        shapes = [outputs[port].shape if port < len(outputs) else None]
        yield name, _edge_attributes(Bundle(1, shapes))
    yield from ((name, "style=dashed") for name in op.control_inputs)
    yield op.parent, "style=dotted"


def _edge_attributes(bundle: Bundle) -> str:
    if bundle.tensor_count != 1:
        return f'label=" {bundle.tensor_count} tensors"' if bundle.tensor_count else "style=dashed"
    shape = bundle.shapes[0]
    if shape is None:
        return ""
    return f'label=" {"×".join("?" if size is None else str(size) for size in shape) or "scalar"}"'


def _quote(*lines: str) -> str:
    """Graphviz gives a meaning to backslashes and to HTML entities, even inside quotes."""
    escaped = (
        safe(line[:_MAX_TEXT]).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
        for line in lines
    )
    return '"' + "\\n".join(escaped) + '"'
