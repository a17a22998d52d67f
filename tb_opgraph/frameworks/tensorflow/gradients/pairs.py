"""For each backward op, the op that it differentiates.

`tf.gradients` writes that op into the name. A tape writes only the scope that it ran in, so the
op is narrowed down by types and edges, and left open unless exactly one remains.
"""

from bisect import bisect_right
from collections import Counter
from itertools import groupby, pairwise

from tb_opgraph.frameworks.tensorflow.gradients.created_types import (
    ALWAYS_LAST,
    NEVER_FIRST,
    NEVER_LAST,
    PASSES_GRADIENT_ON,
    can_create,
)
from tb_opgraph.frameworks.tensorflow.gradients.name_patterns import (
    GRAD_SUFFIX,
    SYMBOLIC_SCOPE,
    TAPE_SCOPE,
)
from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph, Frame
from tb_opgraph.frameworks.tensorflow.op_types import LOOPS, PLUMBING, is_heavy
from tb_opgraph.frameworks.tensorflow.phases.backward import SUMS, Pass
from tb_opgraph.frameworks.tensorflow.phases.sequence import StepSequence
from tb_opgraph.model.layer_paths import enclosing_layers, unnumbered

# With more candidates than this, an op says nothing about its neighbours.
_MAX_CANDIDATES = 48
_WITHOUT_GRADIENT = frozenset({"Const", "Shape", "ShapeN", "Size", "Rank"})
_NEVER_DIFFERENTIATED = PLUMBING - {"Identity", "IdentityN"}


def find_forward_ops(step: StepSequence, passes: list[Pass]) -> dict[int, int]:
    flat = step.flat
    by_frame: dict[Frame, list[int]] = {}
    for unit in step.units:
        if step.named.get(unit) == TAPE_SCOPE:
            by_frame.setdefault(flat.frame_of[unit], []).append(unit)
    pairs: dict[int, int] = {}
    for frame, backward_ops in by_frame.items():
        pairs.update(_TapePairing(step, frame, passes).solve(backward_ops))
    # Outer frames come first, so a body's caller is paired before the body is.
    for frame in flat.frames:
        forward_frame = _differentiated_frame(flat, frame, pairs)
        named = [index for index in frame.members if index in step.named]
        for index in named if forward_frame is frame else frame.members:
            if index not in pairs:
                forward = _named_forward_op(flat, index, step.named.get(index), forward_frame)
                if forward is None and step.named.get(index) == "":
                    forward = _forward_call(flat, index)
                if forward is not None:
                    pairs[index] = forward
    return pairs


def _differentiated_frame(flat: FlatGraph, frame: Frame, pairs: dict[int, int]) -> Frame:
    forward = None if frame.caller is None else pairs.get(frame.caller)
    bodies = flat.bodies.get(forward, ()) if forward is not None else ()
    return next((body for body in bodies if body.role == frame.role), frame)


def _named_forward_op(flat: FlatGraph, index: int, scope: str | None, frame: Frame) -> int | None:
    """The op in "<gradient scope>/<op>_grad/...". The longest name wins: ops nest in loops."""
    name = flat.local_names[index]
    if "_grad" not in name:
        return None
    own_frame = frame is flat.frame_of[index]
    if own_frame and scope == TAPE_SCOPE:
        return None
    starts = [len(scope)] if own_frame and scope else []
    position = 0
    while not own_frame and (found := SYMBOLIC_SCOPE.match(name[position:])):
        position += found.end()
        starts.append(position)
    for start in reversed(starts):
        for suffix in reversed(list(GRAD_SUFFIX.finditer(name, start))):
            forward = frame.by_name.get(name[start : suffix.start()])
            if flat.ops[index].type in LOOPS and not own_frame and forward not in flat.bodies:
                forward = _rebuilt_loop(flat, frame, name[start : suffix.start()])
            if forward is not None and forward != index:
                return forward
    return None


def _rebuilt_loop(flat: FlatGraph, frame: Frame, name: str) -> int | None:
    """Keras 2 builds an RNN's loop anew, as `while_15`, and its gradient keeps the first name."""
    loops = [
        i for i in frame.members if i in flat.bodies and unnumbered(flat.local_names[i]) == name
    ]
    return loops[0] if len(loops) == 1 else None


def _forward_call(flat: FlatGraph, index: int) -> int | None:
    """A backward function takes the values that its forward function kept for it."""
    function = flat.bodies[index][0].function
    calls = {
        source
        for source in flat.sources[index]
        if source in flat.bodies and flat.bodies[source][0].function.startswith("__forward_")
    }
    # "__forward_call_457" is differentiated by "__inference___backward_call_430_458".
    own = {
        call
        for call in calls
        if f"__backward_{flat.bodies[call][0].function[10:].rpartition('_')[0]}_" in function
    }
    return max(own) if own else None


class _TapePairing:
    def __init__(self, step: StepSequence, frame: Frame, passes: list[Pass]) -> None:
        self._step, self._flat, self._frame = step, step.flat, frame
        self._starts = [backward.first for backward in passes]
        self._in_scope: dict[str, list[int]] = {}
        constant: set[int] = set()
        for index in frame.members[: bisect_right(frame.members, passes[-1].last)]:
            op_type, sources = self._flat.ops[index].type, self._flat.sources[index]
            if op_type in _WITHOUT_GRADIENT or (sources and constant.issuperset(sources)):
                constant.add(index)
            # A watched constant can be differentiated, and a wrong matmul costs most.
            if op_type not in _NEVER_DIFFERENTIATED and (
                index not in constant or is_heavy(op_type)
            ):
                scope = self._flat.local_names[index].rpartition("/")[0]
                self._in_scope.setdefault(scope, []).append(index)
        self._by_kind: dict[tuple[str, str], list[int]] = {}
        self._upstream: dict[int, frozenset[int]] = {}
        self._candidates: dict[int, set[int]] = {}
        # The ops whose value depends on the incoming gradient, as opposed to shapes and masks.
        self._carriers: set[int] = set()

    def solve(self, backward_ops: list[int]) -> dict[int, int]:
        ops, candidates = self._flat.ops, self._candidates
        order = [index for index in backward_ops if ops[index].type != "Const"]
        for index in order:
            self._narrow_by_inputs(index)
        for index in reversed(order):
            self._narrow_by_users(index)
        self._settle_by_order(order)
        for index in reversed(backward_ops):
            if len(candidates.get(index, ())) != 1:
                self._narrow_by_users(index)
        heavy = (index for index in backward_ops if is_heavy(ops[index].type))
        for _, of_one_pass in groupby(heavy, lambda index: bisect_right(self._starts, index)):
            self._settle_twins(list(of_one_pass))
        return {i: next(iter(found)) for i, found in candidates.items() if len(found) == 1}

    def _by_name_and_type(self, index: int) -> list[int]:
        """The tape's scope is the forward op's own name, or else the scope around it."""
        scope = self._flat.local_names[index][len(TAPE_SCOPE) :].rpartition("/")[0]
        key = scope, self._flat.ops[index].type
        if key not in self._by_kind:
            found: list[int] = []
            # A gradient function may open scopes of its own inside the tape's.
            for outer in enclosing_layers(scope):
                named = self._frame.by_name.get(outer)
                pool = [named] if named is not None else []
                pool += self._in_scope.get(outer, ())
                found += [f for f in pool if can_create(self._flat.ops[f].type, key[1])]
                if found:
                    break
            self._by_kind[key] = found
        return self._by_kind[key]

    def _narrow_by_inputs(self, index: int) -> None:
        """A gradient op reads only its op's inputs and outputs, and the gradient of those."""
        flat, step = self._flat, self._step
        start = self._starts[bisect_right(self._starts, index) - 1]
        pool = self._by_name_and_type(index)
        sources = flat.sources[index]
        for source in sources:
            if source in self._carriers or (source >= start and source not in step.named):
                self._carriers.add(index)
                break
        if len(pool) == 1 and pool[0] < index:
            self._candidates[index] = {pool[0]}
            return
        givers = [g for source in sources if source >= start for g in self._givers(source, start)]
        found = {f for f in pool if f < index}
        for source in sources:
            if source in step.flow.handles or (source >= start and source in step.named):
                continue
            readers = {f for f in found if f == source or source in flat.sources[f]}
            # Else it is a gradient: one that the user gave, or that an unnamed op made.
            if readers or (source < start and step.users[source][:1] < [start]):
                found = readers
        for giver in givers if len(found) > 1 else ():
            if len(known := self._candidates.get(giver, ())) in range(1, _MAX_CANDIDATES):
                found = {
                    f for f in found if any(self._follows(giver, k, index, f) for k in known)
                } or found
        for source in sources:
            if source >= start and source not in self._carriers and self._candidates.get(source):
                found = found & self._candidates[source] or found
        self._candidates[index] = found if len(found) <= _MAX_CANDIDATES * 8 else set()

    def _follows(self, giver: int, givers_op: int, taker: int, takers_op: int) -> bool:
        """Whether a gradient can pass between two backward ops, given the op behind each."""
        ops = self._flat.ops
        before = ops[givers_op].type, ops[giver].type
        if givers_op == takers_op:
            return before not in ALWAYS_LAST
        if before in NEVER_LAST or (ops[takers_op].type, ops[taker].type) in NEVER_FIRST:
            return False
        return takers_op in self._upstream_of(givers_op)

    def _givers(self, source: int, start: int) -> list[int]:
        """The gradient ops behind an input, seen through the tape's sums."""
        if source in self._step.named:
            return [source] if source in self._carriers else []
        if self._flat.ops[source].type in SUMS:
            return [s for s in self._flat.sources[source] if s >= start and s in self._carriers]
        return []

    def _upstream_of(self, forward: int) -> frozenset[int]:
        """The ops whose gradient function can be handed a gradient that this op's made."""
        if forward not in self._upstream:
            found: set[int] = set()
            stack = list(self._flat.sources[forward])
            while stack and len(found) < _MAX_CANDIDATES * 8:
                if (source := stack.pop()) not in found:
                    found.add(source)
                    if self._flat.ops[source].type in PASSES_GRADIENT_ON:
                        stack += self._flat.sources[source]
            self._upstream[forward] = frozenset(found)
        return self._upstream[forward]

    def _narrow_by_users(self, index: int) -> None:
        candidates = self._candidates
        found = candidates.get(index)
        if found is not None and len(found) == 1:
            return
        for user in self._step.users[index][:_MAX_CANDIDATES]:
            if not (theirs := candidates.get(user)):
                continue
            if index not in self._carriers:
                # A shape or a mask is used only by the gradient function that made it.
                found = (found & theirs or found) if found else theirs
            elif found and len(theirs) < _MAX_CANDIDATES:
                found = {
                    f for f in found if any(self._follows(index, f, user, t) for t in theirs)
                } or found
        if found:
            candidates[index] = found

    def _settle_by_order(self, order: list[int]) -> None:
        """A gradient function runs once per pass, so the ops that it creates are contiguous."""
        candidates = self._candidates
        for sweep in (order, order[::-1]):
            finished: set[int] = set()
            current, start = None, -1
            for index in sweep:
                if (own := bisect_right(self._starts, index)) != start:
                    finished, current, start = set(), None, own
                found = candidates.get(index, set())
                if len(found) > 1:
                    found = candidates[index] = found - finished or found
                if len(found) == 1 and (forward := next(iter(found))) != current:
                    if current is not None:
                        finished.add(current)
                    current = forward

    def _settle_twins(self, heavy: list[int]) -> None:
        """A matmul's gradient is two matmuls in a row, which take the same incoming gradient."""
        candidates, sources = self._candidates, self._flat.sources
        made = Counter(f for i in heavy if len(candidates[i]) == 1 for f in candidates[i])
        for pair in pairwise(heavy):
            for settled, twin in (pair, pair[::-1]):
                found = candidates[settled]
                is_open = len(found) == 1 and found < candidates[twin] and made[min(found)] == 1
                if is_open and not set(sources[settled]).isdisjoint(sources[twin]):
                    candidates[twin] = found
                    made.update(found)
