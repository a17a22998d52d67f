"""What a what-if can make faster: the parts of the step, the op types and the layers."""

from operator import attrgetter

from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.tables.derived import layers_of
from tb_opgraph.tables.speed import parts_of
from tb_opgraph.tables.totals import totals_by

# The keywords of `what_if`.
KINDS = ("parts", "types", "layers")


def choices_of(snapshot: Snapshot, kind: str) -> list[dict[str, object]]:
    """Those that take any time, the longest first."""
    if kind == "parts":
        found = [(p.us, str(p.part), p.label) for p in parts_of(snapshot) if p.part != "unprofiled"]
    else:
        totals = {name: layer.total for name, layer in layers_of(snapshot).items()}
        totals = totals if kind == "layers" else totals_by(snapshot.ops, attrgetter("type"))
        found = [(us, name, name) for name, total in totals.items() if (us := total.mean_us)]
    found.sort(key=lambda choice: -choice[0])
    return [{"name": name, "label": label, "us": us} for us, name, label in found if name]
