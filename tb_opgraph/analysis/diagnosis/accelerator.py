"""Causes that only accelerators have: the host waits for the device, or for its runtime."""

from collections.abc import Iterator

import numpy as np

from tb_opgraph.analysis.diagnosis.evidence import Evidence, Proposal, at, longest_ops
from tb_opgraph.analysis.replay import Change
from tb_opgraph.model.arrays import Integers, sums_by
from tb_opgraph.model.capture import WAIT_SPAN
from tb_opgraph.model.device_names import is_accelerator, short_device
from tb_opgraph.model.runtime_calls import CallKind, RuntimeCalls
from tb_opgraph.model.snapshot import Op
from tb_opgraph.model.step_parts import Cause
from tb_opgraph.model.wording import counted, rough_time

_STAY_ON_THE_DEVICE = (
    "These copies do not bring the batch. Keep the tensors on the device that uses them: offload "
    "less to the host, read back less, and place neighbouring ops together."
)


def _idle_us(evidence: Evidence) -> float:
    return evidence.time.of(
        lambda c: c.part not in ("compute", "communication", "transfer") and c.activity != "queued"
    )


def _calls_in_steps(evidence: Evidence, calls: RuntimeCalls, kind: CallKind) -> Integers:
    """Not the wait with which a profiler or a capture ends."""
    last = evidence.trace.steps[-1]
    is_ours = np.array([name == WAIT_SPAN for name in calls.names])[calls.name]
    is_before_end = calls.start_us < (last.start_us or 0) + (last.wall_us or 0)
    return np.flatnonzero((calls.kind == kind) & is_before_end & ~is_ours)


def _caller(evidence: Evidence, event: int) -> Op | None:
    """The op that the user's code called: `aten::item`, and not the copy inside it."""
    if event < 0:
        return None
    snapshot = evidence.snapshot
    op: Op = snapshot.ops[evidence.work.timeline.op[event]]
    for outer in snapshot.edges.parents(op):
        if outer.kind in ("call", "loop", "branch") or outer.layer != op.layer:
            break
        op = outer
    return op


def host_sync(evidence: Evidence) -> Iterator[Proposal]:
    calls, trace = evidence.trace.calls, evidence.trace
    if calls is None or evidence.accelerator is None:
        return
    rows = _calls_in_steps(evidence, calls, CallKind.SYNC)
    if not len(rows := rows[calls.blocked_us[rows] > 0]):
        return
    # Each is blamed for the time until the device next has work.
    starts = np.append(np.sort(trace.start_us[~evidence.work.on_threads]), np.inf)
    resumed = calls.start_us[rows] + calls.blocked_us[rows]
    starved = np.nan_to_num(starts[np.searchsorted(starts, resumed)] - resumed, posinf=0.0)
    callers = [_caller(evidence, event) for event in calls.event[rows].tolist()]
    by_caller: dict[Op | str, float] = {}
    for op, name, us in zip(callers, calls.name[rows].tolist(), starved.tolist(), strict=True):
        key = op or calls.names[name]
        by_caller[key] = by_caller.get(key, 0.0) + us
    ranked = sorted(by_caller, key=lambda key: -by_caller[key])
    if isinstance(top := ranked[0], str):
        what = top if "Synchronize" in top else "Reading a result in Python"
    else:
        what = (
            evidence.advice.called_as.get(top.type, top.type)
            + (f" in the layer {top.layer}" if top.layer else "")
            + at(top.source)
        )
    device, idle = short_device(evidence.accelerator), _idle_us(evidence)
    message = (
        f"{what} makes the host wait for {device}, which then idles for {rough_time(idle)} of "
        f"each {rough_time(evidence.time.step_us)} step."
    )
    if (places := len(ranked)) > 1:
        message += f" The step waits like that in {counted(places, 'place')}."
    message += (
        " The host cannot queue work while it waits, so whatever it does next holds the device up."
    )
    change = Change(removes=lambda wait: wait.call == CallKind.SYNC)
    uploads = {t.op for t in evidence.snapshot.transfers if not is_accelerator(t.source or "")}
    is_upload = isinstance(top, Op) and any(
        f"{name}/".startswith(f"{top.name}/") for name in uploads
    )
    ops = [op for op in ranked if isinstance(op, Op)]
    yield Proposal("host_sync", change, idle, message, ops, variant="upload" * is_upload)


def runtime_stall(evidence: Evidence) -> Iterator[Proposal]:
    def in_runtime(cause: Cause) -> bool:
        return cause.activity == "runtime"

    calls = evidence.trace.calls
    if calls is None or evidence.accelerator is None:
        return
    rows = _calls_in_steps(evidence, calls, CallKind.OTHER)
    by_name = sums_by(calls.name[rows], calls.duration_us[rows], len(calls.names)) / len(
        evidence.trace.steps
    )
    name, exposed = evidence.time.longest(in_runtime)
    if by_name.max(initial=0) > exposed:
        name = calls.names[int(by_name.argmax())]
    if not name:
        return
    own = np.flatnonzero(calls.name == calls.names.index(name))
    count, steps = len(own), len(evidence.trace.steps)
    message = (
        f"The step calls {name} {counted(max(round(count / steps), 1), 'time')}, and "
        f"{short_device(evidence.accelerator)} idles for "
        f"{evidence.of_the_step(_idle_us(evidence))}. "
        f"The host spends {rough_time(max(by_name[calls.names.index(name)], exposed))} in that "
        "call."
    )
    if calls.blocked_us[own].sum() > calls.duration_us[own].sum() / 4:
        message += " It first waits for all the device's work, which empties the queue."
    change = Change(
        causes=lambda c: float(not in_runtime(c)), removes=lambda wait: wait.call == CallKind.OTHER
    )
    ops = dict.fromkeys(
        filter(None, (_caller(evidence, event) for event in calls.event[own][:1000].tolist()))
    )
    variant = "memory" * any(word in name for word in ("Free", "alloc", "Alloc"))
    idle = _idle_us(evidence)
    yield Proposal("runtime_stall", change, idle, message, list(ops)[:10], variant=variant)


def transfer_bound(evidence: Evidence) -> Iterator[Proposal]:
    if exposed := evidence.time.of(lambda cause: cause.part == "transfer"):
        snapshot = evidence.snapshot
        message = f"The step waits for copies between devices for {evidence.of_the_step(exposed)}."
        copies = sorted(snapshot.transfers, key=lambda each: -(each.total_us or 0))
        if copies and (top := copies[0]).total_us and top.source and top.destination:
            message += (
                f" The longest, from {short_device(top.source)} to {short_device(top.destination)},"
                f" takes {rough_time(top.total_us / snapshot.profiled_steps)}."
            )
        moved = {each.op for each in copies}
        ops = [op for op in snapshot.ops if op.kind in ("copy", "wait") or op.name in moved]
        change = Change(causes=lambda cause: float(cause.part != "transfer"))
        is_upload = bool(copies) and not is_accelerator(copies[0].source or "")
        fix = "" if is_upload else _STAY_ON_THE_DEVICE
        yield Proposal("transfer_bound", change, exposed, message, longest_ops(ops), fix=fix)
