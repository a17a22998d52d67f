"""Where ops really ran, and for how long."""

from collections.abc import Sequence

import numpy as np

from tb_opgraph.analysis.timing import Measured, apply_timing
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.frameworks.tensorflow.runtime.matching import MatchedOps
from tb_opgraph.model.device_names import canonical_device, short_device
from tb_opgraph.model.snapshot import Device, Op


def place_and_time(flat: FlatGraph, matched: MatchedOps) -> Measured | None:
    """A capture and the optimized graphs place ops, and the profile says the rest."""
    ops, profile = matched.ops, matched.profile
    for index, note in flat.notes.items():
        ops[index].device = canonical_device(note.device) if note.device else None
    placed = np.flatnonzero(matched.node_of_op >= 0)
    devices = matched.runtime_nodes.devices.mapped(lambda d: canonical_device(d) or None)
    for index, device in zip(placed.data, devices.at(matched.node_of_op[placed]), strict=True):
        ops[index].device = device
    if profile is None:
        return None
    cpus = set() if profile.places_host_ops else _logical_cpus(ops)
    for index in set(matched.op_of_label.tolist()) if cpus else ():
        if ops[index].device is None and ops[index].requested_device in cpus:
            ops[index].device = ops[index].requested_device
    measured = apply_timing(profile, ops, matched.op_of_label, several_cpus=bool(cpus))
    ops += measured.replicas
    return measured


def _logical_cpus(ops: Sequence[Op]) -> set[str]:
    """Those that ops asked for, if there are several. A profile calls each of them "CPU:0"."""
    requests = {op.requested_device or "" for op in ops}
    cpus = {name for name in requests if "CPU:" in name and not name.endswith("*")}
    return set() if all(short_device(name).endswith("CPU:0") for name in cpus) else cpus


def place_fused_ops(matched: MatchedOps) -> None:
    for member, root in matched.fused_into.items():
        ran = matched.ops[root].fate in ("ran", "ran_as")
        matched.ops[member].device = matched.ops[root].device if ran else None


def all_devices(ops: Sequence[Op], measured: Sequence[Device]) -> list[Device]:
    """The optimized graphs can place ops on a device of which nothing was measured."""
    idle = {op.device for op in ops if op.device} - {device.name for device in measured}
    return [*measured, *map(Device, sorted(idle))]
