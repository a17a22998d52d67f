"""Memory over the step, thinned to what a chart can show."""

from collections.abc import Mapping

import numpy as np

from tb_opgraph.analysis.memory.purposes import Purposes
from tb_opgraph.analysis.memory.usage import Usage
from tb_opgraph.model.arrays import Integers, distinct
from tb_opgraph.model.memory import Bytes, Curve, Holder, Lifetimes, Moments
from tb_opgraph.model.trace import Step

_COLUMNS = 400


def curve_of(
    lifetimes: Lifetimes,
    usage: Usage,
    purposes: Purposes,
    by_category: Mapping[Holder, Bytes],
    step: Step | None,
) -> Curve:
    at = _places(lifetimes, usage, step)
    kept = _high_points(at[:-1], np.sum(list(by_category.values()), axis=0))
    # At each moment, the tensor that was made last.
    made = np.flatnonzero(usage.made_here)
    made = made[np.lexsort((lifetimes.size_bytes[made], usage.first[made]))]
    newest = np.searchsorted(usage.first[made], kept, side="right")
    ops = [purposes.ops[lifetimes.tensor[made[n - 1]]] if n else None for n in newest.tolist()]
    # The last point is repeated where the step ends.
    points, ops = np.append(kept, kept[-1]), [*ops, ops[-1]]
    return Curve(
        np.append(at[kept], at[-1]).round(3).tolist(),
        {category: level[points].tolist() for category, level in by_category.items()},
        [op.name if op else None for op in ops],
        [op.phase if op else None for op in ops],
    )


def _places(lifetimes: Lifetimes, usage: Usage, step: Step | None) -> Moments:
    """Of each moment, and of the end."""
    if lifetimes.basis != "allocator":
        made = usage.made_here
        width = np.bincount(usage.first[made], lifetimes.size_bytes[made], len(usage.moments))
        return np.append(0.0, np.cumsum(width))
    start = min(usage.moments[1:2].tolist() or [0.0])
    end = max(start, float(usage.moments[-1]))
    if step is not None and step.start_us is not None:
        start, end = min(start, step.start_us), max(end, step.start_us + (step.wall_us or 0.0))
    return np.concatenate(([0.0], usage.moments[1:] - start, [end - start]))


def _high_points(at: Moments, total: Bytes) -> Integers:
    """In each column of the chart, the highest moment and the last, which lasts into the next."""
    column = (at * (_COLUMNS / (at[-1] or 1.0))).astype(np.intp)
    ends = np.flatnonzero(np.diff(column, append=_COLUMNS + 1))
    highest = np.lexsort((-np.arange(len(at)), total, column))[ends]
    return distinct(np.concatenate(([0], highest, ends)))
