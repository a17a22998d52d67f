"""Makes an op of each call: its name, parent, phase, layer and forward op.

An op is one place in the step. Its name says which: the third `aten::mul` of the layer `head` is
`head/mul_2` in every step, and so is timed over all of them.
"""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from tb_opgraph.frameworks.pytorch.phases import Outermost, assign_phases, assign_phases_by_name
from tb_opgraph.model import limits
from tb_opgraph.model.execution import is_compiled_region
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.snapshot import Op
from tb_opgraph.readers.pytorch.calls import Call
from tb_opgraph.readers.pytorch.op_types import MAY_DO_NOTHING, kind_of
from tb_opgraph.readers.pytorch.roles import (
    LAST_OP_ROLE,
    LIGHTNING_SPAN,
    MODULE_SPAN,
    Role,
    type_of,
)

# The names of the ops that ran while a batch was fetched begin with this.
FETCH_SCOPE = "fetch"
# These have ops of their own. The model is not put inside them, to compare with one that is bare.
_WRAPPER = re.compile(r"(DistributedDataParallel|DataParallel|OptimizedModule)_\d+")
_PHASE_OF_SPAN: Mapping[Role, Phase] = {
    Role.LOADER: "input",
    Role.FETCH: "input",
    Role.ENGINE: "backward",
    Role.NODE: "backward",
    Role.ZERO_GRAD: "optimizer",
}
_ACCUMULATE = "torch::autograd::AccumulateGrad"


class _Context(Struct):
    """What a call hands down to those inside it."""

    # The innermost and the outermost op, the innermost node, and `Optimizer.step`; each or -1.
    op: int = -1
    outermost: int = -1
    node: int = -1
    update: int = -1
    # The module that is running, if it was entered after the node.
    module: str | None = None
    phase: Phase | None = None
    # The modules that compiled code calls are the compiler's, and no layers.
    in_compiled: bool = False
    depth: int = 0


def place_calls(
    calls: Sequence[Call],
    *,
    marks_updates: bool,
    modules: Mapping[int, str | None] | None = None,
    phases: Mapping[int, Phase] | None = None,
) -> dict[int, Op]:
    """By call. A capture gives the `modules` and `phases` that it saw, also by call.

    The calls of a loader share an op for each type, as they repeat for every example.
    """
    contexts = _contexts(calls, modules or {})
    ops = {
        index: Op("", type_of(call.name), kind_of(call.name), origin="profile")
        for index, call in enumerate(calls)
        if call.role <= LAST_OP_ROLE
    }
    holders = {call.parent for call in calls}
    for index, op in ops.items():
        if op.type in MAY_DO_NOTHING and index not in holders:
            op.kind = "identity"
    outermost = _outermost(calls, contexts, ops)
    kernels = [each for index, each in outermost.items() if calls[index].role == Role.KERNEL]
    if not any(call.role == Role.NODE for call in calls):
        assign_phases_by_name(kernels, stand_alone=len(kernels) == len(outermost))
    assign_phases(list(outermost.values()), marks_updates=marks_updates)
    asked_in: Phase = "other"
    for index, op in ops.items():
        top = contexts[index].outermost
        found = outermost[top].phase if top in outermost else asked_in
        op.phase = (phases or {}).get(top) or found or "other"
        asked_in = op.phase if op.kind == "collective" else asked_in
    pairs = _assign_layers(calls, contexts, ops)
    _assign_names(calls, contexts, ops)
    for index, forward in pairs.items():
        ops[index].forward_op = ops[forward].name
    return ops


def _contexts(calls: Sequence[Call], modules: Mapping[int, str | None]) -> list[_Context]:
    """Each call's own."""
    nodes_of_spans: dict[int, int] = {}
    for index, call in enumerate(calls):
        if call.role == Role.NODE and call.parent >= 0 and calls[call.parent].role == Role.ENGINE:
            nodes_of_spans.setdefault(call.parent, index)
    paths: dict[str, str | None] = {}
    contexts: list[_Context] = []
    top, deepest = _Context(), limits.SCOPE_DEPTH.value
    for index, call in enumerate(calls):
        outer, role = contexts[call.parent] if call.parent >= 0 else top, call.role
        phase = outer.phase or _PHASE_OF_SPAN.get(role)
        own = _Context(outer.op, outer.outermost, outer.node, outer.update, outer.module, phase)
        if role <= LAST_OP_ROLE:
            own.op, own.outermost = index, index if outer.op < 0 else outer.outermost
        own.depth = outer.depth + 1
        own.in_compiled = outer.in_compiled or is_compiled_region(call.name)
        if role in (Role.NODE, Role.ENGINE):
            own.node = index if role == Role.NODE else nodes_of_spans.get(index, -1)
            own.module = None
        elif role == Role.UPDATE:
            own.update = index
        elif role == Role.MODULE and not outer.in_compiled:
            path = _module_path(call.name, outer.module)
            known = paths.setdefault(call.name, path)
            # A checkpointed block runs again in the backward pass, without the modules around it.
            own.module = known if outer.node >= 0 and outer.module is None else path
        elif not outer.in_compiled:
            own.module = modules.get(index, own.module)
        if own.depth > deepest:
            limits.SCOPE_DEPTH.check(own.depth, "The trace")
        contexts.append(own)
    return contexts


def _module_path(span: str, outer: str | None) -> str | None:
    if span.startswith(LIGHTNING_SPAN):
        return span.rpartition(": ")[2].replace(".", "/") or outer
    name = span.removeprefix(MODULE_SPAN).replace("/", "_") or "unnamed"
    return f"{outer}/{name}" if outer and not _WRAPPER.fullmatch(outer) else name


def _outermost(
    calls: Sequence[Call], contexts: Sequence[_Context], ops: Mapping[int, Op]
) -> dict[int, Outermost]:
    closures = {contexts[i].update for i in ops if calls[i].role == Role.NODE} - {-1}
    # With a GPU the nodes are on another thread, and only the forward ops are in the span.
    differentiated = {contexts[call.forward].outermost for call in calls if call.forward >= 0}
    closures |= {contexts[index].update for index in differentiated} - {-1}
    found = {}
    for index, op in ops.items():
        context = contexts[index]
        # `gloo:all_reduce` runs on a thread of its own, some time after `c10d::allreduce_` asked.
        if context.outermost == index and (context.phase or not op.type.startswith("gloo:")):
            in_closure = context.update in closures
            is_update = context.update >= 0 and not in_closure
            phase = "input" if op.type == "aten::pin_memory" else context.phase
            is_model = context.module is not None or index in differentiated
            found[index] = Outermost(
                op.type,
                phase or ("optimizer" if is_update else None),
                is_model and phase is None,
                is_update,
                in_closure,
            )
    return found


def _assign_layers(
    calls: Sequence[Call], contexts: Sequence[_Context], ops: Mapping[int, Op]
) -> dict[int, int]:
    """Returns the forward op of each backward op that has one."""
    pairs: dict[int, int] = {}
    originals = _Originals()
    last_node = -1
    for index, op in ops.items():
        call, context = calls[index], contexts[index]
        holder = ops.get(contexts[call.parent].op) if call.parent >= 0 else None
        if call.role == Role.NODE and call.name != _ACCUMULATE:
            last_node = index
        if op.kind == "collective" or (holder is not None and holder.kind == "collective"):
            # DistributedDataParallel averages the gradients of many layers at once.
            op.layer = context.module or None if op.phase != "backward" else None
        elif op.phase != "backward" or context.module is not None:
            op.layer = context.module or None
            if op.phase == "forward":
                originals.add(op, index)
            elif op.phase == "backward" and (original := originals.of(op)) is not None:
                pairs[index] = original
        elif context.node >= 0:
            is_accumulation = calls[context.node].name == _ACCUMULATE
            # A weight's gradient is stored right after the node that computed it.
            source = last_node if is_accumulation else context.node
            forward = calls[source].forward if source >= 0 else -1
            # A reentrant checkpoint differentiates the ops that it ran again.
            forward = pairs.get(forward, forward)
            if forward in ops:
                op.layer = ops[forward].layer
                if not is_accumulation:
                    pairs[index] = forward
        if holder is not None and (call.role == Role.NODE or op.layer != holder.layer):
            _open(holder, op)
    return pairs


def _open(holder: Op, inner: Op) -> None:
    """A checkpoint holds whole layers, and says as little about the model as a function's call."""
    if holder.kind == "compute" and inner.kind != "collective" and "::" not in holder.type:
        holder.kind = "call"


class _Originals:
    """The forward op that an op repeats in the backward pass: the same one of the same layer."""

    def __init__(self) -> None:
        self._ops: dict[tuple[str | None, str], list[int]] = {}
        self._repeats: dict[tuple[str | None, str], int] = {}

    def add(self, op: Op, index: int) -> None:
        self._ops.setdefault((op.layer, op.type), []).append(index)

    def of(self, op: Op) -> int | None:
        key = op.layer, op.type
        if key not in self._ops:
            return None
        count = self._repeats[key] = self._repeats.get(key, -1) + 1
        return self._ops[key][count % len(self._ops[key])]


def _assign_names(
    calls: Sequence[Call], contexts: Sequence[_Context], ops: Mapping[int, Op]
) -> None:
    names = OpNamer()
    for index, op in ops.items():
        call = calls[index]
        holder = ops.get(contexts[call.parent].op) if call.parent >= 0 else None
        in_fetch = contexts[index].phase == "input"
        section = FETCH_SCOPE if in_fetch else "" if op.phase == "forward" else op.phase
        scopes = [holder.name if holder else section]
        if op.layer and (holder is None or holder.layer != op.layer):
            scopes.append(op.layer)
        name = "/".join(filter(None, [*scopes, _short(op.type)]))
        op.name = names.shared(name, op.type) if in_fetch else names.unique(name)
        op.parent = holder.name if holder else None


class OpNamer:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._counts = dict.fromkeys(taken, 0)
        self._shared: dict[tuple[str, str], str] = {}

    def unique(self, name: str) -> str:
        chosen = name
        while chosen in self._counts:
            self._counts[name] += 1
            chosen = f"{name}_{self._counts[name]}"
        self._counts[chosen] = 0
        return chosen

    def shared(self, name: str, op_type: str) -> str:
        if (name, op_type) not in self._shared:
            self._shared[name, op_type] = self.unique(name)
        return self._shared[name, op_type]


@functools.lru_cache(maxsize=4096)
def _short(op_type: str) -> str:
    """Without the usual namespaces, and without the marks that mean something in an op's name."""
    if kind_of(op_type) == "data_source":
        return "DataLoader"
    name = op_type.removeprefix("aten::").removeprefix("torch::autograd::")
    return re.sub(r"[:/^@]+", ".", name) or "unnamed"


def is_fetched(op: Op) -> bool:
    return op.phase == "input" and op.name.startswith(f"{FETCH_SCOPE}/")
