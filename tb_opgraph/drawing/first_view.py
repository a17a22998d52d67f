"""Which groups are open at first: those that stand between the user and the model's layers."""

from tb_opgraph.drawing.boxes import Box
from tb_opgraph.drawing.build import Hierarchy

# More groups than this at the top are a model's blocks, not several models.
MAX_MODELS = 3


def first_groups(hierarchy: Hierarchy) -> list[Box]:
    """The whole step starts with its phases closed, because together they are too large."""
    if hierarchy.scope == "step":
        return []
    if all(box.kind == "part" for box in hierarchy.root.children):
        return hierarchy.root.children[:1]
    top = [box for box in hierarchy.root.children if box.children and box.kind != "part"]
    weighty = [box for box in top if _has_weights(box)]
    models = [box for box in weighty if _weighty_groups(box)]
    if len(weighty) > MAX_MODELS:
        return []
    if not weighty and top:
        models = [max(top, key=lambda box: sum(1 for _ in box.walk()))]
    opened = []
    while models:
        opened.append(models.pop())
        inner = _weighty_groups(opened[-1])
        # A model that only wraps another one.
        if len(inner) == 1 and inner[0].kind != "part" and len(_weighty_groups(inner[0])) > 1:
            models.append(inner[0])
        elif all(child.kind == "part" for child in opened[-1].children):
            models.append(opened[-1].children[0])
    return opened


def _weighty_groups(box: Box) -> list[Box]:
    return [child for child in box.children if child.kind != "op" and _has_weights(child)]


def _has_weights(box: Box) -> bool:
    """Tells a model from its loss and its metrics, which have scopes inside them too."""
    return any(
        inner.keras_layer is not None or (inner.op is not None and inner.op.kind == "matmul")
        for inner in box.walk()
    )
