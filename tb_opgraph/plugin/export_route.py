"""The one public route: a snapshot as a streamed download, whole or filtered."""

import re
from collections.abc import Iterable
from contextlib import suppress

from werkzeug.wrappers import Response

from tb_opgraph.export.csv_export import csv_chunks
from tb_opgraph.export.json_export import json_chunks
from tb_opgraph.model.errors import NotFoundError
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.plugin.query import Query
from tb_opgraph.plugin.table_routes import read_filter
from tb_opgraph.report.of_snapshot import snapshot_report
from tb_opgraph.tables.op_filter import select

WRITERS = {"json": json_chunks, "csv": csv_chunks}
MEDIA_TYPES = {"json": "application/json", "csv": "text/csv", "html": "text/html"}
MAX_STEM_CHARACTERS = 120


def export(query: Query) -> Response:
    extension = query.choice("format", MEDIA_TYPES) or "json"
    snapshot = _current_snapshot(query)
    step = "" if query.integer("step") is None else snapshot.steps[0].name
    rank = "" if (number := query.integer("rank")) is None else f"rank{number}"
    parts = ["opgraph", snapshot.run, snapshot.name, rank, step]
    if extension == "html":
        return attachment([snapshot_report(snapshot)], parts, extension)
    positions = select(snapshot, read_filter(query)).positions()
    ops = [snapshot.ops[position] for position in positions.tolist()]
    parts.append("filtered" * (len(ops) < len(snapshot.ops)))
    return attachment(WRITERS[extension](snapshot, ops), parts, extension)


def attachment(chunks: Iterable[bytes], name_parts: list[str], extension: str) -> Response:
    disposition = f'attachment; filename="{file_name(name_parts, extension)}"'
    return Response(
        chunks, mimetype=MEDIA_TYPES[extension], headers={"Content-Disposition": disposition}
    )


def _current_snapshot(query: Query) -> Snapshot:
    """A script has no reload button: what it leaves open, or names in vain, is looked for anew."""
    find = query.whole_snapshot if query.integer("step") is None else query.snapshot
    if query.optional("snapshot"):
        with suppress(NotFoundError):
            return find()
    query.logdir.refresh()
    return find()


def file_name(parts: list[str], extension: str) -> str:
    """Only characters that are safe in a header, in a shell and on every file system."""
    words = (re.sub(r"[^A-Za-z0-9]+", "_", part).strip("_") for part in parts)
    return f"{'-'.join(filter(None, words))[:MAX_STEM_CHARACTERS]}.{extension}"
