"""An allocator's blocks, tied to the step's ops and variables."""

from collections import defaultdict

import numpy as np
from msgspec.structs import replace

from tb_opgraph.frameworks.tensorflow.memory.step import StepTensors, elements
from tb_opgraph.frameworks.tensorflow.runtime.matching import MatchedOps
from tb_opgraph.frameworks.tensorflow.runtime.resolver import NameResolver
from tb_opgraph.frameworks.tensorflow.runtime.runtime_names import innermost_name
from tb_opgraph.model.arrays import Integers, Mask, distinct_rows, runs_of
from tb_opgraph.model.columns import spread
from tb_opgraph.model.device_names import is_accelerator, short_device
from tb_opgraph.model.memory import Lifetimes, Moments, Tensor
from tb_opgraph.model.trace import Trace


def with_op_names(lifetimes: Lifetimes, step: StepTensors, matched: MatchedOps) -> Lifetimes:
    """Each tensor is renamed from the runtime's name for its op to the snapshot's."""
    if matched.profile is None:
        return lifetimes
    finder = _OpFinder(step, matched, matched.profile)
    op = np.full(len(lifetimes.tensor), -1)
    order = np.argsort(lifetimes.tensor)
    for number, rows in runs_of(lifetimes.tensor[order]):
        if name := lifetimes.tensors[number].name:
            op[order[rows]] = finder.ops_at(name, lifetimes.start[order[rows]])
    columns = lifetimes.tensor, op, _made_too_early(lifetimes, op, step).astype(np.int8)
    samples, tensor = distinct_rows(*columns)
    tensors = [
        _of_op(lifetimes.tensors[number], index, step, matched, may_grow=not is_early)
        for number, index, is_early in zip(*(c[samples].tolist() for c in columns), strict=True)
    ]
    return replace(lifetimes, tensors=tensors, tensor=tensor, batch=step.batch)


def with_older_tensors(lifetimes: Lifetimes, step: StepTensors) -> Lifetimes:
    """No event tells of the variables, nor of a batch that was made before the profile began."""
    fetched = {
        tensor.shape
        for tensor in lifetimes.tensors
        if (index := step.flat.by_name.get(tensor.name or "")) is None
        or step.flat.ops[index].phase == "input"
    }
    older = [*step.variables, *(each for each in step.arguments if each[0].shape not in fetched)]
    here = [(tensor, size) for tensor, size, device in older if _shares(device, lifetimes.device)]
    count, padding = len(here), lifetimes.padding_bytes
    return replace(
        lifetimes,
        tensors=[*lifetimes.tensors, *(tensor for tensor, _ in here)],
        tensor=np.append(
            lifetimes.tensor, np.arange(count, dtype=np.int32) + len(lifetimes.tensors)
        ),
        size_bytes=np.append(lifetimes.size_bytes, np.array([size for _, size in here], np.int64)),
        start=np.append(lifetimes.start, np.full(count, -np.inf)),
        end=np.append(lifetimes.end, np.full(count, np.inf)),
        padding_bytes=None if padding is None else np.append(padding, np.zeros(count, np.int64)),
    )


def _shares(device: str, allocator: str) -> bool:
    """All logical CPUs have one allocator, and every worker has the same variables."""
    if not is_accelerator(allocator):
        return not is_accelerator(device)
    return short_device(device).rpartition("/")[2] == short_device(allocator).rpartition("/")[2]


def _made_too_early(lifetimes: Lifetimes, op: Integers, step: StepTensors) -> Mask:
    """Blocks of ops that wait for a gradient in the graph, and yet ran in the forward pass.

    Grappler turns `Mul(Mul(gradient, softmax), scale)` into `Mul(gradient, Mul(softmax, scale))`
    in about every other process. So these tell nothing about the next run, with another batch.
    """
    backward, is_matmul = step.phases.among("backward"), step.flat.kinds.among("matmul")
    edges = step.flow.producers.only(backward[step.flow.producers.rows])
    waits = spread(backward & is_matmul, edges.items, edges.rows)
    op = np.where(op < len(step.flat), op, -1)
    is_matmul, waiting = np.append(is_matmul, False)[op], np.append(waits, False)[op]
    matmuls = np.flatnonzero(is_matmul)[np.argsort(lifetimes.start[is_matmul])]
    latest = np.searchsorted(lifetimes.start[matmuls], lifetimes.start, side="right")
    is_early: Mask = waiting & ~np.append(True, waiting[matmuls])[latest]
    return is_early


def _of_op(
    tensor: Tensor, index: int, step: StepTensors, matched: MatchedOps, may_grow: bool
) -> Tensor:
    if index < 0:
        return tensor
    op, size = matched.ops[index], elements(tensor.shape)
    grows = None
    # A buffer without a shape is a kernel's own.
    if size is None or not may_grow:
        grows = False
    elif index < len(step.flat.ops) and any(size == elements(o.shape) for o in op.outputs or ()):
        grows = step.grows(index, tensor.shape)
    return tensor._replace(name=op.name, batch_power=grows)


class _OpFinder:
    def __init__(self, step: StepTensors, matched: MatchedOps, profile: Trace) -> None:
        self._matched, self._profile = matched, profile
        self._is_eager = not step.flat.ops or bool(step.notes and step.notes.eager)
        self._names = NameResolver(step.flat, step.notes.function if step.notes else None)
        self._names.model_prefix = matched.model_prefix
        self._by_name: defaultdict[str, list[int]] = defaultdict(list)
        self._by_type: defaultdict[str, list[int]] = defaultdict(list)
        for number, label in enumerate(profile.labels):
            if label.kind in ("op", "launch"):
                for name in {label.name, innermost_name(label.name)}:
                    self._by_name[name].append(number)
                self._by_type[label.type].append(number)
        order = np.argsort(profile.label, kind="stable")
        self._events = {label: order[rows] for label, rows in runs_of(profile.label[order])}
        self._runs: dict[str, tuple[Moments, Integers]] = {}

    def ops_at(self, name: str, times: Moments) -> Integers | int:
        """The op that allocated at each of these times, or -1.

        An eager op is named by its type, and each call of a function repeats its names. Then it
        is the one of that name that started last.
        """
        by_type = self._by_type.get(name) if self._is_eager else None
        if not by_type and len(found := self._names.candidates(name)) == 1:
            return found[0]
        labels = by_type or self._by_name.get(name) or self._by_name.get(innermost_name(name))
        if not labels:
            return next(iter(self._names.served(name)), -1)
        if name not in self._runs:
            none = np.empty(0, np.intp)
            events = np.concatenate([self._events.get(label, none) for label in labels])
            events = events[np.argsort(self._profile.start_us[events])]
            ops = self._matched.op_of_label[self._profile.label[events]]
            self._runs[name] = self._profile.start_us[events], np.append(ops, -1)
        starts, ops = self._runs[name]
        return np.take(ops, (np.searchsorted(starts, times, side="right") - 1).clip(min=0))
