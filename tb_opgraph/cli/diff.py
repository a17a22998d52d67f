"""`tb-opgraph diff`."""

import argparse
import contextlib
import os
from typing import TYPE_CHECKING

from tb_opgraph.cli.arguments import PATH_HELP, Commands, add_rank_arguments, open_side
from tb_opgraph.cli.output import (
    CONDITION_HOLDS,
    DONE,
    UNUSABLE_INPUT,
    complain,
    drop_output,
    print_text,
    write,
)
from tb_opgraph.model.errors import LogError

if TYPE_CHECKING:
    from tb_opgraph.model.snapshot import Snapshot


def add_command(commands: Commands) -> argparse.ArgumentParser:
    diff = commands.add_parser("diff", help="show what changed from A to B, and what that cost")
    for side in "ab":
        diff.add_argument(f"path_{side}", metavar=f"PATH_{side.upper()}", help=PATH_HELP)
        diff.add_argument(f"--run-{side}", metavar="RUN", help="needed only among several runs")
        diff.add_argument(f"--snapshot-{side}", metavar="SNAPSHOT", help="default: the newest")
    add_rank_arguments(diff)
    formats = diff.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print every row as JSON")
    formats.add_argument("--csv", action="store_true", help="print every row as CSV")
    diff.add_argument(
        "--per-example", action="store_true", help="divide times by the examples in a step"
    )
    diff.add_argument(
        "--fail-if-slower",
        metavar="PERCENT",
        type=_percentage,
        help="exit with 1 if B's step is slower by more than this, or with 2 if in doubt",
    )
    diff.add_argument(
        "--fail-if-memory-grows",
        metavar="PERCENT",
        type=_percentage,
        help="exit with 1 if B's peak memory is higher by more than this",
    )
    return diff


def run(options: argparse.Namespace) -> int:
    from tb_opgraph.api import compare
    from tb_opgraph.comparison.check import PASSED, check_memory, check_time, repeated_step_times
    from tb_opgraph.export.diff_csv import diff_csv_chunks
    from tb_opgraph.export.diff_json import diff_json_chunks
    from tb_opgraph.terminal.diff import diff_text
    from tb_opgraph.user_paths import older_snapshots

    slower, grows = options.fail_if_slower, options.fail_if_memory_grows
    sides, step_times = [], []
    for side in "ab":
        path, run, name = (getattr(options, f"{o}_{side}") for o in ("path", "run", "snapshot"))
        sides.append(loaded := open_side(options, side, path, run, name))
        if slower is not None or grows is not None:
            _check_side(side.upper(), loaded, path, run, options)
        older = older_snapshots(path, loaded, options.rank, options.scheduler) if not name else ()
        step_times.append(repeated_step_times(loaded, older))
    a, b = sides
    comparison = compare(a, b, per_example=options.per_example)
    repeats = zip(*step_times, strict=False)
    rulings = [
        PASSED if slower is None else check_time(comparison, a, b, slower, repeats),
        PASSED if grows is None else check_memory(comparison, a, b, grows),
    ]
    try:
        if options.json or options.csv:
            write((diff_json_chunks if options.json else diff_csv_chunks)(comparison))
        else:
            print_text(diff_text(comparison, options.path_a, options.path_b))
    except BrokenPipeError:  # a check fails even if `head` has seen enough
        drop_output()
    for message in filter(None, (ruling.message for ruling in rulings)):
        complain(message)
    outcomes = {ruling.outcome for ruling in rulings}
    if "fails" in outcomes:
        return CONDITION_HOLDS
    return UNUSABLE_INPUT if "undecided" in outcomes else DONE


def _check_side(
    letter: str, loaded: "Snapshot", path: str, run: str | None, options: argparse.Namespace
) -> None:
    """Raises unless a check can go by `loaded`, which is what `path` and `run` gave."""
    from tb_opgraph.comparison.check import check_timed, check_whole
    from tb_opgraph.logdir import Logdir, files

    check_whole(letter, loaded, is_one_rank=options.rank is not None)
    logdir = Logdir.at(path)
    is_file = files.single_file(os.path.expanduser(path)) is not None
    if run is None and not is_file:
        # The only run that could be opened need not be the one that the user means.
        others = [logdir.listing(each) for each in logdir.runs() if each != loaded.run]
        lost = [finding for each in others if not each.default for finding in each.damage]
        if lost := [finding for finding in lost if finding not in loaded.findings]:
            raise LogError(
                f"cannot check {letter}: {lost[0].message} If run {loaded.run!r} is meant, "
                f"name it with --run-{letter.lower()}."
            )
    if options.fail_if_slower is not None:
        is_named = is_file or loaded.step_us
        graph_file = None if is_named else logdir.graph_file(loaded.run, loaded.name)
        check_timed(letter, loaded, files.printable(graph_file or path))


def _percentage(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (value := float(text.removesuffix("%"))) < float("inf"):
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a percentage of 0 or more")
