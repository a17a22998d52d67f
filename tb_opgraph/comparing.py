"""From two things that a user gave to their comparison."""

import os

from tb_opgraph.comparison import compare_snapshots
from tb_opgraph.comparison.gate import DAMAGE, check_timed, check_whole
from tb_opgraph.logdir import Logdir, files
from tb_opgraph.logdir.collector import paused_collector
from tb_opgraph.model.comparison import Comparison
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.opening import load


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
    first, second = (side if isinstance(side, Snapshot) else load(side) for side in (a, b))
    with paused_collector():
        return compare_snapshots(first, second, per_example)


def check_side(
    letter: str, loaded: Snapshot, path: str, run: str | None, name: str | None, needs_timing: bool
) -> None:
    """Raises unless a check can go by `loaded`, which is what `path`, `run` and `name` gave."""
    check_whole(letter, loaded, is_named=name is not None)
    logdir = Logdir.at(path)
    is_file = files.single_file(os.path.expanduser(path)) is not None
    if run is None and not is_file:
        # The only run that could be opened need not be the one that the user means.
        others = [logdir.listing(each) for each in logdir.runs() if each != loaded.run]
        lost = [f for each in others if not each.default for f in each.findings if f.code in DAMAGE]
        if lost := [f for f in lost if f not in loaded.findings]:
            raise LogError(
                f"cannot check {letter}: {lost[0].message} If run {loaded.run!r} is meant, "
                f"name it with --run-{letter.lower()}."
            )
    if needs_timing:
        is_timed = any(op.timing for op in loaded.ops)
        graph_file = None if is_file or is_timed else logdir.graph_file(loaded.run, loaded.name)
        check_timed(letter, loaded, files.printable(graph_file or path))
