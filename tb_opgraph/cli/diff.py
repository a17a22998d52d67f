"""`tb-opgraph diff`."""

import argparse
import contextlib

from tb_opgraph.cli.arguments import PATH_HELP, Commands, open_side
from tb_opgraph.cli.output import CONDITION_HOLDS, DONE, complain, drop_output, print_text, write


def add_command(commands: Commands) -> argparse.ArgumentParser:
    diff = commands.add_parser("diff", help="show what changed from A to B, and what that cost")
    for side in "ab":
        diff.add_argument(f"path_{side}", metavar=f"PATH_{side.upper()}", help=PATH_HELP)
        diff.add_argument(f"--run-{side}", metavar="RUN", help="needed only among several runs")
        diff.add_argument(f"--snapshot-{side}", metavar="SNAPSHOT", help="default: the newest")
    formats = diff.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print every row as JSON")
    formats.add_argument("--csv", action="store_true", help="print every row as CSV")
    diff.add_argument(
        "--fail-if-slower",
        metavar="PERCENT",
        type=_percentage,
        help="exit with 1 if a step of B is slower by more than this, beyond noise",
    )
    return diff


def run(options: argparse.Namespace) -> int:
    # Imported here, so that the other commands start sooner.
    from tb_opgraph.comparison import compare_snapshots
    from tb_opgraph.comparison.gate import slowdown_beyond
    from tb_opgraph.export.diff_csv import diff_csv_chunks
    from tb_opgraph.export.diff_json import diff_json_chunks
    from tb_opgraph.terminal.diff import diff_text, slowdown_text

    a = open_side("a", options.path_a, options.run_a, options.snapshot_a)
    b = open_side("b", options.path_b, options.run_b, options.snapshot_b)
    allowed = options.fail_if_slower
    slowdown = None if allowed is None else slowdown_beyond(a, b, allowed)
    comparison = compare_snapshots(a, b)
    try:
        if options.json or options.csv:
            write((diff_json_chunks if options.json else diff_csv_chunks)(comparison))
        else:
            print_text(diff_text(comparison, options.path_a, options.path_b))
    except BrokenPipeError:  # a check fails even if `head` has seen enough
        drop_output()
    if slowdown is None:
        return DONE
    complain(slowdown_text(*slowdown, allowed))
    return CONDITION_HOLDS


def _percentage(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (value := float(text.removesuffix("%"))) < float("inf"):
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a percentage of 0 or more")
