"""Makes one snapshot of a PyTorch trace, of a capture's graph, or of both."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tb_opgraph.analysis.memory import defer_memory
from tb_opgraph.analysis.timing import apply_timing
from tb_opgraph.frameworks.pytorch.batch import examples_in
from tb_opgraph.frameworks.pytorch.calls import Course, PytorchProfile, dtype_of
from tb_opgraph.frameworks.pytorch.captured import Joiner, graph_ops, graph_variables
from tb_opgraph.frameworks.pytorch.findings import find_findings
from tb_opgraph.frameworks.pytorch.flops import add_flops
from tb_opgraph.frameworks.pytorch.lifetimes import find_lifetimes
from tb_opgraph.frameworks.pytorch.logged_step import logged_step
from tb_opgraph.frameworks.pytorch.places import is_fetched, place_calls
from tb_opgraph.frameworks.pytorch.roles import Role
from tb_opgraph.model import limits
from tb_opgraph.model.capture import CaptureNotes
from tb_opgraph.model.graph import LoggedGraph, PlainDetails
from tb_opgraph.model.profile import Indices
from tb_opgraph.model.snapshot import Device, Op, Snapshot


def explain_pytorch_step(
    run: str, name: str, logged: LoggedGraph | None, profile: PytorchProfile | None
) -> Snapshot:
    notes = (logged and logged.notes) or CaptureNotes()
    step = logged_step(notes)
    ops = graph_ops(logged.graph, notes, step) if logged and logged.notes else {}
    snapshot = Snapshot(run, name, (), graph_variables(notes, step, ops), framework="pytorch")
    has_graph = bool(ops)
    op_of_call = np.empty(0, np.int32)
    if profile is not None:
        op_of_call, snapshot.examples_per_step = _add_timed_ops(ops, profile)
    ranks = len({course.host for course in profile.courses}) if profile else 1
    if notes.examples_per_step:
        snapshot.examples_per_step = notes.examples_per_step * ranks
    batches = ranks * notes.batches_per_step * notes.timed_batch_share
    batch = round((snapshot.examples_per_step or 0) / batches) or None
    snapshot.ops = list(ops.values())
    if profile is not None:
        _add_times(snapshot, profile, op_of_call)
        snapshot.joined_share = _joined_share(snapshot.ops) if has_graph else None
    idle = {op.device for op in snapshot.ops if op.device and profile is None}
    snapshot.devices = [*snapshot.devices, *map(Device, sorted(idle))]
    snapshot.findings = [*find_findings(snapshot, profile), *(profile.findings if profile else ())]
    plain = replace(snapshot)
    snapshot.deferred_memory = defer_memory(
        snapshot,
        lambda: [
            replace(each, batch=batch) for each in find_lifetimes(plain, step, profile, op_of_call)
        ],
    )
    return snapshot


def _add_timed_ops(ops: dict[str, Op], profile: PytorchProfile) -> tuple[Indices, float | None]:
    """Returns the index of each call's op, or -1, and the examples in a step."""
    joiner = Joiner(ops) if ops else None
    rows = {name: row for row, name in enumerate(ops)}
    columns, examples = [], []
    flops: Counter[str] = Counter()
    runs: Counter[str] = Counter()
    marks_updates = any(call.role == Role.UPDATE for c in profile.courses for call in c.calls)
    for course in profile.courses:
        placed = place_calls(course.calls, marks_updates=marks_updates)
        _add_arguments(course, placed)
        add_flops(course.calls, placed)
        examples.append(examples_in(course.calls, placed))
        joined = joiner.join(placed) if joiner else placed
        if course.host != profile.courses[0].host:
            joined = {index: _on_rank(op, course.host) for index, op in joined.items()}
        column = [-1] * len(course.calls)
        for index, op in joined.items():
            if op.name not in rows:
                rows[op.name], ops[op.name] = len(rows), op
            column[index] = rows[op.name]
            if (count := placed[index].flops) is not None:
                flops[op.name] += count * course.step_count
                runs[op.name] += course.step_count
        limits.OP_COUNT.check(len(ops), "The trace")
        columns.append(np.array(column, np.int32))
    for op in ops.values():
        op.step_flops = None if op.step_flops is None else 0
    # Where shapes differ from step to step, these are means.
    for name, total in flops.items():
        ops[name].flops, ops[name].step_flops = total // runs[name], total // len(profile.steps)
    weighted = (n * c.step_count for n, c in zip(examples, profile.courses, strict=True) if n)
    per_step = None if None in examples else sum(weighted) / len(profile.steps)
    return np.concatenate(columns), per_step or None


def _add_arguments(course: Course, ops: Mapping[int, Op]) -> None:
    known: dict[int, PlainDetails] = {}
    for index, op in ops.items():
        if (arguments := course.calls[index].arguments) is None:
            continue
        if id(arguments) not in known:
            types = [dtype_of(each) or each for each in arguments.types]
            attrs = {"input_shapes": arguments.shapes, "input_types": types}
            known[id(arguments)] = PlainDetails(attrs if arguments.shapes else {})
        op.details = known[id(arguments)]


def _on_rank(op: Op, host: str) -> Op:
    """Each further rank has ops of its own, in the same layers."""
    parent, forward_op = (name and f"{name}@{host}" for name in (op.parent, op.forward_op))
    return replace(op, name=f"{op.name}@{host}", parent=parent, forward_op=forward_op)


def _add_times(snapshot: Snapshot, profile: PytorchProfile, op_of_call: Indices) -> None:
    ops, op_of_label = snapshot.ops, op_of_call[profile.call_of_label]
    _mark_copies(snapshot, profile, op_of_label)
    measured = apply_timing(profile, ops, op_of_label)
    snapshot.ops = [*ops, *measured.replicas]
    for replica in measured.replicas:
        replica.flops = replica.step_flops = None
    for op in snapshot.ops:
        op.fate = "ran" if op.timing else None
        if op.timing is None and op.device is not None:
            # With several ranks, the graph's devices are the first one's.
            op.device = profile.courses[0].host + op.device
    snapshot.steps, snapshot.timeline = profile.steps, measured.timeline
    snapshot.devices, snapshot.transfers = measured.devices, measured.transfers


def _mark_copies(snapshot: Snapshot, profile: PytorchProfile, op_of_label: Indices) -> None:
    """`aten::to` casts or moves. Only the copy that it launches says which."""
    by_name = {op.name: op for op in snapshot.ops}
    for label, index in zip(profile.labels, op_of_label.tolist(), strict=True):
        op = snapshot.ops[index] if label.route is not None else None
        while op is not None and op.type in ("aten::to", "aten::_to_copy", "aten::copy_"):
            op.kind, op = "copy", by_name.get(op.parent or "")


def _joined_share(ops: Sequence[Op]) -> float | None:
    """No step's graph holds the loader's ops."""
    times = [(op.origin, op.timing.self_us) for op in ops if op.timing and not is_fetched(op)]
    total = sum(time for _, time in times)
    return sum(time for origin, time in times if origin == "graph") / total if total else None
