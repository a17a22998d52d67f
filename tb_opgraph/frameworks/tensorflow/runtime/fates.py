"""What became of each op at run time."""

from typing import get_args

import numpy as np

from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.frameworks.tensorflow.runtime.matching import MatchedOps
from tb_opgraph.model.arrays import Mask
from tb_opgraph.model.columns import Categories, mask_of
from tb_opgraph.model.kinds import PLUMBING_KINDS
from tb_opgraph.model.snapshot import Fate


def assign_fates(flat: FlatGraph, matched: MatchedOps) -> None:
    ops, present = matched.ops, matched.is_in_runtime_graph()
    fates: Categories[Fate | None] = Categories([None, *get_args(Fate)], np.zeros(len(ops), int))
    added = ops[len(flat) :]
    # Being in the optimized graph does not prove that a branch was ever taken.
    is_certain = np.append(flat.callers < 0, np.array([op.parent is None for op in added], bool))
    if matched.profile is not None:
        is_certain[: len(flat)] &= flat.kinds.among(*PLUMBING_KINDS)
        is_certain[len(flat) :] &= np.array([op.is_plumbing for op in added], bool)
    ran = np.array([op.timing is not None for op in ops], bool) | (present & is_certain)
    fates[ran] = "ran"
    renamed = [*matched.ran_as, *(index for index, op in enumerate(added, len(flat)) if op.ran_as)]
    fates[ran & mask_of(renamed, len(ops))] = "ran_as"
    fates[list(matched.fused_into)] = "fused"
    has_trace = present | ~fates.among(None)
    for caller in sorted(flat.bodies, reverse=True):
        if not has_trace[caller] and any(has_trace[f.members].any() for f in flat.bodies[caller]):
            has_trace[caller], fates[caller] = True, "inlined"
    is_compiled = any(t.startswith(("_Xla", "XlaLaunch")) for t in matched.runtime_types)
    if present.any() and not is_compiled:
        removed = ~has_trace[: len(flat)] & ~_in_kept_calls(flat, present)
        fates[np.flatnonzero(removed)] = "optimized_away"
    for op, fate in zip(ops, fates, strict=True):
        op.fate = fate
    for member, root in matched.fused_into.items():
        ops[member].fused_into = ops[root].name


def _in_kept_calls(flat: FlatGraph, present: Mask) -> Mask:
    """The optimized graph does not show the body of a call that it kept."""
    hidden = np.zeros(len(flat), np.bool_)
    for caller in flat.bodies:
        if present[caller] and not hidden[caller]:
            hidden[caller : flat.inner_range(caller).stop] = True
    return hidden
