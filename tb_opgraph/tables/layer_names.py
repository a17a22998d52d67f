"""A layer's name, as people are shown it."""

from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.tables.derived import per_snapshot


@per_snapshot
def layer_classes(snapshot: Snapshot) -> dict[str, str]:
    described = {each.path: each.type for each in snapshot.keras_layers}
    return described | {each.path: each.type for each in snapshot.layer_notes}


def with_class(snapshot: Snapshot, layer: str, text: str | None = None) -> str:
    """Its name, or `text`. A Sequential only numbers its layers, so "0" becomes "0 (Conv2d)"."""
    text = layer if text is None else text
    known = layer.rpartition("/")[2].isdecimal() and layer_classes(snapshot).get(layer)
    return f"{text} ({known})" if known else text
