"""`tb-opgraph export`."""

import argparse

from tb_opgraph.cli.arguments import Commands, add_snapshot_arguments, open_snapshot
from tb_opgraph.cli.output import write
from tb_opgraph.export.csv_export import csv_chunks
from tb_opgraph.export.json_export import json_chunks


def add_command(commands: Commands) -> argparse.ArgumentParser:
    parser = commands.add_parser("export", help="write every op as JSON or CSV")
    add_snapshot_arguments(parser)
    parser.add_argument(
        "--format", choices=["json", "csv"], help="default: by FILE's name, else json"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    return parser


def run(options: argparse.Namespace) -> int:
    snapshot = open_snapshot(options)
    is_csv = options.format == "csv" or (
        not options.format and (options.output or "").endswith(".csv")
    )
    return write((csv_chunks if is_csv else json_chunks)(snapshot), options.output)
