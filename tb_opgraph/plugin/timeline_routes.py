"""The Timeline view."""

from tb_opgraph.drawing.timeline import step_timeline
from tb_opgraph.plugin.query import Query


def timeline(query: Query) -> object:
    step = query.integer("step")
    return step_timeline(query.whole_snapshot(), step)


def timeline_search(query: Query) -> object:
    """The names of the timed ops that match the search."""
    return [op.name for op in query.search().ops(query.whole_snapshot()) or () if op.timing]
