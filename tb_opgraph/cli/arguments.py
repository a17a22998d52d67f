"""The arguments that name a snapshot, which several commands share."""

import argparse
from typing import TypeAlias

from tb_opgraph import user_paths
from tb_opgraph.cli.progress import progress_line
from tb_opgraph.logdir.forked import can_fork
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.snapshot import Snapshot

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
PATH_HELP = "a logdir, a run's folder, a single log file, or an export"


def add_snapshot_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    parser.add_argument("--run", help="needed only if several runs hold ops")
    parser.add_argument("--snapshot", help="default: the newest training step, with timing if any")
    add_rank_arguments(parser)


def add_rank_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rank", type=int, metavar="N", help="show this rank alone")
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="read the ranks on the Dask cluster at this address"
    )


def open_snapshot(options: argparse.Namespace) -> Snapshot:
    snapshot = _load(options.path, options.run, options.snapshot, options.rank, options.scheduler)
    options.kept_until_exit = snapshot
    return snapshot


def open_side(
    side: str,
    path: str,
    run: str | None,
    snapshot: str | None,
    rank: int | None = None,
    scheduler: str | None = None,
) -> Snapshot:
    """One of two snapshots, whose flags end in "-a" or "-b"."""
    try:
        return _load(path, run, snapshot, rank, scheduler)
    except LogError as error:
        raise LogError(str(error).replace("with --run,", f"with --run-{side},")) from None


def _load(
    path: str,
    run: str | None,
    snapshot: str | None,
    rank: int | None = None,
    scheduler: str | None = None,
) -> Snapshot:
    forks = can_fork()  # before the line's thread starts, which the child has no use for
    with progress_line() as progress:
        return user_paths.open_snapshot(
            path, run, snapshot, progress, forks, rank=rank, scheduler=scheduler
        )
