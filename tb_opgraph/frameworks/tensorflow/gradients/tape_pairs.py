"""The forward op of a tape's gradient op. The name holds only the scope that it ran in.

So the candidates are narrowed down by types, edges and order, and the pair is left open unless
exactly one remains.
"""

import operator
from bisect import bisect_left
from collections import Counter, defaultdict
from functools import lru_cache
from itertools import groupby, pairwise

import numpy as np

from tb_opgraph.frameworks.tensorflow.gradients.created_types import (
    ALWAYS_LAST,
    NEVER_FIRST,
    NEVER_LAST,
    PASSES_GRADIENT_ON,
    can_create,
)
from tb_opgraph.frameworks.tensorflow.gradients.name_patterns import TAPE_SCOPE
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph, Frame
from tb_opgraph.frameworks.tensorflow.op_types import PLUMBING, is_heavy
from tb_opgraph.frameworks.tensorflow.phases.backward import BackwardPass
from tb_opgraph.frameworks.tensorflow.phases.backward_end import SUMS
from tb_opgraph.frameworks.tensorflow.phases.sequence import StepSequence
from tb_opgraph.model.arrays import Mask
from tb_opgraph.model.columns import mask_of, rows_where, spread

# Two neighbours' candidates are tried each against each. These limits keep that work linear for
# a model without scopes, in which every Mul is a candidate for every Mul's gradient.
# An op with more candidates than this does not narrow its neighbours':
_MAX_TELLING = 48
# and with more than this it is left open:
_MAX_CANDIDATES = 8 * _MAX_TELLING
_WITHOUT_GRADIENT = frozenset({"Const", "Shape", "ShapeN", "Size", "Rank"})
_NEVER_DIFFERENTIATED = PLUMBING - {"Identity", "IdentityN"}
_Ops = frozenset[int]
_NONE: _Ops = frozenset()


def find_tape_pairs(step: StepSequence, passes: list[BackwardPass]) -> dict[int, int]:
    of_tape = (index for index, scope in step.gradient_scopes.items() if scope == TAPE_SCOPE)
    is_backward = mask_of(of_tape, len(step.flat)) & step.is_unit
    return _TapePairing(step, passes, is_backward).solve() if is_backward.any() else {}


def _may_be_differentiated(flat: FlatGraph, last: int) -> Mask:
    """Not what is computed from constants and shapes alone."""
    sources, frames = flat.sources, flat.frame_of.codes
    is_open = ~flat.types.among(*_WITHOUT_GRADIENT) & (np.arange(len(flat)) <= last)
    is_inner = (sources.items < sources.rows) & (frames[sources.items] == frames[sources.rows])
    is_fed = (sources.counts == 0) | mask_of(sources.rows[~is_inner], len(flat))
    edges = sources.only(is_inner & is_open[sources.rows] & is_open[sources.items])
    varies = spread(is_fed & is_open, edges.items, edges.rows)
    # A watched constant can be differentiated, and a wrong matmul costs most.
    is_matmul = flat.types.where(is_heavy) & is_open
    return (varies | is_matmul) & ~flat.types.among(*_NEVER_DIFFERENTIATED)


class _Namesakes:
    """The ops of one frame that a gradient op's name and type allow."""

    def __init__(self, flat: FlatGraph, frame: Frame, candidates: list[int]) -> None:
        self._ops, self._by_name = flat.ops, frame.by_name
        self._in_scope: defaultdict[str, list[int]] = defaultdict(list)
        for index in candidates:
            self._in_scope[flat.local_names[index].rpartition("/")[0]].append(index)
        self._found: dict[tuple[str, str], tuple[list[int], _Ops]] = {}

    def before(self, index: int, name: str, op_type: str) -> tuple[_Ops, bool]:
        """Those that come before the op, and whether there is a choice at all."""
        key = name[len(TAPE_SCOPE) : name.rfind("/")], op_type
        members, earlier = self._found.get(key) or (self._find(*key), _NONE)
        if len(earlier) != (count := bisect_left(members, index)):
            self._found[key] = members, (earlier := frozenset(members[:count]))
        return earlier, len(members) > 1

    def _find(self, scope: str, op_type: str) -> list[int]:
        """The tape's scope is the forward op's own name, or else the scope around it."""
        while True:
            ops = self._in_scope.get(scope, [])
            if (named := self._by_name.get(scope)) is not None:
                ops = sorted({named, *ops})
            found = [index for index in ops if can_create(self._ops[index].type, op_type)]
            if found or not scope:
                return found
            # A gradient function may open scopes of its own inside the tape's.
            scope = scope.rpartition("/")[0]


class _TapePairing:
    def __init__(self, step: StepSequence, passes: list[BackwardPass], is_backward: Mask) -> None:
        self._step, self._flat, self._sources = step, step.flat, step.flat.sources
        self._types, self._is_backward = list(step.types), is_backward
        self._is_work = is_backward & ~step.types.among("Const")
        self._is_candidate = _may_be_differentiated(step.flat, passes[-1].last)
        # By op: where its backward pass starts.
        firsts = np.array([backward.first for backward in passes])
        starts = firsts[np.searchsorted(firsts, np.arange(len(step.flat)), "right") - 1]
        self._starts = starts.data
        # The ops whose value depends on the incoming gradient, as opposed to shapes and masks.
        edges = self._sources.only(self._is_work[self._sources.rows])
        is_gradient = (edges.items >= starts[edges.rows]) & ~step.is_named[edges.items]
        fed = mask_of(edges.rows[is_gradient], len(starts))
        self._carries = spread(fed, edges.items, edges.rows).data
        self._readers = self._sources.inverse()
        # Every use of a shared weight asks for the same two large sets.
        self._touching = lru_cache(64)(lambda value: frozenset([value, *self._readers[value]]))
        self._common = lru_cache(64)(operator.and_)
        self._earliest = lru_cache(64)(min)
        self._upstream: dict[tuple[int, int], _Ops] = {}
        self._candidates = [_NONE] * len(starts)

    def solve(self) -> dict[int, int]:
        flat, candidates = self._flat, self._candidates
        for frame in flat.frame_of.at(self._is_backward).distinct():
            members = np.array(frame.members)
            forward, backward, work = (
                members[mask[members]].tolist()
                for mask in (self._is_candidate, self._is_backward, self._is_work)
            )
            namesakes = _Namesakes(flat, frame, forward)
            for index in work:
                found, several = namesakes.before(
                    index, flat.local_names[index], self._types[index]
                )
                candidates[index] = self._narrowed_by_inputs(index, found) if several else found
            self._narrow_by_users(work)
            self._settle_by_order(work)
            self._narrow_by_users(backward)
            heavy = (index for index in work if is_heavy(self._types[index]))
            for _, of_one_pass in groupby(heavy, self._starts.__getitem__):
                self._settle_twins(list(of_one_pass))
        settled = (index for index in rows_where(self._is_backward) if len(candidates[index]) == 1)
        return {index: forward for index in settled for forward in candidates[index]}

    def _narrowed_by_inputs(self, index: int, found: _Ops) -> _Ops:
        """A gradient op reads only its op's inputs and outputs, and the gradient of those.

        forward   a = Mul(x, w), b = Mul(a, v)
        backward  da = Mul(db, v)     only b reads v: it differentiates b
                  dw = Mul(da, x)     only a reads x
                  Sum(dw, axes)       no forward value; after a's Mul, it is a's or upstream
        """
        sources, start, step = self._sources[index], self._starts[index], self._step
        for source in sources:
            if source in step.flow.handles or (source >= start and source in step.gradient_scopes):
                continue
            readers = self._common(found, self._touching(source))
            # Else it is a gradient: one that the user gave, or that an unnamed op made.
            if readers or (source < start and step.users[source][:1] < [start]):
                found = readers
        for source in sources if len(found) > 1 else ():
            for giver in self._givers(source, start) if source >= start else ():
                found = self._reached_by_gradient(found, giver, index) or found
        # A shape or a mask is used only by the gradient function that made it.
        for source in sources if len(found) > 1 else ():
            if source >= start and not self._carries[source]:
                found = found & self._candidates[source] or found
        return found if len(found) <= _MAX_CANDIDATES else _NONE

    def _givers(self, source: int, start: int) -> list[int]:
        """The gradient ops behind an input, seen through the tape's sums."""
        if source in self._step.gradient_scopes:
            return [source] if self._carries[source] else []
        terms = self._sources[source] if self._types[source] in SUMS else []
        return [term for term in terms if term >= start and self._carries[term]]

    def _reached_by_gradient(self, found: _Ops, giver: int, taker: int) -> _Ops:
        """The candidates to which the giver's gradient can lead."""
        known = self._candidates[giver]
        reached = _NONE
        for forward in known if len(known) < _MAX_TELLING else ():
            reached |= self._next_ops(giver, forward, taker, found)
        return reached

    def _next_ops(self, giver: int, givers_op: int, taker: int, among: _Ops) -> _Ops:
        """The ops that `taker` can differentiate, if it takes a gradient of `givers_op`."""
        types = self._types
        before = types[givers_op], types[giver]
        upstream = _NONE
        if among and before not in NEVER_LAST:
            upstream = among & self._upstream_of(givers_op, self._earliest(among))
        found = [op for op in upstream if (types[op], types[taker]) not in NEVER_FIRST]
        if givers_op in among and before not in ALWAYS_LAST:
            found.append(givers_op)
        return frozenset(found)

    def _upstream_of(self, forward: int, earliest: int) -> _Ops:
        """The ops whose gradient function can be handed a gradient that this op's made.

        The search ends at the `earliest` candidate: residual sums lead on through the whole model.
        """
        if (key := (forward, earliest)) not in self._upstream:
            found: set[int] = set()
            stack = self._sources[forward]
            while stack and len(found) < _MAX_CANDIDATES:
                if (source := stack.pop()) >= earliest and source not in found:
                    found.add(source)
                    if self._types[source] in PASSES_GRADIENT_ON:
                        stack += self._sources[source]
            self._upstream[key] = frozenset(found) - {forward}
        return self._upstream[key]

    def _narrow_by_users(self, indices: list[int]) -> None:
        """The same two rules on gradients and helpers, from the ops that take an op's result."""
        candidates, users = self._candidates, self._step.users
        for index in reversed(indices):
            if len(found := candidates[index]) == 1:
                continue
            for user in users[index][:_MAX_TELLING]:
                if not (theirs := candidates[user]):
                    continue
                if not self._carries[index]:
                    found = (found & theirs or found) if found else theirs
                elif len(theirs) < _MAX_TELLING:
                    fitting = [op for op in found if self._next_ops(index, op, user, theirs)]
                    found = frozenset(fitting) or found
            candidates[index] = found

    def _settle_by_order(self, order: list[int]) -> None:
        """A gradient function runs once per pass, so the ops that it creates are contiguous."""
        candidates = self._candidates
        for sweep in (order, order[::-1]):
            for _, of_one_pass in groupby(sweep, self._starts.__getitem__):
                finished: set[int] = set()
                current = _NONE
                for index in of_one_pass:
                    if len(found := candidates[index]) > 1:
                        found = candidates[index] = found - finished or found
                    if len(found) == 1 and found != current:
                        finished |= current
                        current = found

    def _settle_twins(self, heavy: list[int]) -> None:
        """A matmul's gradient is two matmuls in a row, which take the same incoming gradient."""
        candidates, sources = self._candidates, self._sources
        made = Counter(f for i in heavy if len(candidates[i]) == 1 for f in candidates[i])
        for pair in pairwise(heavy):
            for settled, twin in (pair, pair[::-1]):
                found = candidates[settled]
                is_open = len(found) == 1 and found < candidates[twin] and made[min(found)] == 1
                if is_open and not set(sources[settled]).isdisjoint(sources[twin]):
                    candidates[twin] = found
                    made.update(found)
