"""The rows of a comparison: ops, and their sums by layer, op type, phase and device."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from tb_opgraph.comparison.matching import Matching
from tb_opgraph.comparison.matching.edits import Edits, Pair, listed_changes, status_of
from tb_opgraph.comparison.matching.sides import Operand
from tb_opgraph.comparison.memory import held_changes
from tb_opgraph.comparison.timing.control_group import control_ops
from tb_opgraph.comparison.timing.op_times import Drifts, RowTimes
from tb_opgraph.comparison.timing.verdicts import Divisors, unjudged
from tb_opgraph.model.comparison import (
    Difference,
    GroupRow,
    LayerRow,
    OpRow,
    Row,
    Status,
    TimeChange,
)
from tb_opgraph.model.device_names import short_device
from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.phase import PHASES, Phase
from tb_opgraph.model.snapshot import Op

AnyRow = TypeVar("AnyRow", bound=Row)
Groups = dict[str, list[Op]]
Key = Callable[[Op], str | None]


def by_largest_change(rows: Iterable[AnyRow]) -> list[AnyRow]:
    """Real changes in time come first, as a stall in one step can outweigh them."""

    def rank(row: Row) -> tuple[bool, float, bool]:
        return not row.time.is_real, -abs(row.time.delta_us or 0), row.status == "same"

    return sorted(rows, key=rank)


class RowMaker:
    def __init__(
        self, matching: Matching, per: Divisors, untraced: set[Op], step_parts: Sequence[Row]
    ) -> None:
        self._a, self._b = a, b = matching.a, matching.b
        self._matching, self._levels, self._edits = matching, matching.levels, Edits(matching)
        self._layers = self._layer_pairs(lambda layer: [layer])
        controls = control_ops(matching, self._edits.of_ops, untraced)
        self.times = RowTimes(a.snapshot, b.snapshot, per, untraced, controls, step_parts)
        ops = [(x, y) for x, y in matching.ops.items() if x.timing and x in controls]
        self._op_drifts = self.times.drifts([(x,) for x, _ in ops], [(y,) for _, y in ops])
        self.drifts = self._op_drifts | self.times.drifts(
            [pair.ops_a for pair in self._layers], [pair.ops_b for pair in self._layers]
        )

    def ops(self) -> list[OpRow]:
        if not self._levels.has_ops:
            return []
        pairs: list[tuple[Op | None, Op | None]]
        pairs = [(self._matching.mirrored.ops.get(y), y) for y in self._b.ops]
        pairs += [(x, None) for x in self._a.ops if x not in self._matching.ops]
        times = self.times.changes(
            [(x,) if x else () for x, _ in pairs],
            [(y,) if y else () for _, y in pairs],
            self._op_drifts,
            judged=self._levels.time == self._levels.structure,
        )
        rows = []
        for (x, y), time in zip(pairs, times, strict=True):
            op, changes = y or x, self._edits.of_ops.get(x, ()) if x else ()
            assert op is not None
            if x and y and (time.a_us is None) != (time.b_us is None):
                # Fused or merged on one side: its time is there, under another op.
                time = unjudged(time)
            a, b = x.name if x else None, y.name if y else None
            about = op.type, op.phase, op.layer, self._edits.is_in_model(op)
            rows.append(OpRow(a, b, status_of(a, b, changes), changes, time, *about))
        return by_largest_change(rows)

    def layers(self) -> list[LayerRow]:
        changes = [self._edits.of_layer(pair, [pair.a]) for pair in self._layers]
        return self._layer_rows(self._layers, changes, with_inner=False)

    def blocks(self) -> list[LayerRow]:
        inside: list[dict[str, list[str | None]]] = [defaultdict(list), defaultdict(list)]
        for pair in self._layers:
            for held, name in zip(inside, (pair.a, pair.b), strict=True):
                for outer in list(enclosing_layers(name))[1:]:
                    held[outer].append(pair.a)
        pairs = [
            pair
            for pair in self._layer_pairs(lambda layer: list(enclosing_layers(layer))[:-1])
            if pair.a in inside[0] or pair.b in inside[1]
        ]
        changes = [self._edits.of_layer(p, [p.a, *inside[0].get(p.a or "", ())]) for p in pairs]
        return self._layer_rows(pairs, changes, with_inner=True)

    def phases(self) -> list[GroupRow]:
        rows = self._rows_by(lambda op: op.phase, {}) if self._levels.phases else []
        return sorted(rows, key=lambda row: PHASES.index(row.a or row.b))

    def op_types(self) -> list[GroupRow]:
        """A fusion's time belongs to what ran, and not to the op that lends it its name."""
        as_run = self._levels.time is not None
        rows = self._rows_by(lambda op: (as_run and op.ran_as) or op.type, self.drifts)
        return by_largest_change(rows)

    def devices(self) -> list[GroupRow]:
        if not all(any(op.device for op in side.ops) for side in (self._a, self._b)):
            return []
        rows = self._rows_by(
            lambda op: op.device and short_device(op.device), {}, self._edits.find.devices
        )
        return by_largest_change(rows)

    def _rows_by(
        self, key: Key, drifts: Drifts, partners: dict[str, str] | None = None
    ) -> list[GroupRow]:
        a, b = _grouped(self._a, key), _grouped(self._b, key)
        pairs = _paired(a, b, partners or {name: name for name in a})
        found = zip(
            pairs, map(self._edits.of_group, pairs), self._times(pairs, drifts), strict=True
        )
        return [GroupRow(*_fields(*each)) for each in found]

    def _layer_pairs(self, groups_of: Callable[[str], list[str]]) -> list[Pair]:
        if self._levels.structure == "op_types":
            return []
        sides: list[Groups] = [defaultdict(list), defaultdict(list)]
        for side, groups in zip((self._a, self._b), sides, strict=True):
            for layer, ops in _grouped(side, self._layer_of).items():
                for name in groups_of(layer):
                    groups[name] += ops
        pairs = _paired(sides[0], sides[1], self._matching.layers, keep_partners=True)
        return pairs if self._levels.same_op_types else [*filter(_shows_in_any_framework, pairs)]

    def _layer_of(self, op: Op) -> str | None:
        """Only a graph knows an optimizer op's layer, and one op can update all layers at once."""
        counts_optimizer = self._levels.both_graphs and self._levels.same_op_types
        return op.layer if counts_optimizer or op.phase != "optimizer" else None

    def _layer_rows(
        self, pairs: Sequence[Pair], changes: Sequence[list[Difference]], with_inner: bool
    ) -> list[LayerRow]:
        def times_in(phase: Phase) -> list[TimeChange]:
            def only(ops: Sequence[Op]) -> list[Op]:
                return [op for op in ops if op.timing and op.phase == phase]

            parts = [Pair(a, b, only(xs), only(ys)) for a, b, xs, ys in pairs]
            return self._times(parts, self.drifts)

        found = zip(pairs, changes, self._times(pairs, self.drifts), strict=True)
        held = held_changes(self._a.snapshot, self._b.snapshot, pairs, with_inner)
        rows = zip(found, times_in("forward"), times_in("backward"), held, strict=True)
        return by_largest_change(
            LayerRow(*_fields(*each), forward, backward, size)
            for each, forward, backward, size in rows
        )

    def _times(self, pairs: Sequence[Pair], drifts: Drifts) -> list[TimeChange]:
        rows_a, rows_b = [pair.ops_a for pair in pairs], [pair.ops_b for pair in pairs]
        return self.times.changes(rows_a, rows_b, drifts, judged=self._levels.time is not None)


def _shows_in_any_framework(pair: Pair) -> bool:
    """In another framework a reshape can leave no op, and the loss need not be a layer."""
    has_weights = any(op.kind == "matmul" or op.variable for op in (*pair.ops_a, *pair.ops_b))
    return bool(pair.a and pair.b) or has_weights


def _fields(
    pair: Pair, changes: Sequence[Difference], time: TimeChange
) -> tuple[str | None, str | None, Status, Sequence[Difference], TimeChange, int, int]:
    a, b, ops_a, ops_b = pair
    return a, b, status_of(a, b, changes), listed_changes(changes), time, len(ops_a), len(ops_b)


def _grouped(side: Operand, key: Key) -> Groups:
    groups: Groups = defaultdict(list)
    for op in side.ops:
        if name := key(op):
            groups[name].append(op)
    return groups


def _paired(
    a: Groups, b: Groups, partners: dict[str, str], keep_partners: bool = False
) -> list[Pair]:
    """With `keep_partners`, a group whose partner has no ops of its own still is a pair."""
    in_a = {y: x for x, y in partners.items() if keep_partners or y in b}
    in_b = {x: y for y, x in in_a.items()}
    pairs = [Pair(in_a.get(y), y, a.get(in_a.get(y, ""), ()), ops) for y, ops in b.items()]
    return pairs + [Pair(x, in_b.get(x), ops, ()) for x, ops in a.items() if in_b.get(x) not in b]
