"""`tb-opgraph export`."""

import argparse

from tb_opgraph.cli.arguments import Commands, add_snapshot_arguments, open_snapshot
from tb_opgraph.cli.output import check_target, extension_of, warn, write
from tb_opgraph.model.errors import LogError


def add_command(commands: Commands) -> argparse.ArgumentParser:
    parser = commands.add_parser("export", help="write every op as JSON or CSV")
    add_snapshot_arguments(parser)
    parser.add_argument(
        "--format", choices=["json", "csv"], help="default: by FILE's name, else json"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    return parser


def run(options: argparse.Namespace) -> int:
    from tb_opgraph.export.csv_export import csv_chunks
    from tb_opgraph.export.json_export import json_chunks

    extension = extension_of(options.output)
    if extension in (".html", ".htm") and not options.format:
        raise LogError(
            f"export writes JSON or CSV. For a page: tb-opgraph report PATH -o {options.output}"
        )
    check_target(options.output)
    is_csv = options.format == "csv" if options.format else extension == ".csv"
    snapshot = open_snapshot(options)
    # Whoever stores a baseline should learn now that its log was damaged.
    warn(f for f in snapshot.findings if f.severity == "warning" and f.saves_us is None)
    return write((csv_chunks if is_csv else json_chunks)(snapshot), options.output)
