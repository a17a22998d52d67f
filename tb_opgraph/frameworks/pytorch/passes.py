"""Explains the ops of a PyTorch trace, of a capture's graph, or of both."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from tb_opgraph.analysis.shared_findings import Hints
from tb_opgraph.analysis.timing import apply_timing
from tb_opgraph.frameworks.explanation import Explanation
from tb_opgraph.frameworks.pytorch.add_graph import explain_add_graph
from tb_opgraph.frameworks.pytorch.batch import examples_in
from tb_opgraph.frameworks.pytorch.captured import Joiner, graph_ops, graph_variables
from tb_opgraph.frameworks.pytorch.findings import find_findings
from tb_opgraph.frameworks.pytorch.flops import add_flops, assign_step_flops, mark_uncounted
from tb_opgraph.frameworks.pytorch.lifetimes import find_lifetimes
from tb_opgraph.frameworks.pytorch.logged_step import logged_step
from tb_opgraph.frameworks.pytorch.places import is_fetched, place_calls
from tb_opgraph.frameworks.pytorch.speed import ADVICE as ADVICE
from tb_opgraph.frameworks.pytorch.traffic import add_bytes
from tb_opgraph.model import limits
from tb_opgraph.model.capture import CaptureNotes
from tb_opgraph.model.graph import LoggedGraph, PlainDetails
from tb_opgraph.model.labels import Labels
from tb_opgraph.model.snapshot import CAUSAL_ATTR, Device, KerasLayer, Op
from tb_opgraph.model.trace import Indices, Trace
from tb_opgraph.readers.pytorch.calls import Call, PytorchTrace, dtype_of
from tb_opgraph.readers.pytorch.op_types import kind_of as kind_of
from tb_opgraph.readers.pytorch.roles import Role

# What is remembered stays in memory for good, so a longer sequence is not.
_MOST_REMEMBERED_CALLS = 10_000
_recent: deque[tuple[bool, Sequence[Call], dict[int, Op]]] = deque(maxlen=4)


def explain(
    logged: LoggedGraph, trace: Trace | None, keras_layers: Sequence[KerasLayer]
) -> Explanation:
    profile = trace if isinstance(trace, PytorchTrace) else None
    if logged.graph.nodes and not logged.notes and profile is None:
        return explain_add_graph(logged)
    notes = logged.notes or CaptureNotes()
    step = logged_step(notes)
    ops = graph_ops(logged.graph, notes, step) if logged.notes else {}
    variables, has_graph = graph_variables(notes, step, ops), bool(ops)
    op_of_call, examples, timed_flops = (
        _add_timed_ops(ops, profile) if profile else (np.empty(0, np.int32), None, None)
    )
    examples = notes.examples_per_step or examples
    batches = notes.batches_per_step * notes.timed_batch_share
    batch = round((examples or 0) / batches) or None
    explained = Explanation(
        list(ops.values()),
        lambda snapshot: find_findings(snapshot, profile),
        lambda snapshot: find_lifetimes(snapshot, step, profile, op_of_call, batch),
        variables,
        examples_per_step=examples,
        hints=Hints(
            outside_graph=lambda: [
                op for op in ops.values() if op.origin == "profile" and not is_fetched(op)
            ]
        ),
    )
    if profile is None:
        explained.devices = list(
            map(Device, sorted({op.device for op in ops.values() if op.device}))
        )
    else:
        _add_times(explained, profile, op_of_call)
        explained.joined_share = _joined_share(explained.ops) if has_graph else None
    assign_step_flops(explained.ops, timed_flops)
    if profile is not None:
        mark_uncounted(explained.ops)
    return explained


def _add_timed_ops(
    ops: dict[str, Op], profile: PytorchTrace
) -> tuple[Indices, float | None, dict[str, int]]:
    """Returns the index of each call's op or -1, and a step's examples and FLOPs by op."""
    joiner = Joiner(ops) if ops else None
    rows = {name: row for row, name in enumerate(ops)}
    columns, examples = [], []
    flops, moved = _Means(), _Means()
    marks_updates = any(call.role == Role.UPDATE for c in profile.sequences for call in c.calls)
    for sequence in profile.sequences:
        placed = _ops_of(sequence.calls, marks_updates)
        examples.append(examples_in(sequence.calls, placed))
        joined = joiner.join(placed) if joiner else placed
        column = [-1] * len(sequence.calls)
        for index, op in joined.items():
            if op.name not in rows:
                rows[op.name], ops[op.name] = len(rows), op
            column[index] = rows[op.name]
            flops.add(op.name, placed[index].flops, sequence.step_count)
            moved.add(op.name, placed[index].bytes_moved, sequence.step_count)
            if op.kind == "matmul" and op is not placed[index]:
                _take_over(op, placed[index])
        limits.OP_COUNT.check(len(ops), "The trace")
        columns.append(np.array(column, np.int32))
    for name in flops.sums:
        ops[name].flops = flops.mean(name)
    for name in moved.sums:
        ops[name].bytes_moved = moved.mean(name)
    weighted = (n * c.step_count for n, c in zip(examples, profile.sequences, strict=True) if n)
    per_step = None if None in examples else sum(weighted) / len(profile.steps)
    in_step = {name: total // len(profile.steps) for name, total in flops.sums.items()}
    return np.concatenate(columns), per_step or None, in_step


def _ops_of(calls: Sequence[Call], marks_updates: bool) -> dict[int, Op]:
    """By call. The ranks of a job mostly make the very same calls, and a process reads many."""
    ops = next((ops for *key, ops in _recent.copy() if key == [marks_updates, calls]), None)
    if ops is None:
        ops = place_calls(calls, marks_updates=marks_updates)
        _add_arguments(calls, ops)
        add_flops(calls, ops)
        add_bytes(calls, ops)
        if len(calls) > _MOST_REMEMBERED_CALLS:
            return ops
        _recent.append((marks_updates, calls, ops))
    return {index: replace(op) for index, op in ops.items()}


class _Means:
    """By op, for shapes that differ from step to step."""

    def __init__(self) -> None:
        self.sums: Counter[str] = Counter()
        self._runs: Counter[str] = Counter()

    def add(self, name: str, amount: int | None, runs: int) -> None:
        if amount is not None:
            self.sums[name] += amount * runs
            self._runs[name] += runs

    def mean(self, name: str) -> int:
        return self.sums[name] // self._runs[name]


def _take_over(op: Op, timed: Op) -> None:
    """What the trace says of a matmul, and a capture's graph does not."""
    op.flops_dtype, op.recomputed_share = timed.flops_dtype, timed.recomputed_share
    if timed.details.attr(CAUSAL_ATTR):
        op.details = PlainDetails({CAUSAL_ATTR: True}, op.outputs)


def _add_arguments(calls: Sequence[Call], ops: Mapping[int, Op]) -> None:
    known: dict[int, PlainDetails] = {}
    for index, op in ops.items():
        if (arguments := calls[index].arguments) is None:
            continue
        if id(arguments) not in known:
            types = [dtype_of(each) or each for each in arguments.types]
            attrs = {"input_shapes": arguments.shapes, "input_types": types}
            known[id(arguments)] = PlainDetails(attrs if arguments.shapes else {})
        op.details = known[id(arguments)]


def _add_times(explained: Explanation, profile: PytorchTrace, op_of_call: Indices) -> None:
    ops, op_of_label = explained.ops, op_of_call[profile.call_of_label]
    _mark_copies(explained, profile, op_of_label)
    measured = apply_timing(profile, ops, op_of_label)
    explained.ops = [*ops, *measured.replicas]
    for op in explained.ops:
        op.fate = "ran" if op.timing else None
    explained.timeline = measured.timeline
    explained.devices, explained.transfers = measured.devices, measured.transfers


def _mark_copies(explained: Explanation, profile: PytorchTrace, op_of_label: Indices) -> None:
    """`aten::to` casts or moves. Only the copy that it launches says which."""
    by_name = {op.name: op for op in explained.ops}
    for index in op_of_label[Labels.of(profile.labels).where(lambda x: x.route)].tolist():
        op: Op | None = explained.ops[index]
        while op is not None and op.type in ("aten::to", "aten::_to_copy", "aten::copy_"):
            op.kind, op = "copy", by_name.get(op.parent or "")


def _joined_share(ops: Sequence[Op]) -> float | None:
    """No step's graph holds the loader's ops."""
    times = [(op.origin, op.timing.self_us) for op in ops if op.timing and not is_fetched(op)]
    total = sum(time for _, time in times)
    return sum(time for origin, time in times if origin == "graph") / total if total else None
