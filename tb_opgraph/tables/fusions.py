"""A fusion's time is on one of its ops. These tell the page where that could mislead."""

from collections.abc import Iterable, Mapping

from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.tables.derived import per_snapshot


@per_snapshot
def fusion_members(snapshot: Snapshot) -> Mapping[str, list[Op]]:
    """For each op that holds the time of others: those, without plumbing."""
    members: dict[str, list[Op]] = {}
    for op in snapshot.ops:
        if op.fused_into is not None and not op.is_plumbing:
            members.setdefault(op.fused_into, []).append(op)
    return members


def describe_types(members: Iterable[Op]) -> str | None:
    """Matmuls and convolutions first, as they are what takes the time."""
    types = {(op.kind != "matmul", op.type) for op in members}
    return ", ".join(name for _, name in sorted(types)) or None


def blurred_layers(snapshot: Snapshot) -> set[str]:
    """The layers that lose or gain a matmul or a convolution through a fusion across their edge."""
    blurred: set[str] = set()
    for name, members in fusion_members(snapshot).items():
        holder = snapshot.ops_by_name.get(name)
        for op in members:
            if holder is not None and op.kind == "matmul":
                blurred |= set(enclosing_layers(op.layer)) ^ set(enclosing_layers(holder.layer))
    return blurred
