"""Runs of XLA programs on a host's threads. JAX returns from a call before its program has run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tb_opgraph.model.arrays import Mask, Numbering, Times, is_among
from tb_opgraph.model.spans import Spans
from tb_opgraph.readers.profiler.events import Marker, NamedSpans
from tb_opgraph.readers.profiler.trace import Plane

# What TensorFlow gives all of its runs.
_NO_RUN_IDS = (-1, 0)


@dataclass(frozen=True, slots=True)
class ProgramRuns:
    # For each event of the plane, its own start or the first sign of its run.
    issued: Times
    modules: NamedSpans
    # Whether an event outside each run, at the call, has the run's id.
    are_linked: bool

    def fit_in(self, markers: Sequence[Marker]) -> bool:
        """Whether the marked steps waited for their programs, and so say when these ran."""
        start, end = np.array([(each.start, each.end) for each in markers]).reshape(-1, 2).T
        marked, runs = Spans.outermost(start, end, np.arange(len(start))), self.modules.spans
        holder = marked.index_at(runs.start)
        return bool(np.mean((holder >= 0) & (holder == marked.index_at(runs.end))) > 0.5)


def find_program_runs(plane: Plane, is_instruction: Mask) -> ProgramRuns | None:
    links = plane.links["run_id"]
    chosen = is_instruction[links.rows] & ~is_among(links.values, _NO_RUN_IDS)
    if not chosen.any():
        return None
    rows = links.rows[chosen]
    ids, run = np.unique(links.values[chosen], return_inverse=True)
    first = plane.first_with("run_id", ids)
    start, end = plane.start[first], np.zeros(len(ids))
    np.maximum.at(end, run, plane.start[rows] + plane.duration[rows])
    issued = plane.start.copy()
    issued[rows] = start[run]
    names: Numbering[str] = Numbering()
    modules = [names(plane.types[index].stats.get("hlo_module", "")) for index in plane.type[first]]
    spans = Spans.outermost(start, end, np.array(modules))
    return ProgramRuns(issued, NamedSpans(spans, names.items()), not is_instruction[first].any())
