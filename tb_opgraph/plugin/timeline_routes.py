"""The Timeline view."""

from tb_opgraph.drawing.timeline import step_timeline
from tb_opgraph.model.errors import NotFoundError
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.plugin.loader import Progress
from tb_opgraph.plugin.query import BadParameterError, Query
from tb_opgraph.tables.ranks import typical_and_latest

# The page offers no more: see frontend/src/views/timeline/RankChoice.tsx.
MAX_RANKS = 16


def timeline(query: Query) -> object:
    snapshot, step = query.whole_snapshot(), query.integer("step")
    numbers, is_critical = _chosen_ranks(query, snapshot), query.flag("critical")

    def draw(progress: Progress) -> object:
        ranks: list[Snapshot] = []
        for number in numbers:
            progress(f"Reading rank {number}", len(ranks) / len(numbers))
            ranks.append(query.logdir.snapshot(snapshot.run, snapshot.name, rank=number))
        return step_timeline(snapshot, step, ranks, with_critical_path=is_critical)

    key = "timeline", snapshot, step, numbers, is_critical
    return query.loader.read(key, "Laying out the step", draw)


def _chosen_ranks(query: Query, job: Snapshot) -> tuple[int, ...]:
    if not job.ranks:
        return ()
    known = {str(each.rank): each.rank for each in job.ranks}
    asked = dict.fromkeys(filter(None, (query.optional("ranks") or "").split(",")))
    if len(asked) > MAX_RANKS:
        raise BadParameterError(f"The timeline shows at most {MAX_RANKS} ranks at once.")
    if unknown := [text for text in asked if text not in known]:
        raise NotFoundError(f"The job has no trace of rank {unknown[0]!r}.")
    return tuple(known[text] for text in asked) or tuple(
        each.rank for each in typical_and_latest(job.ranks)
    )


def timeline_search(query: Query) -> object:
    """The names of the timed ops that match the search."""
    return [op.name for op in query.search().ops(query.whole_snapshot()) or () if op.timing]
