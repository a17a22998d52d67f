"""`load` and `compare` of the Python API, and how a notebook shows what they return."""

import os

from tb_opgraph.logdir.collector import paused_collector
from tb_opgraph.model.comparison import Comparison
from tb_opgraph.model.snapshot import Snapshot, notebook_html
from tb_opgraph.user_paths import open_snapshot


def load(
    path: str | os.PathLike[str],
    run: str | None = None,
    snapshot: str | None = None,
    *,
    rank: int | None = None,
) -> Snapshot:
    """Open a snapshot of a logdir, a run's folder, a single log file, or an export.

    `run` is needed only if several runs hold ops. The default snapshot is the newest that
    holds a training step, with timing if any has it. Of several ranks it shows the mean, or `rank`
    alone. Raises `LogError` for unusable input.
    """
    return open_snapshot(os.fspath(path), run, snapshot, rank=rank)


def compare(
    a: Snapshot | str | os.PathLike[str],
    b: Snapshot | str | os.PathLike[str],
    *,
    per_example: bool = False,
) -> Comparison:
    """What changed from A to B, in structure, in memory, and in time per step or per example.

    Each side is a snapshot, or a path that `load` opens: a run's folder or an export, for one.
    Raises `LogError` for unusable input.
    """
    from tb_opgraph.comparison import compare_snapshots

    first, second = (side if isinstance(side, Snapshot) else load(side) for side in (a, b))
    with paused_collector():
        return compare_snapshots(first, second, per_example)


@notebook_html.register
def _snapshot_html(snapshot: Snapshot) -> str:
    from tb_opgraph.report.of_snapshot import snapshot_in_notebook

    return snapshot_in_notebook(snapshot)


@notebook_html.register
def _comparison_html(comparison: Comparison) -> str:
    from tb_opgraph.report.of_comparison import comparison_in_notebook

    return comparison_in_notebook(comparison)
