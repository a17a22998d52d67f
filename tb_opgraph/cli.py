"""The `tb-opgraph` command."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterable, Sequence

import orjson

from tb_opgraph.export.csv_export import csv_chunks
from tb_opgraph.export.json_export import json_chunks
from tb_opgraph.logdir import Logdir
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.listing import RunListing, SnapshotInfo
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.opening import listings, load, open_path
from tb_opgraph.terminal.summary import listing_text, summary_text
from tb_opgraph.terminal.text import findings_text, safe

DONE, CONDITION_HOLDS, UNUSABLE_INPUT = 0, 1, 2
_PATH_HELP = "a logdir, a run's folder, a single log file, or an export"


def main(arguments: Sequence[str] | None = None) -> int:
    return _execute(_parser().parse_args(arguments))


def _execute(options: argparse.Namespace) -> int:
    try:
        status: int = options.command(options)
    except LogError as error:
        print(f"tb-opgraph: {safe(str(error), keep_lines=True)}", file=sys.stderr)
        return UNUSABLE_INPUT
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        _drop_output()
        return DONE
    return status


def run_and_exit() -> None:
    """Ends the process without freeing the snapshot's objects one by one."""
    options = _parser().parse_args()
    status = _execute(options)
    sys.stderr.flush()
    os._exit(status)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tb-opgraph",
        description="See every op of a TensorFlow training step.",
        epilog="Exit status: 0 done, 1 a --fail-if condition holds, 2 unusable input.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    listing = commands.add_parser("list", help="list the runs and snapshots")
    listing.add_argument("path", metavar="PATH", help=_PATH_HELP)
    listing.add_argument("--json", action="store_true", help="print JSON")
    listing.add_argument("--all", action="store_true", help="also list set-up and one-op graphs")
    listing.set_defaults(command=_list)

    summary = commands.add_parser("summary", help="show where a step's time goes")
    _add_snapshot_arguments(summary)
    summary.set_defaults(command=_summary)

    export = commands.add_parser("export", help="write every op as JSON or CSV")
    _add_snapshot_arguments(export)
    export.add_argument(
        "--format", choices=["json", "csv"], help="default: by FILE's name, else json"
    )
    export.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    export.set_defaults(command=_export)

    diff = commands.add_parser("diff", help="show what changed from A to B, and what that cost")
    for side in "ab":
        diff.add_argument(f"path_{side}", metavar=f"PATH_{side.upper()}", help=_PATH_HELP)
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
    diff.set_defaults(command=_diff)
    return parser


def _add_snapshot_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=_PATH_HELP)
    parser.add_argument("--run", help="needed only if several runs hold snapshots")
    parser.add_argument("--snapshot", help="default: the newest training step, with timing if any")


def _percentage(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (value := float(text.removesuffix("%"))) < float("inf"):
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a percentage of 0 or more")


def _list(options: argparse.Namespace) -> int:
    source = open_path(options.path)
    if isinstance(source, Logdir):
        found = listings(source)
        # A run of scalars beside runs with snapshots needs no explaining.
        findings = [*source.findings(), *(f for each in found for f in each.findings)]
        if text := findings_text(
            f for f in findings if f.code not in ("no_graph_logged", "profiles_of_other_runs")
        ):
            print(text, file=sys.stderr)
    else:
        has_graph = any(op.origin == "graph" for op in source.ops)
        has_backward = any(op.phase == "backward" for op in source.ops)
        info = SnapshotInfo(source.name, has_graph, bool(source.steps), has_backward, None, None)
        found = [RunListing(source.run, [info], [])]
    if not options.json:
        return _print(listing_text(found, options.all))
    records = [
        {
            "run": listing.run,
            "snapshot": info.name,
            "has_graph": info.has_graph,
            "has_backward": info.has_backward,
            "has_timing": info.has_timing,
            "trivial": info.trivial,
        }
        for listing in found
        for info in listing.snapshots
        if options.all or not info.trivial
    ]
    return _write([orjson.dumps(records, option=orjson.OPT_INDENT_2), b"\n"])


def _open(options: argparse.Namespace) -> Snapshot:
    snapshot = load(options.path, options.run, options.snapshot)
    options.kept_until_exit = snapshot
    return snapshot


def _summary(options: argparse.Namespace) -> int:
    return _print(summary_text(_open(options)))


def _export(options: argparse.Namespace) -> int:
    snapshot = _open(options)
    is_csv = options.format == "csv" or (
        not options.format and (options.output or "").endswith(".csv")
    )
    return _write((csv_chunks if is_csv else json_chunks)(snapshot), options.output)


def _diff(options: argparse.Namespace) -> int:
    # Imported here, so that the other commands start sooner.
    from tb_opgraph.comparison import compare_snapshots
    from tb_opgraph.comparison.gate import slowdown_beyond
    from tb_opgraph.export.diff_csv import diff_csv_chunks
    from tb_opgraph.export.diff_json import diff_json_chunks
    from tb_opgraph.terminal.diff import diff_text, slowdown_text

    a = _load_side("a", options.path_a, options.run_a, options.snapshot_a)
    b = _load_side("b", options.path_b, options.run_b, options.snapshot_b)
    allowed = options.fail_if_slower
    slowdown = None if allowed is None else slowdown_beyond(a, b, allowed)
    comparison = compare_snapshots(a, b)
    try:
        if options.json or options.csv:
            _write((diff_json_chunks if options.json else diff_csv_chunks)(comparison))
        else:
            _print(diff_text(comparison, options.path_a, options.path_b))
    except BrokenPipeError:  # a check fails even if `head` has seen enough
        _drop_output()
    if slowdown is None:
        return DONE
    print(f"tb-opgraph: {slowdown_text(*slowdown, allowed)}", file=sys.stderr)
    return CONDITION_HOLDS


def _load_side(side: str, path: str, run: str | None, snapshot: str | None) -> Snapshot:
    try:
        return load(path, run, snapshot)
    except LogError as error:
        raise LogError(str(error).replace("with --run,", f"with --run-{side},")) from None


def _drop_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _print(text: str) -> int:
    return _write([text.encode(sys.stdout.encoding or "utf-8", "backslashreplace")])


def _write(chunks: Iterable[bytes], path: str | None = None) -> int:
    if path in (None, "-"):
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
    else:
        _write_file(chunks, path or "")
    return DONE


def _write_file(chunks: Iterable[bytes], path: str) -> None:
    """An earlier file, a team's baseline perhaps, is replaced only by a whole new one."""
    target = os.path.realpath(path)
    is_special = os.path.exists(path) and not os.path.isfile(path)
    partial = path if is_special else f"{target}.{os.getpid()}.partial"
    try:
        with open(partial, "wb") as file:
            file.writelines(chunks)
        if not is_special:
            os.replace(partial, target)
    except OSError as error:
        raise LogError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not is_special:
            with contextlib.suppress(OSError):
                os.remove(partial)
