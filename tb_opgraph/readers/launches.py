"""Which call launched each kernel, and which steps the profiler recorded whole."""

from collections.abc import Sequence

import numpy as np

from tb_opgraph.model.arrays import Integers, Mask, Times, positions_in
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.wording import listed

# A step with less than this share of the usual kernels for its ops lacks some.
_WHOLE_SHARE = 0.9


def link_launches(
    correlation: Integers, start: Times, call_correlation: Integers, call_start: Times
) -> tuple[Integers, Mask]:
    """For each kernel its call, or -1; and whether it was launched before the trace began.

    A kernel shares its correlation id with its launch. The runtime counts those up from 1.
    """
    order = np.lexsort((call_start, call_correlation))
    call = np.append(order, -1)[positions_in(call_correlation[order], correlation)]
    call[correlation <= 0] = -1
    if (call < 0).all():
        return call, np.zeros(len(call), np.bool_)
    is_older = (correlation > 0) & (correlation < correlation[call >= 0].min())
    return call, is_older | ((call < 0) & (start < call_start[call[call >= 0]].min()))


def steps_with_their_kernels(ops: Integers, kernels: Integers) -> Mask:
    """From each step's numbers of host events and of kernels.

    A profiler loses the last kernels if it stops before the device does, or if its buffer is full.
    """
    is_whole = (kernels > 0) | (not kernels.any())
    ratio = kernels / np.maximum(ops, 1)
    while len(whole := np.flatnonzero(is_whole)) > 1:
        *others, last = whole
        if any(n[last] >= _WHOLE_SHARE * np.median(n[others]) for n in (kernels, ratio)):
            break
        is_whole[last] = False
    return is_whole


def steps_without_kernels(names: Sequence[str]) -> Finding:
    return Finding(
        "steps_without_kernels",
        f"The profiler recorded only some or none of the kernels of {listed(names)}. "
        "All figures are those of the other steps.",
        "To record all, wait for the last step's result before stopping the profiler, and profile "
        "fewer steps, so that its buffer holds them.",
        "info",
    )


def empty_steps(names: Sequence[str]) -> Finding:
    return Finding(
        "empty_steps",
        f"The profile holds only a part of {listed(names)}, or no op of it. "
        "All figures are those of the other steps.",
        "Start and stop the profiler between two steps. With a schedule, let the loop run "
        "until that "
        "has ended.",
        "info",
    )
