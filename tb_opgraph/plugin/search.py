from collections.abc import Sequence

from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.plugin.query import Query
from tb_opgraph.tables.sums import Mask


def search_ops(snapshot: Snapshot, query: Query) -> list[Op] | None:
    return query.search().ops(snapshot)


def matching(texts: Sequence[str], query: Query) -> Mask | None:
    return query.search().matching(texts)
