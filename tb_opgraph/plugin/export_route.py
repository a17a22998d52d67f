"""The one public route: a snapshot as a streamed download, whole or filtered."""

import re
from contextlib import suppress

from werkzeug.wrappers import Response

from tb_opgraph.export.csv_export import csv_chunks
from tb_opgraph.export.json_export import json_chunks
from tb_opgraph.model.errors import NotFoundError
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.plugin.query import Query
from tb_opgraph.plugin.table_routes import read_filter
from tb_opgraph.tables.op_filter import select

FORMATS = {"json": (json_chunks, "application/json"), "csv": (csv_chunks, "text/csv")}
MAX_STEM_CHARACTERS = 120


def export(query: Query) -> Response:
    extension = query.choice("format", FORMATS) or "json"
    write, mimetype = FORMATS[extension]
    snapshot = _current_snapshot(query)
    positions = select(snapshot, read_filter(query)).positions()
    ops = [snapshot.ops[position] for position in positions.tolist()]
    is_whole = len(ops) == len(snapshot.ops)
    step = query.integer("step")
    name = file_name(
        [
            "opgraph",
            snapshot.run,
            snapshot.name,
            "" if step is None else snapshot.steps[0].name,
            "" if is_whole else "filtered",
        ],
        extension,
    )
    return Response(
        write(snapshot, ops),
        mimetype=mimetype,
        headers={"Content-Disposition": f'attachment; filename="{name}"'},
    )


def _current_snapshot(query: Query) -> Snapshot:
    """A script has no reload button: what it leaves open, or names in vain, is looked for anew."""
    if query.optional("snapshot"):
        with suppress(NotFoundError):
            return query.snapshot()
    query.logdir.refresh()
    return query.snapshot()


def file_name(parts: list[str], extension: str) -> str:
    """Only characters that are safe in a header, in a shell and on every file system."""
    words = (re.sub(r"[^A-Za-z0-9]+", "_", part).strip("_") for part in parts)
    return f"{'-'.join(filter(None, words))[:MAX_STEM_CHARACTERS]}.{extension}"
