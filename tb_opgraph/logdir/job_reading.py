"""Reads the ranks of a job one by one: in this process, in a pool, or on a Dask cluster."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

from tb_opgraph.analysis.ranks.job import REPLAYED_RANKS
from tb_opgraph.analysis.ranks.summary import RankSummary
from tb_opgraph.building import ExplainedRank, snapshot_of_job
from tb_opgraph.logdir.collector import paused_collector
from tb_opgraph.logdir.executors import results_of
from tb_opgraph.logdir.files import File
from tb_opgraph.logdir.items import ItemReader
from tb_opgraph.logdir.plans import Plan
from tb_opgraph.logdir.profiles import ProfileReader
from tb_opgraph.logdir.rank_reading import Progress, read_rank
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.limits import MIB
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.trace import WHOLE_PROFILE

# Less text than this is read before a pool has started. A trace packs to about a tenth.
_WORTH_A_POOL_BYTES, _PACKING = 64 * MIB, 10


def read_job(
    run: str,
    plan: Plan,
    logs: Mapping[str, File],
    readers: tuple[ItemReader, ProfileReader],
    progress: Progress,
    scheduler: str | None,
    unread: dict[int, LogError],
) -> Snapshot:
    """Adds the ranks that cannot be read to `unread`, unless that goes for all."""
    first = _first_rank(run, plan, logs, readers, unread)
    known = frozenset(first.snapshot.ops_by_name)

    def summaries(ranks: Sequence[int], *, in_detail: bool) -> Iterator[RankSummary]:
        plans = [plan.of_rank(rank) for rank in ranks]
        own = [file for each in plans if each.profile for file in each.profile.files]
        size = sum(
            file.size * (_PACKING if file.name.endswith((".gz", ".pb")) else 1) for file in own
        )
        tasks = [
            partial(_summary, run, each, _logs_of(each, logs), known, in_detail) for each in plans
        ]
        results = results_of(
            tasks, scheduler, in_pool=size > _WORTH_A_POOL_BYTES and len(ranks) > 1
        )
        for done, (rank, file, result) in enumerate(zip(ranks, own, results, strict=True)):
            progress(f"Reading rank {rank}", done / len(ranks))
            if isinstance(result, RankSummary):
                yield result
            else:
                unread[rank] = result or LogError(
                    f"{file.name}: the process that read it was lost."
                )

    others = [rank for rank in plan.ranks if rank != first.snapshot.rank and rank not in unread]
    return snapshot_of_job(
        first,
        summaries(others, in_detail=len(plan.ranks) <= REPLAYED_RANKS),
        partial(summaries, in_detail=True),
    )


def _first_rank(
    run: str,
    plan: Plan,
    logs: Mapping[str, File],
    readers: tuple[ItemReader, ProfileReader],
    unread: dict[int, LogError],
) -> ExplainedRank:
    """The lowest that has steps, which a parameter server has not."""
    found: list[ExplainedRank] = []
    for rank in plan.ranks:
        try:
            explained = _timed_rank(run, plan.of_rank(rank), logs, readers)
        except LogError as error:
            unread[rank] = error.with_traceback(None)
            continue
        if explained.snapshot.steps[0].name != WHOLE_PROFILE:
            return explained
        found.append(explained)
        if len(found) == REPLAYED_RANKS:
            break
    if not found:
        raise next(iter(unread.values()))
    return found[0]


def _timed_rank(
    run: str, plan: Plan, logs: Mapping[str, File], readers: tuple[ItemReader, ProfileReader]
) -> ExplainedRank:
    explained = read_rank(run, plan, logs, readers)
    if explained.work is None:
        assert plan.profile is not None
        raise LogError(f"{plan.profile.files[0].name}: the profile holds no op.")
    return explained


def _logs_of(plan: Plan, logs: Mapping[str, File]) -> dict[str, File]:
    items = filter(None, (plan.graph, plan.notes, plan.keras_model))
    return {item.path: logs[item.path] for item in items}


def _summary(
    run: str, plan: Plan, logs: Mapping[str, File], known_ops: Collection[str], in_detail: bool
) -> RankSummary | LogError:
    try:
        with paused_collector():
            rank = _timed_rank(run, plan, logs, (ItemReader(), ProfileReader()))
            return rank.summary(known_ops, in_detail=in_detail)
    except LogError as error:
        return error.with_traceback(None)
