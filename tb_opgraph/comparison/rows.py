"""The rows of a comparison: ops, and their sums by layer, op type, phase and device."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from tb_opgraph.comparison.changes import ChangeFinder, placement_changes, variable_changes
from tb_opgraph.comparison.levels import Levels
from tb_opgraph.comparison.matching import Matching
from tb_opgraph.comparison.noise import Drift
from tb_opgraph.comparison.sides import Operand
from tb_opgraph.comparison.times import Clock
from tb_opgraph.model.comparison import Change, GroupRow, OpRow, Row, Status
from tb_opgraph.model.device_names import short_device
from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.phase import PHASES
from tb_opgraph.model.snapshot import Op

AnyRow = TypeVar("AnyRow", bound=Row)
Groups = dict[str, list[Op]]

# A group's row names this many of its ops' changes. The ops' own rows have them all.
_LISTED_CHANGES = 6
_TELLING_FIRST = ("unpaired_ops", "type", "device", "shape", "dtype", "input", "attribute")


class _Pair(NamedTuple):
    a: str | None
    b: str | None
    ops_a: Sequence[Op]
    ops_b: Sequence[Op]


def by_largest_change(rows: Iterable[AnyRow]) -> list[AnyRow]:
    """Real changes in time come first, as a stall in one step can outweigh them."""

    def rank(row: Row) -> tuple[bool, float, bool]:
        return not row.time.is_real, -abs(row.time.delta_us or 0), row.status == "same"

    return sorted(rows, key=rank)


class RowMaker:
    def __init__(self, a: Operand, b: Operand, matching: Matching, levels: Levels) -> None:
        self._a, self._b, self._matching, self._levels = a, b, matching, levels
        self._clock = Clock(a.snapshot, b.snapshot, levels.time is not None)
        find = ChangeFinder(a, b, matching, levels.both_graphs)
        self._changes = {x: found for x, y in matching.ops.items() if (found := find(x, y))}
        self._partners_in_a = {y: x for x, y in matching.ops.items()}
        self._edited_a = self._edited(a, matching.ops, self._changes)
        self._edited_b = self._edited(
            b, self._partners_in_a, map(matching.ops.__getitem__, self._changes)
        )
        self._variable_changes = self._changes_of_variables()
        self._layers = self._layer_pairs(lambda layer: [layer])
        self._layers_changes = [self._layer_changes(pair, [pair.a]) for pair in self._layers]
        self._op_drift: Drift | None = None
        self.drift: Drift | None = None
        if levels.same_runtime and not self._input_changed():
            self._measure_drift()

    def _input_changed(self) -> bool:
        """A larger batch slows every layer, even where the log has no shapes that show it."""
        return any(
            x.phase == "input" and change.aspect in ("shape", "dtype")
            for x, changes in self._changes.items()
            for change in changes
        )

    def _measure_drift(self) -> None:
        ops = [pair for pair in self._matching.ops.items() if pair[0] not in self._changes]
        ops = [(x, y) for x, y in ops if x.timing and y.timing]
        self._op_drift = self._clock.drift([(x,) for x, _ in ops], [(y,) for _, y in ops])
        layers = zip(self._layers, self._layers_changes, strict=True)
        peers = [pair for pair, changes in layers if pair.a and pair.b and not changes]
        of_layers = self._clock.drift([p.ops_a for p in peers], [p.ops_b for p in peers])
        self.drift = of_layers or self._op_drift

    def ops(self) -> list[OpRow]:
        if not self._levels.has_ops:
            return []
        pairs: list[tuple[Op | None, Op | None]]
        pairs = [(self._partners_in_a.get(y), y) for y in self._b.ops]
        pairs += [(x, None) for x in self._a.ops if x not in self._matching.ops]
        times = self._clock.changes(
            [(x,) if x else () for x, _ in pairs],
            [(y,) if y else () for _, y in pairs],
            self._op_drift,
            judged=self._levels.time == self._levels.structure,
        )
        rows = []
        for (x, y), time in zip(pairs, times, strict=True):
            op, changes = y or x, self._changes.get(x, ()) if x else ()
            assert op is not None
            if x and y and (time.a_us is None) != (time.b_us is None):
                # Fused or merged on one side: its time is there, under another op.
                time = replace(time, delta_us=None, verdict=None)
            a, b = x.name if x else None, y.name if y else None
            about = op.type, op.phase, op.layer, self._is_in_model(op)
            rows.append(OpRow(a, b, _status(a, b, bool(changes)), changes, time, *about))
        return by_largest_change(rows)

    def layers(self) -> list[GroupRow]:
        return by_largest_change(self._rows(self._layers, self._layers_changes, self.drift))

    def blocks(self) -> list[GroupRow]:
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
        changes = [self._layer_changes(p, [p.a, *inside[0].get(p.a or "", ())]) for p in pairs]
        return by_largest_change(self._rows(pairs, changes, self.drift))

    def phases(self) -> list[GroupRow]:
        rows = self._rows_by(lambda op: op.phase) if self._levels.phases else []
        return sorted(rows, key=lambda row: PHASES.index(row.a or row.b))

    def op_types(self) -> list[GroupRow]:
        """A fusion's time belongs to what ran: under the Relu that lends its name, it misleads."""
        as_run = self._levels.time is not None
        rows = self._rows_by(lambda op: (as_run and op.ran_as) or op.type, self.drift)
        return by_largest_change(rows)

    def devices(self) -> list[GroupRow]:
        sides = self._a.ops, self._b.ops
        if not all(any(op.device for op in ops) for ops in sides):
            return []
        labels = {
            name: short_device(name) for name in {op.device for s in sides for op in s} if name
        }
        return by_largest_change(self._rows_by(lambda op: labels.get(op.device or "")))

    def _is_in_model(self, op: Op) -> bool:
        return op.origin == "graph" or not self._levels.both_graphs

    def _rows_by(
        self, key: Callable[[Op], str | None], drift: Drift | None = None
    ) -> list[GroupRow]:
        a, b = (_grouped(side.ops, key) for side in (self._a, self._b))
        pairs = _paired(a, b, {name: name for name in a})
        return self._rows(pairs, [self._op_changes(pair) for pair in pairs], drift)

    def _layer_pairs(self, groups_of: Callable[[str], list[str]]) -> list[_Pair]:
        if self._levels.structure == "op_types":
            return []
        sides: list[Groups] = [defaultdict(list), defaultdict(list)]
        for side, groups in zip((self._a, self._b), sides, strict=True):
            for layer, ops in _grouped(side.ops, self._layer_of).items():
                for name in groups_of(layer):
                    groups[name] += ops
        return _paired(sides[0], sides[1], self._matching.layers, keep_partners=True)

    def _layer_of(self, op: Op) -> str | None:
        """Only a graph knows an optimizer op's layer, so without one neither side counts it."""
        return op.layer if self._levels.both_graphs or op.phase != "optimizer" else None

    def _rows(
        self, pairs: Sequence[_Pair], changes: Sequence[list[Change]], drift: Drift | None
    ) -> list[GroupRow]:
        times = self._clock.changes([p.ops_a for p in pairs], [p.ops_b for p in pairs], drift)
        return [
            GroupRow(a, b, _status(a, b, bool(found)), _listed(found), time, len(xs), len(ys))
            for (a, b, xs, ys), found, time in zip(pairs, changes, times, strict=True)
        ]

    def _changes_of_variables(self) -> dict[str | None, list[Change]]:
        """By their layer in A."""
        in_b = {variable.name: variable for variable in self._b.snapshot.variables}
        changes: dict[str | None, list[Change]] = defaultdict(list)
        for x in self._a.snapshot.variables:
            if x.name in self._matching.variables:
                changes[x.layer] += variable_changes(x, in_b[self._matching.variables[x.name]])
        return changes

    def _layer_changes(self, pair: _Pair, layers: Iterable[str | None]) -> list[Change]:
        if pair.a is None or pair.b is None:
            return []
        own = [c for layer in layers if layer for c in self._variable_changes.get(layer, ())]
        if self._levels.has_ops:
            return own + self._op_changes(pair)
        return own + placement_changes(pair.ops_a, pair.ops_b, self._levels.both_graphs)

    def _edited(self, side: Operand, paired: Container[Op], changed: Iterable[Op]) -> set[Op]:
        """Ops that the runtime makes up follow from the model's, and are no change of their own."""
        unpaired = [op for op in side.ops if op not in paired] if self._levels.has_ops else []
        return set(filter(self._is_in_model, [*changed, *unpaired]))

    def _op_changes(self, pair: _Pair) -> list[Change]:
        if not ((self._edited_a or self._edited_b) and pair.a and pair.b):
            return []
        xs, ys = self._edited_a.intersection(pair.ops_a), self._edited_b.intersection(pair.ops_b)
        partners = {self._partners_in_a[y] for y in ys if y in self._partners_in_a}
        changes = [change for x in xs | partners for change in self._changes.get(x, ())]
        counts = sum(x not in self._changes for x in xs), len(ys) - len(partners)
        if any(counts):
            changes.append(Change("unpaired_ops", None, *counts))
        return changes


def _status(a: str | None, b: str | None, has_changed: bool) -> Status:
    return (
        "added" if a is None else "removed" if b is None else "changed" if has_changed else "same"
    )


def _grouped(ops: Iterable[Op], key: Callable[[Op], str | None]) -> Groups:
    groups: Groups = defaultdict(list)
    for op in ops:
        if name := key(op):
            groups[name].append(op)
    return groups


def _paired(
    a: Groups, b: Groups, partners: dict[str, str], keep_partners: bool = False
) -> list[_Pair]:
    """With `keep_partners`, a group whose partner has no ops of its own still is a pair."""
    in_a = {y: x for x, y in partners.items() if keep_partners or y in b}
    in_b = {x: y for y, x in in_a.items()}
    pairs = [_Pair(in_a.get(y), y, a.get(in_a.get(y, ""), ()), ops) for y, ops in b.items()]
    return pairs + [_Pair(x, in_b.get(x), ops, ()) for x, ops in a.items() if in_b.get(x) not in b]


def _listed(changes: Sequence[Change]) -> list[Change]:
    """The most telling few, each once. A change and its reverse rank alike, as a swap mirrors."""
    ranked: dict[tuple[object, ...], dict[str, Change]] = defaultdict(dict)
    for change in {id(change): change for change in changes}.values():
        name, a, b = change.name or "", repr(change.a), repr(change.b)
        rank = _TELLING_FIRST.index(change.aspect), _is_of_output(change), name, *sorted([a, b])
        ranked[rank][a] = change
    groups = [[ranked[rank][a] for a in sorted(ranked[rank])] for rank in sorted(ranked)]
    if any(group[0].aspect == "shape" and not _is_of_output(group[0]) for group in groups):
        # The shapes of outputs follow from those of the variables.
        groups = [g for g in groups if not (g[0].aspect == "shape" and _is_of_output(g[0]))]
    return [change for group in groups[:_LISTED_CHANGES] for change in group]


def _is_of_output(change: Change) -> bool:
    return (change.name or "").partition(" ")[0] == "output"
