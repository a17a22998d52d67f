"""The most that one run of each op had allocated at once: its results and its scratch space."""

import numpy as np

from tb_opgraph.analysis.memory.purposes import Purposes
from tb_opgraph.analysis.memory.usage import Usage
from tb_opgraph.model.arrays import Integers, distinct_rows
from tb_opgraph.model.memory import Lifetimes, Moments
from tb_opgraph.model.snapshot import Snapshot


def op_peaks(
    snapshot: Snapshot, lifetimes: Lifetimes, usage: Usage, purposes: Purposes
) -> dict[str, int]:
    rows = {op.name: row for row, op in enumerate(snapshot.ops)}
    # The op that has a fusion's time has its memory too.
    owners = [rows.get(op.fused_into or op.name, -1) if op else -1 for op in purposes.ops]
    op = np.array(owners, np.intp)[lifetimes.tensor]
    blocks = np.flatnonzero(usage.made_here & (op >= 0))
    op, size = op[blocks], lifetimes.size_bytes[blocks]
    run = distinct_rows(op, _runs_begun(snapshot, lifetimes, op, lifetimes.start[blocks]))[1]
    change = np.append(size, -size)
    moment = np.append(usage.first[blocks], usage.last[blocks])
    # Each run's changes add up to 0, so one running sum serves them all.
    order = np.lexsort((change, moment, np.tile(run, 2)))
    peaks = np.zeros(len(snapshot.ops), np.int64)
    np.maximum.at(peaks, np.tile(op, 2)[order], np.cumsum(change[order]))
    return {snapshot.ops[row].name: int(peaks[row]) for row in np.flatnonzero(peaks).tolist()}


def _runs_begun(snapshot: Snapshot, lifetimes: Lifetimes, op: Integers, start: Moments) -> Integers:
    """A number that is equal for the blocks of one run of an op, such as one turn of a loop."""
    timeline = snapshot.timeline
    if timeline is None or lifetimes.basis != "allocator":
        return np.zeros(len(op), np.intp)
    # An accelerator's memory is allocated during the launch, and its kernels run later.
    launches = np.bincount(timeline.op[timeline.is_launch], minlength=len(snapshot.ops))
    on_host = timeline.is_launch | (launches[timeline.op] == 0)
    runs = int(on_host.sum())
    order = np.lexsort(
        (np.append(timeline.trace.start_us[on_host], start), np.append(timeline.op[on_host], op))
    )
    begun = np.empty(len(order), np.intp)
    begun[order] = np.cumsum(order < runs)
    return begun[runs:]
