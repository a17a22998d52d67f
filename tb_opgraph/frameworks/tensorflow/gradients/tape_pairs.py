"""The forward op of a tape's gradient op. The name holds only the scope that it ran in.

So the candidates are narrowed down by types, edges and order, and the pair is left open unless
exactly one remains.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection
from itertools import groupby, pairwise

from tb_opgraph.frameworks.tensorflow.gradients.created_types import (
    ALWAYS_LAST,
    NEVER_FIRST,
    NEVER_LAST,
    PASSES_GRADIENT_ON,
    can_create,
)
from tb_opgraph.frameworks.tensorflow.gradients.name_patterns import TAPE_SCOPE
from tb_opgraph.frameworks.tensorflow.gradients.pools import Before, Pool
from tb_opgraph.frameworks.tensorflow.graph.inlining import Frame
from tb_opgraph.frameworks.tensorflow.op_types import PLUMBING, is_heavy
from tb_opgraph.frameworks.tensorflow.phases.backward import BackwardPass
from tb_opgraph.frameworks.tensorflow.phases.backward_end import SUMS
from tb_opgraph.frameworks.tensorflow.phases.sequence import StepSequence
from tb_opgraph.model.layer_paths import enclosing_layers

# Two neighbours' candidates are tried each against each. These limits keep that work linear for
# a model without scopes, in which every Mul is a candidate for every Mul's gradient.
# An op with more candidates than this does not narrow its neighbours':
_MAX_TELLING = 48
# and with more than this it is left open:
_MAX_CANDIDATES = 8 * _MAX_TELLING
_WITHOUT_GRADIENT = frozenset({"Const", "Shape", "ShapeN", "Size", "Rank"})
_NEVER_DIFFERENTIATED = PLUMBING - {"Identity", "IdentityN"}


class TapePairing:
    def __init__(self, step: StepSequence, frame: Frame, passes: list[BackwardPass]) -> None:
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
        self._by_kind: dict[tuple[str, str], Pool] = {}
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

    def _by_name_and_type(self, index: int) -> Pool:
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
            self._by_kind[key] = Pool(sorted(set(found)), self._flat.sources)
        return self._by_kind[key]

    def _narrow_by_inputs(self, index: int) -> None:
        """A gradient op reads only its op's inputs and outputs, and the gradient of those.

        forward   a = Mul(x, w), b = Mul(a, v)
        backward  da = Mul(db, v)     only b reads v: it differentiates b
                  dw = Mul(da, x)     only a reads x
                  Sum(dw, axes)       no forward value; after a's Mul, it is a's or upstream
        """
        start = self._starts[bisect_right(self._starts, index) - 1]
        sources, named = self._flat.sources[index], self._step.gradient_scopes
        if any(s in self._carriers or (s >= start and s not in named) for s in sources):
            self._carriers.add(index)
        by_kind = Before(self._by_name_and_type(index), index)
        found: Collection[int] = by_kind
        if len(by_kind.pool.members) > 1:
            found = self._with_values_read(by_kind, sources, start)
            found = self._reached_by_gradient(found, index, start)
            found = self._sharing_helpers(found, sources, start)
        self._candidates[index] = set(found) if len(found) <= _MAX_CANDIDATES else set()

    def _with_values_read(self, found: Before, sources: list[int], start: int) -> Before:
        """The candidates that make or read each forward value among `sources`."""
        step = self._step
        for source in sources:
            if source in step.flow.handles or (source >= start and source in step.gradient_scopes):
                continue
            readers = Before(found.pool.with_value(source), found.op)
            # Else it is a gradient: one that the user gave, or that an unnamed op made.
            is_forward_value = source < start and step.users[source][:1] < [start]
            if readers or is_forward_value:
                found = readers
        return found

    def _reached_by_gradient(
        self, found: Collection[int], index: int, start: int
    ) -> Collection[int]:
        """The candidates to which the op's incoming gradient can lead, if there are any."""
        made_in_pass = (source for source in self._flat.sources[index] if source >= start)
        givers = [giver for source in made_in_pass for giver in self._givers(source, start)]
        for giver in givers if len(found) > 1 else ():
            if 0 < len(known := self._candidates.get(giver, ())) < _MAX_TELLING:
                found = {
                    f
                    for k in known
                    for f in (k, *self._upstream_of(k))
                    if f in found and self._follows(giver, k, index, f)
                } or found
        return found

    def _sharing_helpers(
        self, found: Collection[int], sources: list[int], start: int
    ) -> Collection[int]:
        """A shape or a mask is used only by the gradient function that made it."""
        for source in sources:
            if source >= start and source not in self._carriers and self._candidates.get(source):
                found = {f for f in self._candidates[source] if f in found} or found
        return found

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
        if source in self._step.gradient_scopes:
            return [source] if source in self._carriers else []
        if self._flat.ops[source].type in SUMS:
            return [s for s in self._flat.sources[source] if s >= start and s in self._carriers]
        return []

    def _upstream_of(self, forward: int) -> frozenset[int]:
        """The ops whose gradient function can be handed a gradient that this op's made."""
        if forward not in self._upstream:
            found: set[int] = set()
            stack = list(self._flat.sources[forward])
            while stack and len(found) < _MAX_CANDIDATES:
                if (source := stack.pop()) not in found:
                    found.add(source)
                    if self._flat.ops[source].type in PASSES_GRADIENT_ON:
                        stack += self._flat.sources[source]
            self._upstream[forward] = frozenset(found)
        return self._upstream[forward]

    def _narrow_by_users(self, index: int) -> None:
        """The same two rules on gradients and helpers, from the ops that take its result."""
        candidates = self._candidates
        found = candidates.get(index)
        if found is not None and len(found) == 1:
            return
        for user in self._step.users[index][:_MAX_TELLING]:
            if not (theirs := candidates.get(user)):
                continue
            if index not in self._carriers:
                found = (found & theirs or found) if found else theirs
            elif found and len(theirs) < _MAX_TELLING:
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
