"""Records one step: its ops with their tensors, and the modules and lines that they come from.

The ops come from PyTorch's profiler. Its execution trace observer would list outputs too, but it
crashes on sparse tensors, beside a second observer, and when steps change their thread.
"""

from collections.abc import Sequence
from typing import Any

from tb_opgraph.capture.protocol import MAX_OPS, NoStepError, ProfilerBusyError
from tb_opgraph.capture.pytorch import private
from tb_opgraph.capture.pytorch.event_tree import read_executions
from tb_opgraph.capture.pytorch.model import LiveModules
from tb_opgraph.capture.pytorch.recorded import FAILED_OP, Context, Execution, PytorchStep
from tb_opgraph.capture.pytorch.session import ProfilerSession
from tb_opgraph.capture.pytorch.setup import step_setup
from tb_opgraph.capture.pytorch.tracer import CONTEXT_MARK, Tracer
from tb_opgraph.readers.pytorch.calls import MAX_VIEW_NODES, VIEW_NODES, Call
from tb_opgraph.readers.pytorch.roles import COMPILED_GRAPH, LAST_OP_ROLE, Role, role_of

_VARIABLES_MARK = "opgraph_variables"
_LEFT_OUT = (Role.LOADER, Role.FETCH, Role.COMPILE)
# A module's call, or a backward node, stands for at least this many ops.
_OPS_IN_EACH = 3


class PytorchRecorder:
    def __init__(self, *, sources: bool, is_fetching: bool) -> None:
        self._tracer = Tracer(sources=sources, after_mark=self._check)
        self._session: ProfilerSession | None = None
        self._has_begun = self._is_too_long = self._was_busy = False
        self._first_node = private.backward_nodes_made()
        self.set_fetching(is_fetching)

    def set_fetching(self, is_fetching: bool) -> None:
        """It begins after the step's first fetch, in which a loader forks its workers."""
        if self._has_begun:
            self._tracer.set_fetching(is_fetching)
        elif not is_fetching:
            self._has_begun = True
            try:
                self._session = ProfilerSession(self._make_way, None, capture_overload_names=True)
            except ProfilerBusyError:
                self._was_busy = True
            else:
                self._tracer.start()

    def stop(self) -> PytorchStep | None:
        tracer = self._tracer
        if self._session is not None and not self._session.is_here:
            tracer.stop()
            self._stop_session()
            raise NoStepError.other_thread()
        try:
            tracer.stop()
            if self._session is not None:
                modules = LiveModules(tracer.modules, tracer.outermost_calls)
                tensors = modules.tensors()
                private.mark(_VARIABLES_MARK, *tensors)
        finally:
            results = self._stop_session()
        if tracer.failure is not None:
            raise tracer.failure
        if self._was_busy:
            raise ProfilerBusyError
        if self._is_too_long:
            raise NoStepError.too_many_ops()
        if results is None:
            return PytorchStep(met_compiler=True) if tracer.met_compiler else None
        everything = read_executions(results)
        calls, kept, contexts = _step_calls(everything, tracer.contexts.items())
        if not any(call.role <= LAST_OP_ROLE for call in calls):
            return None
        shown = next(each.inputs for each in reversed(everything) if each.name == _VARIABLES_MARK)
        model = modules.choose(dict(zip(map(id, tensors), shown, strict=True)), kept)
        return PytorchStep(
            everything,
            calls,
            kept,
            contexts,
            model,
            tracer.outermost_calls,
            step_setup(calls, modules.optimizers, tracer.modules.values(), tracer.autocast),
            out_of_memory=tracer.out_of_memory,
        )

    def _stop_session(self) -> Any:
        session, self._session = self._session, None
        return session and session.stop()

    def _make_way(self) -> None:
        self._was_busy = True
        self._tracer.stop()
        self._stop_session()

    def _check(self) -> None:
        """Compiling runs many ops on tensors without data. A later step is recorded instead."""
        nodes = private.backward_nodes_made() - self._first_node
        self._is_too_long = max(nodes, self._tracer.module_calls) * _OPS_IN_EACH > MAX_OPS
        if self._is_too_long or self._tracer.met_compiler:
            self._tracer.stop()
            self._stop_session()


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
        context, parent = current.get(each.thread, Context()), places.get(each.parent, -1)
        role = role_of(each.name, is_annotation=each.is_annotation, is_numbered=each.sequence >= 0)
        role = Role.NODE if role == Role.OP and each.forward_thread else role
        role = Role.OP if each.name == FAILED_OP else role
        # As in a trace: `CompiledFunction` around it says as much.
        if each.name.startswith(COMPILED_GRAPH) and _is_in_op(calls, parent):
            role = Role.DISPATCH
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


def _is_in_op(calls: Sequence[Call], index: int | None) -> bool:
    while index is not None and index >= 0 and calls[index].role > LAST_OP_ROLE:
        index = calls[index].parent
    return index is not None and index >= 0
