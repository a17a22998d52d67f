"""The route of the Memory view."""

from tb_opgraph.plugin.query import Query
from tb_opgraph.tables.memory import memory_view

_MIB = 1 << 20


def memory(query: Query) -> object:
    capacity = (query.integer("capacity_mib") or 0) * _MIB
    return memory_view(query.whole_snapshot(), query.optional("device"), capacity, query.search())
