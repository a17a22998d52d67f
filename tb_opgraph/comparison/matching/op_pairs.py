"""Which op of A is which op of B. Each pass groups the ops that are left, and aligns each group."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

from tb_opgraph.comparison.matching.fusions import as_known_to
from tb_opgraph.comparison.matching.sequences import Look, align
from tb_opgraph.comparison.matching.sides import Operand
from tb_opgraph.comparison.matching.traits import natural_key, without_numbers
from tb_opgraph.model.layer_paths import unnumbered
from tb_opgraph.model.snapshot import Op

Names = Mapping[str, str]


class _Side:
    """One side's paired layers, variables and ops, each under its name in B.

    A method `by_…` gives ops that may be partners the same key. None leaves an op for later.
    """

    def __init__(self, side: Operand, other: Operand, layers: Names, variables: Names) -> None:
        self.side, self.layers, self.variables = side, layers, variables
        self.ops: dict[str, str] = {}
        self.waiting = side.ops
        self.aliases = as_known_to(side, other) if side.has_graph != other.has_graph else {}
        if self.aliases:
            names = {op: self.aliases.get(op, op).name for op in side.ops}
            self.waiting = sorted(names, key=lambda op: natural_key(names[op]))

    def look(self, op: Op) -> Look:
        traits, weight = self.side.traits.get(op), self.side.weights.get(op)
        return (
            # A trace and a capture have different types for an argument.
            op.kind if op.kind == "argument" else self.side.type_of(op),
            weight and self.variables.get(weight.name, ""),
            traits and traits.attrs_key,
            without_numbers("/".join(op.name.rsplit("/", 2)[-2:])),
            traits and traits.outputs_key,
        )

    def unpaired_work(self, ops: list[Op]) -> list[Op]:
        logged = (op for op in ops if op in self.side.traits and not op.is_plumbing)
        return [op for op in logged if op.name not in self.ops]

    def has_home(self, op: Op) -> bool:
        """Whether the other side has what this op works for."""
        # A filtered export can name a forward op that it does not hold.
        if op.forward_op in self.side.snapshot.ops_by_name:
            return op.forward_op in self.ops
        return op.variable in self.variables if op.variable else self._place(op) is not None

    def _place(self, op: Op) -> tuple[str, str | None] | None:
        layer = op.layer and self.layers.get(op.layer)
        return (op.phase, layer) if layer or not op.layer else None

    def by_forward_layer(self, op: Op) -> Hashable:
        return self._place(op) if op.phase == "forward" and op.origin == "graph" else None

    def by_forward_op(self, op: Op) -> Hashable:
        return self.ops.get(op.forward_op or "") if op.origin == "graph" else None

    def by_variable(self, op: Op) -> Hashable:
        is_update = op.phase == "optimizer" and op.origin == "graph"
        return self.variables.get(op.variable or "") if is_update else None

    def by_layer(self, op: Op) -> Hashable:
        return self._place(op) if op.origin == "graph" and self.has_home(op) else None

    def by_name(self, op: Op) -> Hashable:
        """For ops that serve all layers, and are filed under the first, which may be a new one."""
        if op.origin != "graph":
            return None
        # TensorFlow works out a reduction's shape once, for the first gradient that needs it.
        if op.phase == "backward" and {x.dtype for x in self.side.traits[op].outputs} == {"int32"}:
            return op.type, unnumbered(op.name.rpartition("/")[2]), "shape"
        is_shared = op.forward_op is None and _name_in_layer(op) is None
        return (op.type, without_numbers(op.name)) if is_shared else None

    def by_runtime_type(self, op: Op) -> Hashable:
        """Which of several equal ops the runtime keeps, and so names its own after, is chance."""
        return None if op.origin == "graph" else (op.type, self._place(op))

    def by_timed_name(self, op: Op) -> Hashable:
        return without_numbers(self.aliases.get(op, op).name)

    def by_timed_role(self, op: Op) -> Hashable:
        """A profile has no layer for optimizer ops, and a weaker idea of phases."""
        op = self.aliases.get(op, op)
        if op.phase == "optimizer" or op.layer is None:
            return without_numbers(op.name)
        return (place := self._place(op)) and (
            place,
            _name_in_layer(op) or without_numbers(op.name),
        )

    def by_timed_layer(self, op: Op) -> Hashable:
        return "loose" if op.phase == "optimizer" or op.layer is None else self._place(op)

    def by_timed_type(self, op: Op) -> Hashable:
        """`AddN_2` of a graph is `ArithmeticOptimizer/AddOpsRewrite_AddN_2` to a profile alone."""
        is_in_place = _name_in_layer(op) is not None
        return None if is_in_place or op.phase == "optimizer" else self.side.type_of(op)


def _name_in_layer(op: Op) -> str | None:
    """None for an op outside its layer's scope. The scope of `dense` can be `dense_1`."""
    _, scope, rest = without_numbers(op.name).rpartition(f"{without_numbers(op.layer or '')}/")
    return rest if op.layer and scope else None


def pair_ops(one: Operand, other: Operand, layers: Names, variables: Names) -> dict[Op, Op]:
    a = _Side(one, other, layers, variables)
    b = _Side(other, one, *({y: y for y in pairs.values()} for pairs in (layers, variables)))
    pairs: dict[Op, Op] = {}
    is_of_xla = one.snapshot.execution.compiler == other.snapshot.execution.compiler == "XLA"

    def pair(found: Iterable[tuple[Op, Op]]) -> None:
        for x, y in found:
            pairs[x] = y
            a.ops[x.name] = b.ops[y.name] = y.name

    def groups(key: Callable[[_Side, Op], Hashable]) -> Iterator[tuple[list[Op], list[Op]]]:
        in_a, in_b = (defaultdict[Hashable, list[Op]](list) for _ in "ab")
        for side, found in ((a, in_a), (b, in_b)):
            side.waiting = [op for op in side.waiting if op.name not in side.ops]
            for op in side.waiting:
                found[key(side, op)].append(op)
        return ((xs, in_b[key]) for key, xs in in_a.items() if key is not None and key in in_b)

    def align_by(key: Callable[[_Side, Op], Hashable], any_type: bool = False) -> None:
        for xs, ys in groups(key):
            # XLA orders the ops of one model differently each time.
            if is_of_xla and Counter(map(a.look, xs)) == Counter(map(b.look, ys)):
                xs.sort(key=lambda op: (repr(a.look(op)), natural_key(op.name)))
                ys.sort(key=lambda op: (repr(b.look(op)), natural_key(op.name)))
            if len(xs) == len(ys) and (any_type or [x.type for x in xs] == [y.type for y in ys]):
                pair(zip(xs, ys, strict=True))
                continue
            pair((xs[i], ys[j]) for i, j in align([*map(a.look, xs)], [*map(b.look, ys)]))
            # One op that computes, in place of one other, has changed its type: Relu to Tanh.
            xs, ys = a.unpaired_work(xs), b.unpaired_work(ys)
            pair(zip(xs, ys, strict=True) if len(xs) == len(ys) == 1 else ())

    if not (one.has_graph and other.has_graph):
        # A graph files ops otherwise than their names do. In one model, the names still agree.
        of_a, of_b = (
            Counter(side.by_timed_name(op) for op in side.waiting if op.kind == "matmul")
            for side in (a, b)
        )
        if one.has_graph and of_a == of_b:
            for xs, ys in groups(_Side.by_timed_name):
                pair(zip(xs, ys, strict=True) if len(xs) == len(ys) else ())
        align_by(_Side.by_timed_role, any_type=True)
        align_by(_Side.by_timed_layer)
        align_by(_Side.by_timed_type)
        return pairs
    align_by(_Side.by_forward_layer)
    # What a backward pass recomputes or differentiates again pairs one round later.
    paired = -1
    while paired < len(pairs):
        paired = len(pairs)
        for key in (_Side.by_forward_op, _Side.by_variable, _Side.by_layer):
            align_by(key)
    for xs, ys in groups(_Side.by_name):
        xs, ys = sorted(xs, key=a.has_home, reverse=True), sorted(ys, key=b.has_home, reverse=True)
        pair([(x, y) for x, y in zip(xs, ys, strict=False) if a.has_home(x) or b.has_home(y)])
    align_by(_Side.by_runtime_type)
    return pairs
