"""The Compare view. `a_run`, `a_snapshot`, `b_run` and `b_snapshot` name the two sides."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from tb_opgraph.api import compare
from tb_opgraph.comparison.all_runs import Line, side_by_side
from tb_opgraph.comparison.batches import examples_per_step
from tb_opgraph.comparison.columns import (
    MEASURES,
    TableName,
    memory_title,
    row_labels,
    tabulated,
    time_record,
)
from tb_opgraph.comparison.selection import layers_and_blocks, marks_of, select, sorted_by
from tb_opgraph.comparison.wording import describe, how_compared
from tb_opgraph.export.diff_csv import diff_csv_chunks
from tb_opgraph.export.diff_json import diff_json_chunks, finding_records, head_record, row_record
from tb_opgraph.model.comparison import TABLES, Comparison, GroupRow, OpRow
from tb_opgraph.model.errors import LogError, NotFoundError
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.plugin.export_route import file_name
from tb_opgraph.plugin.query import BadParameterError, Query
from tb_opgraph.tables.derived import per_snapshot
from tb_opgraph.tables.measures import headings

MAX_ROWS = 500
MAX_RUNS = 12
WRITERS = {"json": diff_json_chunks, "csv": diff_csv_chunks}
_SUMMARY_TABLES: tuple[TableName, ...] = ("step", "step_parts", "memory")


@per_snapshot
def _against(b: Snapshot, baseline: "weakref.ref[Snapshot]", per_example: bool) -> Comparison:
    """Kept with B, so that one baseline can have many. The caller keeps the baseline alive."""
    a = baseline()
    assert a is not None
    return compare(a, b, per_example=per_example and all(examples_per_step(a, b)))


def _sides(query: Query) -> tuple[Snapshot, Snapshot]:
    """A link outlives its snapshots: one that is gone gives way to its run's default."""

    def side(prefix: str) -> tuple[Snapshot, bool]:
        try:
            return query.whole_snapshot(prefix), bool(query.optional(f"{prefix}snapshot"))
        except NotFoundError:
            return query.loader.snapshot(query.optional(f"{prefix}run") or None, None), False

    (a, is_a_named), (b, is_b_named) = side("a_"), side("b_")
    if (a.run, a.name) == (b.run, b.name) and not (is_a_named and is_b_named):
        # Two snapshots of one run start as older against newer.
        names = [info.name for info in query.logdir.listing(b.run).snapshots if not info.trivial]
        older = names[names.index(b.name) + 1 :] if b.name in names else []
        a = query.loader.snapshot(b.run, older[0]) if older else a
    return a, b


def _compare(query: Query, a: Snapshot, b: Snapshot) -> Comparison:
    per_example = query.flag("per_example")
    key = "compare", id(a), id(b), per_example
    return query.loader.read(key, "Comparing", lambda _: _against(b, weakref.ref(a), per_example))


def compared(query: Query) -> tuple[Comparison, Snapshot, Snapshot]:
    a, b = _sides(query)
    return _compare(query, a, b), a, b


def _comparison(query: Query) -> Comparison:
    return compared(query)[0]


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

    def labels(name: TableName) -> list[str]:
        return row_labels(name, tabulated(comparison, name).rows)

    return {
        **head_record(comparison),
        "how": how_compared(comparison),
        "step": [time_record(row.time) for row in tabulated(comparison, "step").rows],
        "labels": {name: labels(name) for name in _SUMMARY_TABLES},
        "memory_title": memory_title(comparison),
        "phases": [_row(row) for row in comparison.phases],
        "row_counts": {name: len(comparison.table(name)) for name in TABLES},
        "columns": headings(MEASURES["layers"]),
    }


def rows(query: Query) -> object:
    table = query.choice("table", TABLES) or "layers"
    offset, limit = query.integer("offset") or 0, query.integer("limit", MAX_ROWS) or MAX_ROWS
    chosen = select(_comparison(query), table, query.flag("changes_only"), query.search())
    # A sort that was chosen in another table may have no column in this one.
    if (sort := query.optional("sort") or "") in MEASURES[table]:
        chosen = sorted_by(chosen, table, sort, query.flag("descending"))
    return {
        "table": table,
        "row_count": len(chosen),
        "largest_delta_us": max((abs(row.time.delta_us or 0) for row in chosen), default=0),
        "offset": offset,
        "rows": [_row(row) for row in chosen[offset : offset + limit]],
    }


def marks(query: Query) -> object:
    return marks_of(_comparison(query))


def partner(query: Query) -> object:
    """The row of an `op` or a `layer` of one `side`."""
    side = query.choice("side", ("a", "b")) or "b"
    comparison, op = _comparison(query), query.optional("op")
    name = op or query.text("layer")
    among: Sequence[OpRow | GroupRow]
    among = comparison.ops if op else layers_and_blocks(comparison)
    found = next((row for row in among if getattr(row, side) == name), None)
    return {"row": found and _row(found)}


def many(query: Query) -> object:
    """B and each run in `more` against A. `more_snapshot` names a snapshot, or "", for each."""
    more = query.texts("more")
    if len(more) > MAX_RUNS:
        raise BadParameterError(f"At most {MAX_RUNS} more runs can be compared at once.")
    first, a, _ = compared(query)
    names = dict(zip(more, query.texts("more_snapshot"), strict=False))

    def against(run: str) -> Comparison | str:
        """Or why not: one run that was deleted must not cost the others."""
        try:
            known = [info.name for info in query.logdir.listing(run).snapshots]
            other = query.logdir.snapshot(run, names[run] if names.get(run) in known else None)
            if first.per_example and not all(examples_per_step(a, other)):
                return f"Run {run!r} does not say how many examples a step has."
            return _against(other, weakref.ref(a), first.per_example)
        except LogError as error:
            return str(error)

    # One at a time: all of them together may not fit the cache.
    key = "compare_many", id(first), *more, *names.values()
    others = query.loader.read(key, "Comparing", lambda _: [*map(against, more)])
    comparisons = [first, *(each for each in others if isinstance(each, Comparison))]
    lines = side_by_side(comparisons, query.search())
    return {
        "runs": [
            {**asdict(each.b), "summary": each.summary, "findings": finding_records(each)}
            for each in comparisons
        ],
        "failures": [each for each in others if isinstance(each, str)],
        **{section: [_line(line) for line in found] for section, found in lines.items()},
    }


def _line(line: Line) -> object:
    cells = [row and {"status": row.status, "time": time_record(row.time)} for row in line.cells]
    return {"name": line.name, "a_us": line.a_us, "cells": cells}


def download(query: Query) -> object:
    extension = query.choice("format", WRITERS) or "json"
    comparison = _comparison(query)
    return {
        "name": file_name(["opgraph", comparison.a.label, "vs", comparison.b.label], extension),
        "text": b"".join(WRITERS[extension](comparison)).decode(),
    }


ROUTES: dict[str, Callable[[Query], object]] = {
    f"compare_{route.__name__}": route
    for route in (runs, overview, rows, marks, partner, many, download)
}
