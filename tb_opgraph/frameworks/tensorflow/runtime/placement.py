"""Where ops really ran."""

from tb_opgraph.frameworks.tensorflow.op_types import PLUMBING
from tb_opgraph.frameworks.tensorflow.runtime.joining import Joined
from tb_opgraph.model.device_names import canonical_device, short_device
from tb_opgraph.model.profile import Indices
from tb_opgraph.model.snapshot import Op


def place_ops(joined: Joined) -> None:
    """Real devices and types, as the optimized graphs give them."""
    for index, node in joined.runtime_nodes.items():
        op = joined.ops[index]
        op.device = canonical_device(node.device) if node.device else None
        if node.type != op.type and op.type not in PLUMBING:
            op.ran_as = node.type


def place_on_logical_cpus(joined: Joined, timed: Indices) -> list[Op]:
    """A CPU profile calls every logical CPU "CPU:0", which says nothing if there are several.

    An op that asked for one of them and ran on the host is on that one. Returns the other ops.
    """
    requests = {op.requested_device or "" for op in joined.ops}
    cpus = {name for name in requests if "CPU:" in name and not name.endswith("*")}
    if all(short_device(name).endswith("CPU:0") for name in cpus):
        return []
    unplaced = [op for index in set(timed.tolist()) if (op := joined.ops[index]).device is None]
    for op in unplaced:
        op.device = op.requested_device if op.requested_device in cpus else None
    return [op for op in unplaced if op.device is None]
