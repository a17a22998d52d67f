"""Makes one snapshot of a profile of JAX."""

import numpy as np

from tb_opgraph.analysis.timing import apply_timing
from tb_opgraph.frameworks.tensorflow.advice import CAPTURE
from tb_opgraph.frameworks.xla.jax_names import is_backward_name, layer_of, phase_of
from tb_opgraph.frameworks.xla.op_types import kind_of
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.profile import Label, Profile
from tb_opgraph.model.snapshot import Op, Snapshot

_NO_GRAPH = Finding(
    "no_graph",
    "No graph was logged for this profile. Phases and layers come from op names alone, "
    "which is the weaker evidence, and there are no edges, shapes or variables.",
    CAPTURE,
    "info",
)


def explain_jax_step(run: str, name: str, profile: Profile) -> Snapshot:
    rows: dict[tuple[str, str | None], int] = {}
    ops: list[Op] = []
    taken: set[str] = set()
    trains = any(is_backward_name(label.name) for label in profile.labels)

    def row(label: Label) -> int:
        if (key := (label.name, label.function)) not in rows:
            rows[key] = len(ops)
            unique = f"{label.function}/{label.name}" if label.name in taken else label.name
            taken.add(unique)
            op = Op(unique, label.type, kind_of(label.type), origin="profile", evidence="name")
            op.phase = _phase(label, trains)
            op.layer = layer_of(label.name) if op.phase in ("forward", "backward") else None
            ops.append(op)
        return rows[key]

    op_of_label = np.array([row(label) for label in profile.labels], np.int32)
    fusions = [
        (row(label._replace(name=member, type=op_type)), owner)
        for label, owner in zip(profile.labels, op_of_label.tolist(), strict=True)
        for member, op_type in label.members
    ]
    measured = apply_timing(profile, ops, op_of_label)
    ops += measured.replicas
    for op in ops:
        op.fate = "ran" if op.timing else None
    for member, owner in ((ops[member], ops[owner]) for member, owner in fusions):
        if member.fate is None:
            member.fate, member.fused_into, member.device = "fused", owner.name, owner.device
    return Snapshot(
        run,
        name,
        ops,
        findings=[*([_NO_GRAPH] if ops else []), *profile.findings],
        steps=profile.steps,
        devices=measured.devices,
        transfers=measured.transfers,
        timeline=measured.timeline,
    )


def _phase(label: Label, trains: bool) -> Phase:
    if label.in_dataset:
        return "input"
    is_bare = label.type in (label.name, "XlaInstruction")
    return phase_of(label.name) or ("other" if trains or is_bare else "forward")
