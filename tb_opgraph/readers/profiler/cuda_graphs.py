"""Books the kernels that XLA replays in a CUDA graph to their instructions, as its others are."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from tb_opgraph.model.arrays import Integers, Mask, Numbering
from tb_opgraph.readers.profiler.recording import EventType, Plane
from tb_opgraph.readers.xla.command_buffers import COMMAND_BUFFER, Schedule
from tb_opgraph.readers.xla.programs import Programs


def with_instructions(
    plane: Plane, launch: Integers, is_whole: Mask, programs: Programs
) -> tuple[Sequence[EventType], Integers]:
    """The plane's types, with more added, and each event's. A graph's kernels share a `launch`."""
    types = plane.types
    if not any(each.stats.get("hlo_op", "").startswith(COMMAND_BUFFER) for each in types):
        return types, plane.type
    rows = np.flatnonzero(is_whole & np.array(["hlo_op" in t.stats for t in types])[plane.type])
    rows = rows[np.lexsort((plane.start[rows], launch[rows]))]
    events = zip(rows.tolist(), launch[rows].tolist(), plane.type[rows].tolist(), strict=True)
    schedules: dict[object, Schedule] = {}
    added: Numbering[tuple[int, str]] = Numbering()
    event_type = plane.type.copy()
    for (_, name), run in groupby(events, lambda each: (each[1], types[each[2]].stats["hlo_op"])):
        own = list(run)
        stats = types[own[0][2]].stats
        index = programs.find(stats.get("hlo_module", ""), stats.get("program_id", ""))
        if index is None or index.program is None:
            continue
        if index not in schedules:
            schedules[index] = Schedule(index, index.program.entry)
        if not name.startswith(COMMAND_BUFFER):
            schedules[index].ran_alone(name)
            continue
        found = schedules[index].instructions_of(name, [types[each].name for *_, each in own])
        for (row, _, each), instruction in zip(own, found, strict=True):
            if instruction is not None:
                event_type[row] = len(types) + added((each, instruction))
    booked = (EventType(types[t].name, {**types[t].stats, "hlo_op": op}) for t, op in added.items())
    return [*types, *booked], event_type
