"""The time and the devices that a box stands for."""

import numpy as np

from tb_opgraph.drawing.boxes import Box
from tb_opgraph.drawing.build import Hierarchy
from tb_opgraph.model.device_names import short_device
from tb_opgraph.model.phase import PHASES, Phase
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.tables.op_index import op_index, summed
from tb_opgraph.tables.sums import Positions


def _borne(box: Box, hierarchy: Hierarchy) -> Positions:
    bearers = hierarchy.bearers
    return np.flatnonzero((bearers >= box.number) & (bearers < box.number + box.size))


def box_times_us(box: Box, hierarchy: Hierarchy, snapshot: Snapshot) -> dict[Phase, float]:
    """Self time per step, for the phases that have any. `snapshot` may be one step."""
    index = op_index(snapshot)
    times = summed(index.groups("phase", _borne(box, hierarchy)), "self")
    by_phase = dict(zip(index.categories("phase").values, times, strict=True))
    return {phase: us for phase in PHASES if (us := by_phase.get(phase)) is not None}


def critical_by_box(snapshot: Snapshot, hierarchy: Hierarchy) -> dict[str, float]:
    """Time per step on the critical path, by the box's number, for those that have any."""
    boxes, bearers = hierarchy.boxes.values(), hierarchy.bearers
    by_op = np.nan_to_num(op_index(snapshot).numbers("critical")) * (bearers >= 0)
    # The boxes inside a box follow it, so its time is a difference of two running sums.
    before = np.bincount(bearers + 1, by_op, len(boxes) + 1).cumsum().tolist()
    times = ((box.number, before[box.number + box.size] - before[box.number]) for box in boxes)
    return {str(number): rounded for number, us in times if (rounded := round(us, 3))}


def box_devices(box: Box, hierarchy: Hierarchy, snapshot: Snapshot) -> list[str]:
    """Where its work ran. A read or a send at the other end of a transfer is not its work."""
    index, borne = op_index(snapshot), _borne(box, hierarchy)
    working = borne[~index.only_moves[borne]]
    devices = index.categories("device")
    codes = np.unique(devices.codes[working if len(working) else borne]).tolist()
    return sorted({short_device(name) for code in codes if (name := devices.values[code])})
