"""On a CPU an instruction can hand its work to a thread pool, and its event ends there.

A second event, "end: <instruction>", marks when the result was ready.
"""

import numpy as np

from tb_opgraph.model.arrays import Integers, Mask, Numbering, uncovered
from tb_opgraph.model.labels import Labels
from tb_opgraph.model.spans import time_covered
from tb_opgraph.readers.profiler.events import Events
from tb_opgraph.readers.profiler.labels import EventRole
from tb_opgraph.readers.profiler.recording import PS_PER_US, Plane

# Their work is done by other instructions, which have events of their own.
_CONTROL_FLOW = ("while", "call", "cond")
# An instruction that did its own work has its mark within this of its end.
_PROMPT_PS = 2 * PS_PER_US


def add_handed_off_work(
    events: Events, is_timed: Mask, plane: Plane, labels: Labels, role: Integers
) -> dict[str, float]:
    """Makes such events last until their result. Returns by op how much longer that is.

    Their self time grows only by the moments in which no instruction was recorded: in the others,
    the work may just have waited for its turn. `events` are the plane's that are timed.
    """
    starts, ends = (
        np.flatnonzero(role == r) for r in (EventRole.INSTRUCTION, EventRole.INSTRUCTION_END)
    )
    if not len(starts) or not len(ends):
        return {}
    names: Numbering[str] = Numbering()
    name = np.array([names(each.kernel or each.name) for each in labels])[plane.type]
    is_work = np.array([not each.startswith(_CONTROL_FLOW) for each in names.items()])
    counts = (np.bincount(name[rows], minlength=len(is_work)) for rows in (starts, ends))
    is_matched = is_work & np.equal(*counts)
    working = starts[is_work[name[starts]]]
    starts, ends = (rows[is_matched[name[rows]]] for rows in (starts, ends))
    finish = plane.start + plane.duration
    starts, ends = (rows[np.lexsort((finish[rows], name[rows]))] for rows in (starts, ends))
    is_late = finish[ends] - finish[starts] > _PROMPT_PS
    order = np.argsort(finish[starts[is_late]], kind="stable")
    starts, ends = starts[is_late][order], ends[is_late][order]
    if not len(starts):
        return {}
    # Where several are under way, the one that was handed off first has the time.
    until = np.maximum.accumulate(finish[ends])
    since = until - uncovered(finish[starts], finish[ends])
    alone = until - since - time_covered(since, until, plane.start[working], finish[working])
    rows, later = np.cumsum(is_timed)[starts] - 1, finish[ends] - finish[starts]
    events.duration[rows] += later
    events.own[rows] += np.maximum(alone, 0.0)
    by_op: dict[str, float] = {}
    for index, gap in enumerate(np.bincount(plane.type[starts], later).tolist()):
        if gap:
            by_op[labels.names[index]] = by_op.get(labels.names[index], 0.0) + gap
    return by_op
