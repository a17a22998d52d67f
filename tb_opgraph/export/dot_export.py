"""A hierarchy as a Graphviz file, with open groups as clusters."""

from collections.abc import Container, Iterator

from tb_opgraph.drawing.boxes import Box
from tb_opgraph.drawing.build import Hierarchy
from tb_opgraph.drawing.edges import Bundle, merge
from tb_opgraph.model.wording import safe

# Graphviz refuses a quoted string of more than 16 KiB.
_MAX_TEXT = 1000


def write_dot(hierarchy: Hierarchy, open_ids: Container[str]) -> Iterator[str]:
    """The file's lines. Edges join the boxes that are in view, across the clusters' borders."""
    yield "digraph {\n"
    yield '  graph [fontname="Helvetica", labeljust=l, style=rounded, color=gray60];\n'
    yield '  node [fontname="Helvetica", shape=box, style=rounded];\n'
    yield '  edge [fontname="Helvetica", fontsize=10];\n'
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
