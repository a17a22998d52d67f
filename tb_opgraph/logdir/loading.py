"""Reads what a plan names, and has it analysed."""

from collections.abc import Mapping

from msgspec import Struct

from tb_opgraph.analysis.ranks.missing import add_missing_ranks
from tb_opgraph.logdir import files
from tb_opgraph.logdir.collector import paused_collector
from tb_opgraph.logdir.files import File
from tb_opgraph.logdir.items import PARSED_PER_BYTE, ItemReader
from tb_opgraph.logdir.plans import Plan
from tb_opgraph.logdir.profiles import ProfileReader
from tb_opgraph.logdir.rank_reading import PLACING_STEPS, Progress, read_rank
from tb_opgraph.logdir.reasons import UNREADABLE_FILE, without_echoes
from tb_opgraph.model import limits
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.snapshot import Snapshot

# Measured with tests/benchmarks/large_logdirs.py, with what the page's views and a replay add.
_BYTES_PER_OP = 2200
_BYTES_PER_EVENT = 200


class Loaded(Struct, frozen=True):
    snapshot: Snapshot
    # An estimate of the memory that it keeps alive.
    size_bytes: int
    # A part of it could not be read, and may be readable at the next reload.
    worth_retrying: bool


def load_snapshot(
    run: str,
    plan: Plan,
    logs: Mapping[str, File],
    readers: tuple[ItemReader, ProfileReader],
    progress: Progress,
    scheduler: str | None = None,
) -> Loaded:
    # Not needed to list runs, and by now a second process may be at work on the profile.
    from tb_opgraph.building import snapshot_of_rank

    findings: list[Finding] = []
    unread: dict[int, LogError] = {}
    with paused_collector(), limits.enough_memory(f"Snapshot {plan.info.name!r} of run {run!r}"):
        if len(plan.ranks) > 1:
            from tb_opgraph.logdir.job_reading import read_job

            snapshot = read_job(run, plan, logs, readers, progress, scheduler, unread)
        else:
            snapshot = snapshot_of_rank(read_rank(run, plan, logs, readers, progress, findings))
    snapshot.logged_at = plan.info.logged_at
    snapshot.lost_data = [*plan.lost_data, *snapshot.lost_data]
    if not plan.is_one_of_several:
        add_missing_ranks(snapshot, {rank: str(error) for rank, error in unread.items()})
    snapshot.findings = without_echoes([*plan.findings, *findings], snapshot.findings)
    worth_retrying = any(finding.code == UNREADABLE_FILE for finding in findings)
    worth_retrying |= any(isinstance(error, files.AccessError) for error in unread.values())
    return Loaded(snapshot, _size_in_memory(snapshot, plan), worth_retrying)


def _size_in_memory(snapshot: Snapshot, plan: Plan) -> int:
    """An op keeps its node alive, and a node the whole record, large constants included.

    The allocators' events stay in the profile's bytes until they are asked for.
    """
    hosts = plan.profile.files[:1] if plan.profile else ()
    records = [plan.graph, *plan.step_stats[-PLACING_STEPS:]] if plan.graph else []
    events = len(snapshot.timeline.op) if snapshot.timeline else 0
    return (
        PARSED_PER_BYTE * sum(item.size for item in records)
        + sum(file.size for file in hosts if file.name.endswith(".pb"))
        + _BYTES_PER_OP * len(snapshot.ops)
        + _BYTES_PER_EVENT * events
        # An op's time in each step. That of a rare op is stored by event.
        + 8 * min(len(snapshot.ops) * len(snapshot.steps), 8 * events)
    )
