"""Records one step: its ops with their tensors, and the modules and lines that they come from."""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tb_opgraph.capture.protocol import NoStepError
from tb_opgraph.capture.pytorch import private
from tb_opgraph.capture.pytorch.execution_trace import Execution, TensorUse, read_executions
from tb_opgraph.capture.pytorch.model import LiveModules, PytorchModel
from tb_opgraph.capture.pytorch.tracer import CONTEXT_MARK, FAILED_OP, Context, Tracer
from tb_opgraph.capture.pytorch.trimming import landmarks
from tb_opgraph.model.limits import MIB
from tb_opgraph.readers.pytorch.calls import MAX_VIEW_NODES, VIEW_NODES, Call
from tb_opgraph.readers.pytorch.op_types import is_in_place
from tb_opgraph.readers.pytorch.roles import LAST_OP_ROLE, Role, role_of

_VARIABLE_MARK = "opgraph_variable"
# About 500,000 ops.
_MAX_FILE_BYTES = 512 * MIB
_MARKS_BETWEEN_CHECKS = 256
_LEFT_OUT = (Role.LOADER, Role.FETCH, Role.COMPILE)


@dataclass(frozen=True)
class PytorchStep:
    # Three lists of equal length, without what fetched the batch.
    calls: Sequence[Call]
    executions: Sequence[Execution]
    contexts: Sequence[Context]
    model: PytorchModel
    # By the ids of the modules that were called from outside any other.
    outermost_calls: Counter[int]
    # It began to compile, and was recorded no further.
    met_compiler: bool
    # The message of the error that ended it for want of memory.
    out_of_memory: str | None
    batch_size: int = 0

    @property
    def work(self) -> int:
        return len(self.calls)

    @property
    def ran_model(self) -> bool:
        return self.met_compiler or any(call.role == Role.NODE for call in self.calls)

    @cached_property
    def has_set_up(self) -> bool:
        """An optimizer makes its slots in its first step, and a lazy module its parameters."""
        made, seen = set[int](), set[int]()
        for each in self.executions:
            seen.update(tensor.storage for tensor in each.inputs)
            made.update(tensor.storage for tensor in each.outputs if tensor.storage not in seen)
        kept = (each.use for each in self.model.variables if each.role != "buffer")
        return self.met_compiler or any(use and use.storage in made for use in kept)

    @cached_property
    def landmarks(self) -> Counter[str]:
        return landmarks((call.name, call.role) for call in self.calls)

    @cached_property
    def kinds(self) -> frozenset[str]:
        """Coarse, so that a step is not preferred for what runs once, as DDP's second does."""
        weights = {v.use.storage for v in self.model.variables if v.use and v.trainable}
        written = (e.inputs[0].storage for e in self.executions if e.inputs and is_in_place(e.name))
        names = {call.name for call in self.calls if call.role in (Role.NODE, Role.UPDATE)}
        return frozenset(names if weights.isdisjoint(written) else {*names, "update"})

    def fingerprint(self, *, shapes: bool) -> int:
        """Without the optimizer's ops, which differ in its first step."""
        pairs = zip(self.calls, self.executions, strict=True)
        nodes = [(call.name, each.inputs) for call, each in pairs if call.role == Role.NODE]
        ops = nodes or [(each.name, each.inputs) for each in self.executions]
        sizes = [tensor.shape for _, tensors in ops for tensor in tensors] if shapes else ()
        weights = (each.identity for each in self.model.variables if each.role == "parameter")
        return hash((*(name for name, _ in ops), *sizes, *weights))


class PytorchRecorder:
    def __init__(self, *, sources: bool) -> None:
        self._folder = tempfile.mkdtemp(prefix="tb-opgraph-")
        self._file = os.path.join(self._folder, "executions.json")
        self._is_fetching = self._is_too_long = self._has_observer = False
        self._marks = 0
        try:
            self._tracer = Tracer(sources=sources, after_mark=self._check)
            private.start_observer(self._file)
        except BaseException:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise
        self._has_observer = True
        self._tracer.start()

    @property
    def is_fetching(self) -> bool:
        return self._is_fetching

    @is_fetching.setter
    def is_fetching(self, is_fetching: bool) -> None:
        self._is_fetching = is_fetching
        self._tracer.set_fetching(is_fetching)

    def leave_child(self) -> None:
        """In a process that was forked meanwhile, such as a loader's worker. Its own threads
        would else write into the parent's file, as the one that sends the batches does.
        """
        self._tracer.stop()
        if self._has_observer:  # Pausing one that is gone crashes.
            private.pause_observer()

    def stop(self) -> PytorchStep | None:
        tracer = self._tracer
        try:
            try:
                tracer.stop()
                candidates = LiveModules(tracer.modules)
                tensors = candidates.tensors()
                private.resume_observer()
                for tensor in tensors:
                    private.mark(_VARIABLE_MARK, tensor)
            finally:
                self._has_observer = False
                private.remove_observer()
            if tracer.failure is not None:
                raise tracer.failure
            if self._is_too_long:
                raise NoStepError(
                    "nothing is logged, because one step ran more than 500,000 ops. Put record "
                    "around the loop over batches, not the one over epochs"
                )
            executions = read_executions(Path(self._file).read_bytes())
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)
        calls, kept, contexts = _step_calls(executions, tracer.contexts.items())
        if not tracer.met_compiler and not any(call.role <= LAST_OP_ROLE for call in calls):
            return None
        shown = [each.inputs for each in executions if each.name == _VARIABLE_MARK]
        uses = {id(tensor): use[0] for tensor, use in zip(tensors, shown, strict=True) if use}
        model = candidates.choose(uses, _read_by(kept, uses))
        return PytorchStep(
            calls,
            kept,
            contexts,
            model,
            tracer.outermost_calls,
            tracer.met_compiler,
            tracer.out_of_memory,
        )

    def _check(self) -> None:
        self._marks += 1
        if self._marks % _MARKS_BETWEEN_CHECKS == 0:
            self._is_too_long = os.path.getsize(self._file) > _MAX_FILE_BYTES
        if self._is_too_long or self._tracer.met_compiler:
            self._tracer.stop()
            private.pause_observer()


def _step_calls(
    executions: Sequence[Execution], known: Sequence[Context]
) -> tuple[list[Call], list[Execution], list[Context]]:
    calls: list[Call] = []
    kept, contexts = [], []
    current: dict[int, Context] = {}
    # The call that each is, or is in; None for one that is left out.
    places: dict[Execution | None, int | None] = {}
    makers: dict[tuple[int, int], int] = {}
    for each in executions:
        if each.name.startswith(CONTEXT_MARK):
            current[each.thread] = known[int(each.name.removeprefix(CONTEXT_MARK))]
            continue
        context, parent = current.get(each.thread, Context()), places.get(each.holder, -1)
        role = role_of(each.name, is_annotation=each.is_annotation, is_numbered=each.sequence >= 0)
        role = Role.NODE if role == Role.OP and each.forward_thread else role
        role = Role.OP if each.name == FAILED_OP else role
        is_fetch = context.phase == "input" or each.name == "aten::pin_memory"
        if parent is None or role in _LEFT_OUT or is_fetch:
            places[each] = None
        elif role > Role.COMPILE:
            places[each] = parent
        else:
            places[each] = len(calls)
            if role == Role.OP and each.sequence >= 0:
                makers[each.thread, each.sequence] = len(calls)
            slack = MAX_VIEW_NODES * (each.name in VIEW_NODES)
            numbers = range(each.sequence, each.sequence - slack - 1, -1)
            found = (makers.get((each.forward_thread, number)) for number in numbers)
            forward = next((index for index in found if index is not None), -1)
            calls.append(Call(each.name, role, parent, forward, each.arguments))
            kept.append(each)
            contexts.append(context)
    return calls, kept, contexts


def _read_by(executions: Sequence[Execution], uses: dict[int, TensorUse]) -> set[int]:
    """The ids of the tensors that an op took. `p.data = ...` gives a tensor another storage."""
    inputs = [tensor for each in executions for tensor in each.inputs]
    storages = {tensor.storage for tensor in inputs}
    numbers = {(tensor.number, tensor.shape) for tensor in inputs}
    return {
        key
        for key, use in uses.items()
        if use.storage in storages or (use.number, use.shape) in numbers
    }
