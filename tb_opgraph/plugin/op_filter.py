"""The ops that a request asks for. The table and the export choose them in the same way."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tb_opgraph.model.errors import NotFoundError
from tb_opgraph.model.phase import PHASES
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.plugin.columns import COLUMNS
from tb_opgraph.plugin.op_index import Mask, OpIndex, Positions, op_index
from tb_opgraph.plugin.query import Query
from tb_opgraph.plugin.search import search_mask

SORTABLE = [key for key, column in COLUMNS.items() if column.sortable]
EXACT_FILTERS = {
    "type": "type",
    "device": "device",
    "requested_device": "requested_device",
    "own_layer": "layer",
}


@dataclass(frozen=True)
class OpFilter:
    """Phase and plumbing are kept apart, as the table counts what each of them leaves out."""

    index: OpIndex
    matching: Mask
    in_phase: Mask
    hidden: Mask
    sort: str | None
    descending: bool

    def positions(self) -> Positions:
        chosen = np.flatnonzero(self.matching & self.in_phase & ~self.hidden)
        return chosen if self.sort is None else self.index.sort(chosen, self.sort, self.descending)


def read_filter(snapshot: Snapshot, query: Query) -> OpFilter:
    index = op_index(snapshot)
    matching = np.ones(len(snapshot.ops), dtype=bool)
    for condition in _conditions(snapshot, query):
        matching &= condition
    phase = query.choice("phase", PHASES)
    hide = query.choice("plumbing", ("show", "hide")) == "hide"
    return OpFilter(
        index,
        matching,
        in_phase=index.categories("phase").where(lambda value: phase in (None, value)),
        hidden=index.is_plumbing & hide,
        sort=query.choice("sort", SORTABLE),
        descending=query.choice("order", ("asc", "desc")) == "desc",
    )


def is_inside(layer: str | None, outer: str) -> bool:
    """An empty `outer` stands for the ops without a layer."""
    if not layer or not outer:
        return not layer and not outer
    return layer == outer or layer.startswith(outer + "/")


def _conditions(snapshot: Snapshot, query: Query) -> Iterator[Mask]:
    index = op_index(snapshot)
    for parameter, column in EXACT_FILTERS.items():
        if (wanted := query.optional(parameter)) is not None:
            yield _equals(index, column, wanted)
    if (outer := query.optional("layer")) is not None:
        yield index.categories("layer").where(lambda layer: is_inside(layer, outer))
    if (number := query.integer("finding")) is not None:
        findings = query.whole_snapshot().findings
        if number >= len(findings):
            raise NotFoundError(f"There is no finding {number}: the snapshot has {len(findings)}.")
        names = set(findings[number].ops)
        yield np.array([op.name in names for op in snapshot.ops], dtype=bool)
    if (found := search_mask(snapshot, query)) is not None:
        yield found


def _equals(index: OpIndex, column: str, wanted: str) -> Mask:
    """An empty value asks for the ops that have none."""
    return index.categories(column).where(lambda value: (value or "") == wanted)
