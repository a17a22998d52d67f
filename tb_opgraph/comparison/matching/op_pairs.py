"""Which op of A is which op of B. Each pass groups the ops that are left, and aligns each group."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import partial

from tb_opgraph.comparison.matching import op_keys as keys
from tb_opgraph.comparison.matching.op_keys import Names
from tb_opgraph.comparison.matching.sequences import align
from tb_opgraph.model.snapshot import Op

_Key = Callable[[Names, Op], Hashable | None]


class OpMatcher:
    def __init__(self, a: Names, b: Names) -> None:
        self._a, self._b = self._sides = a, b
        self.pairs: dict[Op, Op] = {}

    def pair_graphs(self) -> None:
        self._align(keys.forward_by_layer)
        # What a backward pass recomputes or differentiates again pairs one round later.
        paired = -1
        while paired < len(self.pairs):
            paired = len(self.pairs)
            self._align(keys.by_forward_op)
            self._align(keys.by_variable)
            self._align(keys.by_layer)
        # An op that serves all layers is filed under the first, which may now be a new one.
        for xs, ys in self._groups(keys.by_plain_name):
            in_a, in_b = (partial(keys.has_home, names) for names in self._sides)
            xs, ys = sorted(xs, key=in_a, reverse=True), sorted(ys, key=in_b, reverse=True)
            self._pair([(x, y) for x, y in zip(xs, ys, strict=False) if in_a(x) or in_b(y)])
        self._align(keys.runtime_by_layer)
        self._align(keys.runtime_by_type)

    def pair_timed(self, has_one_graph: bool) -> None:
        if has_one_graph:
            self._a.go_by_names_in(self._b.side)
            self._b.go_by_names_in(self._a.side)
            # A graph files ops otherwise than their names do. In one model, the names still agree.
            a, b = (
                Counter(keys.timed_by_name(side, op) for op in side.waiting if op.kind == "matmul")
                for side in self._sides
            )
            for xs, ys in self._groups(keys.timed_by_name) if a == b else ():
                if len(xs) == len(ys):
                    self._pair([*zip(xs, ys, strict=True)])
        self._align(keys.timed_by_role, any_type=True)
        self._align(keys.timed_by_layer)
        self._align(keys.timed_by_type)

    def _groups(self, key: _Key) -> Iterator[tuple[list[Op], list[Op]]]:
        sides: list[dict[Hashable, list[Op]]] = [defaultdict(list), defaultdict(list)]
        for names, groups in zip(self._sides, sides, strict=True):
            names.waiting = [op for op in names.waiting if op.name not in names.ops]
            for op in names.waiting:
                groups[key(names, op)].append(op)
        for group, xs in sides[0].items():
            if group is not None and group in sides[1]:
                yield xs, sides[1][group]

    def _pair(self, pairs: list[tuple[Op, Op]]) -> None:
        for x, y in pairs:
            self.pairs[x] = y
            self._a.ops[x.name] = self._b.ops[y.name] = y.name

    def _align(self, key: _Key, any_type: bool = False) -> None:
        for xs, ys in self._groups(key):
            if len(xs) == len(ys) and (any_type or [x.type for x in xs] == [y.type for y in ys]):
                self._pair([*zip(xs, ys, strict=True)])
                continue
            looks = [*map(self._a.look, xs)], [*map(self._b.look, ys)]
            self._pair([(xs[i], ys[j]) for i, j in align(*looks)])
            # One op that computes, in place of one other, has changed its type: Relu to Tanh.
            xs, ys = self._a.unpaired_work(xs), self._b.unpaired_work(ys)
            if len(xs) == len(ys) == 1:
                self._pair([(xs[0], ys[0])])
