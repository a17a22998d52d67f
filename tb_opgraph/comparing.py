"""From two things that a user gave to their comparison."""

import os

from tb_opgraph.comparison import compare_snapshots
from tb_opgraph.logdir.collector import paused_collector
from tb_opgraph.model.comparison import Comparison
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.opening import load


def compare(
    a: Snapshot | str | os.PathLike[str], b: Snapshot | str | os.PathLike[str]
) -> Comparison:
    """What changed from A to B, in structure and in time per step.

    Each side is a snapshot, or a path that `load` opens: a run's folder or an export, for one.
    Raises `LogError` for unusable input.
    """
    first, second = (side if isinstance(side, Snapshot) else load(side) for side in (a, b))
    with paused_collector():
        return compare_snapshots(first, second)
