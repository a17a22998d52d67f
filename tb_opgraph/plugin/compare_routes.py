"""The Compare view. `a_run`, `a_snapshot`, `b_run` and `b_snapshot` name the two sides."""

import weakref
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from tb_opgraph.comparing import compare
from tb_opgraph.comparison.all_runs import side_by_side
from tb_opgraph.comparison.columns import columns_of, sorted_by
from tb_opgraph.comparison.wording import describe
from tb_opgraph.export.diff_csv import diff_csv_chunks
from tb_opgraph.export.diff_json import diff_json_chunks, head_record, row_record
from tb_opgraph.model.comparison import TABLES, Comparison, GroupRow, OpRow, Row
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.plugin.derived import per_snapshot
from tb_opgraph.plugin.export_route import file_name
from tb_opgraph.plugin.query import BadParameterError, Query
from tb_opgraph.plugin.search import matching

MAX_ROWS = 500
MAX_RUNS = 12
WRITERS = {"json": diff_json_chunks, "csv": diff_csv_chunks}


@per_snapshot
def _against(b: Snapshot, baseline: "weakref.ref[Snapshot]") -> Comparison:
    """Kept with B, so that one baseline can have many. The caller keeps the baseline alive."""
    a = baseline()
    assert a is not None
    return compare(a, b)


def _compare(query: Query, a: Snapshot, b: Snapshot) -> Comparison:
    key = ("compare", id(a), id(b))
    return query.loader.read(key, "Comparing", lambda _: _against(b, weakref.ref(a)))


def _comparison(query: Query) -> Comparison:
    return _compare(query, query.whole_snapshot("a_"), query.whole_snapshot("b_"))


def _row(row: OpRow | GroupRow) -> dict[str, Any]:
    return {**row_record(row), "changes": describe(row.changes)}


def runs(query: Query) -> object:
    """Those with something to compare."""

    def has_step(run: str) -> bool:
        try:
            default = query.logdir.listing(run).default
        except LogError:
            return False
        return default is not None and (default.has_graph or default.has_timing)

    def read(_: object) -> object:
        return {"runs": list(filter(has_step, query.logdir.runs()))}

    return query.loader.read("compare_runs", "Looking for runs to compare", read)


def overview(query: Query) -> object:
    comparison = _comparison(query)
    return {
        **head_record(comparison),
        "phases": [_row(row) for row in comparison.phases],
        "row_counts": {name: len(comparison.table(name)) for name in TABLES},
    }


def rows(query: Query) -> object:
    table = query.choice("table", TABLES) or "layers"
    sort, descending = (
        query.choice("sort", [column.key for column in columns_of(table)]),
        query.flag("descending"),
    )
    offset, limit = query.integer("offset") or 0, query.integer("limit", MAX_ROWS) or MAX_ROWS
    chosen: Sequence[OpRow | GroupRow] = _comparison(query).table(table)
    if query.flag("changes_only"):
        chosen = [row for row in chosen if row.has_changed]
    if query.optional("q"):
        chosen = _searched(chosen, query)
    if sort:
        chosen = sorted_by(chosen, sort, descending)
    return {
        "table": table,
        "row_count": len(chosen),
        "largest_delta_us": max((abs(row.time.delta_us or 0) for row in chosen), default=0),
        "offset": offset,
        "rows": [_row(row) for row in chosen[offset : offset + limit]],
    }


def _searched(rows: Sequence[OpRow | GroupRow], query: Query) -> Sequence[OpRow | GroupRow]:
    def text(row: Row, name: str | None) -> str:
        if isinstance(row, OpRow) and not query.flag("regex"):
            return f"{name or ''} {row.type} {row.layer or ''}"
        return name or ""

    found = matching([text(row, name) for row in rows for name in (row.a, row.b)], query)
    return rows if found is None else list(compress(rows, found[::2] | found[1::2]))


def marks(query: Query) -> object:
    """What to colour in the graphs: [name in A, name in B, status, verdict, percent]."""
    comparison = _comparison(query)

    def changed(rows: Sequence[Row]) -> list[object]:
        return [
            (row.a, row.b, row.status, row.time.verdict, row.time.percent)
            for row in rows
            if row.has_changed
        ]

    blocks = {(row.a, row.b) for row in comparison.blocks}
    layers = [row for row in comparison.layers if (row.a, row.b) not in blocks]
    return {
        "ops": changed(comparison.ops),
        "layers": changed([*layers, *comparison.blocks]),
        "phases": changed(comparison.phases),
    }


def partner(query: Query) -> object:
    """The row of an `op` or a `layer` of one `side`."""
    side = query.choice("side", ("a", "b")) or "b"
    comparison, op = _comparison(query), query.optional("op")
    name = op or query.text("layer")
    among: Sequence[OpRow | GroupRow]
    among = comparison.ops if op else [*comparison.blocks, *comparison.layers]
    found = next((row for row in among if getattr(row, side) == name), None)
    return {"row": found and _row(found)}


def many(query: Query) -> object:
    """Phases and layers of B and of each run in `more`, against the baseline A."""
    more = query.texts("more")
    if len(more) > MAX_RUNS:
        raise BadParameterError(f"At most {MAX_RUNS} more runs can be compared at once.")
    a, b = query.whole_snapshot("a_"), query.whole_snapshot("b_")

    def read(_: object) -> object:
        # One at a time: all of them together may not fit the cache.
        others = (query.logdir.snapshot(run) for run in more)
        baseline = weakref.ref(a)
        return side_by_side([_against(b, baseline), *(_against(s, baseline) for s in others)])

    return query.loader.read(("compare_many", id(a), id(b), *more), "Comparing", read)


def download(query: Query) -> object:
    extension = query.choice("format", WRITERS) or "json"
    comparison = _comparison(query)
    return {
        "name": file_name(["opgraph", comparison.a.run, "vs", comparison.b.run], extension),
        "text": b"".join(WRITERS[extension](comparison)).decode(),
    }


ROUTES: dict[str, Callable[[Query], object]] = {
    f"compare_{route.__name__}": route
    for route in (runs, overview, rows, marks, partner, many, download)
}
