"""The ranks of a job whose trace is not there, or cannot be read."""

from collections.abc import Mapping

from tb_opgraph.model.finding import Finding
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.wording import counted, listed

# No job has more ranks, so a trace that says so is damaged.
_MAX_RANKS = 1 << 20
_MAX_REASONS = 5
_RELOAD = "The other ranks are shown. If the file is still being written, reload later."


def add_missing_ranks(snapshot: Snapshot, unread: Mapping[int, str]) -> None:
    """`unread` says why each of some ranks could not be read."""
    present = {rank.rank for rank in snapshot.ranks} or {snapshot.rank or 0}
    expected = range(min(snapshot.world_size or 1, _MAX_RANKS))
    if not (missing := sorted({*expected, *unread} - present)):
        return
    message = (
        f"The job has {counted(len(present) + len(missing), 'rank')}, and there is no usable "
        "trace of "
        f"{'rank' if len(missing) == 1 else 'the ranks'} {listed(list(map(str, missing)))}. "
    )
    if snapshot.ranks:
        message += "Waiting for one of those counts as transfer."
    else:
        message += "With one rank alone, transfer and waiting for other ranks cannot be told apart."
    fix = "Profile the same steps on all ranks, and put their traces into one folder."
    # Many people profile only one rank, on purpose.
    is_meant = not snapshot.ranks and not unread
    finding = Finding(
        "missing_ranks", message, fix, "info" if is_meant else "warning", ranks=tuple(missing)
    )
    reasons = (
        Finding("unread_profile_file", reason, _RELOAD, ranks=(rank,))
        for rank, reason in sorted(unread.items())[:_MAX_REASONS]
    )
    snapshot.lost_data = [*snapshot.lost_data, *list(unread.values())[:_MAX_REASONS]]
    snapshot.missing_ranks, snapshot.findings = missing, [*snapshot.findings, finding, *reasons]
