"""Causes that lie in the step's own ops, and in how they are run."""

from collections.abc import Iterator

import numpy as np

from tb_opgraph.analysis.diagnosis.step_time import Saving, StepTime, located
from tb_opgraph.analysis.step_parts import Cause
from tb_opgraph.model.columns import rows_where
from tb_opgraph.model.trace import MANY_EAGER_OPS, Microseconds
from tb_opgraph.model.wording import counted, listed

# An eager op's own event holds this much dispatch at most; the rest of it is work.
_EAGER_DISPATCH_US = 25.0
# An op that is shorter than this takes about as long to start as to run.
_SMALL_OP_US = 10.0
# With fewer ops in a step, its overhead is that of the call, which no fusion removes.
_MANY_OPS = 100
_LONGEST_START_US = 20.0
# A compiler also changes the large ops' time, either way, which would hide a smaller gain.
_MOSTLY_OVERHEAD = 1 / 3
# Fusion keeps the matmuls, the call, and each turn of a loop.
_FUSION_REMOVES = 0.75
# A gain below this is lost in what it takes to call a compiled function.
_SHORTEST_GAIN_US = 500.0


def python_op(time: StepTime) -> Iterator[Saving]:
    ops = time.snapshot.ops
    rows = rows_where(time.snapshot.kinds.among("python") & ~time.snapshot.phases.among("input"))
    calls = ((ops[index].timing, index) for index in rows)
    found = [i for _, i in sorted((-timing.self_us, i) for timing, i in calls if timing)]
    if not found:
        return
    if time.accelerator:
        lost = time.measured(lambda cause: cause.activity == "python")
    else:
        lost = time.wall_us(found, alone=True)
    message = (
        f"The step spends {time.of_the_step(lost)} in Python that it calls from its graph, "
        f"at {located(ops[found[0]])}. No other op runs meanwhile."
    )
    yield Saving("python_op", lost, message, time.ops_at(found))


def float64(time: StepTime) -> Iterator[Saving]:
    """Half the bytes and twice the lanes make float32 twice as fast, and more on most GPUs."""

    def is_float64(index: int) -> bool:
        return any(t.dtype == "float64" for t in time.tensors_around(index))

    if found := time.costliest(is_float64):
        taken = time.wall_us(found) * (1.0 if time.accelerator else time.real_share)
        ops = time.ops_at(found)
        shown = next((op for op in ops if op.phase == "forward"), ops[0])
        layers = list(dict.fromkeys(op.layer for op in ops if op.layer))
        message = (
            f"The step computes in float64 for {time.of_the_step(taken)}, which takes at least "
            f"twice as long as float32. One such op is {located(shown)}."
        )
        message += f" Layers: {listed(layers)}." if layers else ""
        yield Saving("float64", taken / 2, message, ops)


def _eager_calls_us(time: StepTime) -> Microseconds:
    """How long each took. None counts in a step that has only a few around a compiled function."""
    activities = time.timeline.profile.activities if time.timeline.profile else ()
    calls = np.concatenate([[], *(a.duration_us for a in activities if a.kind == "eager")])
    return calls if len(calls) >= MANY_EAGER_OPS * time.snapshot.profiled_steps else calls[:0]


def eager_overhead(time: StepTime) -> Iterator[Saving]:
    calls, steps = _eager_calls_us(time), time.snapshot.profiled_steps
    if not (count := round(len(calls) / steps)):
        return
    overhead = time.measured(lambda cause: cause.activity == "eager")
    if time.accelerator is None:
        # Nothing else makes a host pause; an accelerator also waits for other threads and ranks.
        overhead += time.measured(lambda cause: cause == Cause("framework"))
        overhead += np.minimum(calls, _EAGER_DISPATCH_US).sum() / steps
    overhead *= time.real_share
    if (saved := overhead * time.advice.compiling_removes) >= _SHORTEST_GAIN_US:
        message = (
            f"The step runs eagerly, and spends {time.of_the_step(overhead)} on calling "
            f"{counted(count, 'op')} one by one from Python."
        )
        yield Saving("eager_overhead", saved, message)


def small_ops(time: StepTime) -> Iterator[Saving]:
    timeline, rows, steps = time.timeline, time.computing, time.snapshot.profiled_steps
    runs = np.bincount(timeline.op[rows], minlength=len(time.snapshot.ops)) / steps
    small = np.flatnonzero((runs > 0) & (time.op_us < _SMALL_OP_US * runs))
    overhead = time.measured(lambda cause: cause.part == "framework")
    count = runs[small].sum()
    if count < _MANY_OPS or len(_eager_calls_us(time)) or time.is_fused:
        return
    # More than this is no cost of starting ops, but work that the profiler did not time.
    overhead = min(overhead, runs.sum() * _LONGEST_START_US)
    if time.accelerator is None:
        overhead += time.wall_us(small)
    overhead *= time.real_share
    saved = overhead * _FUSION_REMOVES
    if time.accelerator is None:
        # On a CPU, handing a variable to a compiled program costs as much as updating it did.
        updates = [op.phase == "optimizer" or bool(op.variable) for op in time.snapshot.ops]
        saved -= overhead * runs[np.array(updates)].sum() / runs.sum()
    if saved >= _SHORTEST_GAIN_US and overhead >= _MOSTLY_OVERHEAD * time.step_us:
        message = (
            f"The step is made of many small ops, and spends {time.of_the_step(overhead)} on "
            f"starting them. {count:,.0f} of its {runs.sum():,.0f} op runs take less than "
            f"{_SMALL_OP_US:.0f} µs."
        )
        most = small[np.argsort(-time.op_us[small], kind="stable")[:10]]
        yield Saving("small_ops", saved, message, time.ops_at(most.tolist()))
