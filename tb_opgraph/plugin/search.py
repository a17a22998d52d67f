"""The one search that all views share: the parameters `q` and `regex`."""

from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.plugin.query import Query


def search_ops(snapshot: Snapshot, query: Query) -> list[Op] | None:
    """The ops whose name, type or layer matches; None if nothing is being searched for."""
    return None
