"""What changed in the structure of a group of ops: a layer, a phase, an op type or a device."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from tb_opgraph.comparison.matching import Matching, inverse
from tb_opgraph.comparison.matching.changes import ChangeFinder, placement_changes, variable_changes
from tb_opgraph.comparison.matching.levels import Granularity
from tb_opgraph.comparison.matching.sides import Operand
from tb_opgraph.model.comparison import Difference, Status
from tb_opgraph.model.snapshot import Op

# A group's row names this many of its ops' changes. The ops' own rows have them all.
_LISTED_CHANGES = 6
_TELLING_FIRST = ("unpaired_ops", "type", "device", "shape", "dtype", "input", "attribute")


class Pair(NamedTuple):
    a: str | None
    b: str | None
    ops_a: Sequence[Op]
    ops_b: Sequence[Op]


class Edits:
    def __init__(self, a: Operand, b: Operand, matching: Matching, levels: Granularity) -> None:
        self._levels = levels
        find = ChangeFinder(a, b, matching, levels.both_graphs)
        self.devices = find.devices
        # By the op in A.
        self.of_ops = {x: found for x, y in matching.ops.items() if (found := find(x, y))}
        self.partners_in_a = inverse(matching.ops)
        self._edited_a = self._edited(a, matching.ops, self.of_ops)
        self._edited_b = self._edited(b, self.partners_in_a, (matching.ops[x] for x in self.of_ops))
        of_weights = _variable_changes if levels.same_op_types else _parameter_changes
        self._of_weights = of_weights(a, b, matching)

    def is_in_model(self, op: Op) -> bool:
        return op.origin == "graph" or not self._levels.both_graphs

    def of_layer(self, pair: Pair, layers: Iterable[str | None]) -> list[Difference]:
        """`layers` are those in A whose variables count."""
        if pair.a is None or pair.b is None:
            return []
        own = [c for layer in layers if layer for c in self._of_weights.get(layer, ())]
        if self._levels.has_ops:
            return own + self.of_group(pair)
        return own + placement_changes(
            pair.ops_a, pair.ops_b, self.devices, self._levels.both_graphs
        )

    def of_group(self, pair: Pair) -> list[Difference]:
        if not ((self._edited_a or self._edited_b) and pair.a and pair.b):
            return []
        xs, ys = self._edited_a.intersection(pair.ops_a), self._edited_b.intersection(pair.ops_b)
        partners = {self.partners_in_a[y] for y in ys if y in self.partners_in_a}
        changes = [change for x in xs | partners for change in self.of_ops.get(x, ())]
        counts = sum(x not in self.of_ops for x in xs), len(ys) - len(partners)
        if any(counts):
            changes.append(Difference("unpaired_ops", None, *counts))
        return changes

    def _edited(self, side: Operand, paired: Container[Op], changed: Iterable[Op]) -> set[Op]:
        """Ops that the runtime makes up follow from the model's, and are no change of their own."""
        unpaired = [op for op in side.ops if op not in paired] if self._levels.has_ops else []
        return set(filter(self.is_in_model, [*changed, *unpaired]))


def _variable_changes(
    a: Operand, b: Operand, matching: Matching
) -> dict[str | None, list[Difference]]:
    """By their layer in A."""
    in_b = {variable.name: variable for variable in b.snapshot.variables}
    changes: dict[str | None, list[Difference]] = defaultdict(list)
    for x in a.snapshot.variables:
        if x.name in matching.variables:
            changes[x.layer] += variable_changes(x, in_b[matching.variables[x.name]])
    return changes


def _parameter_changes(
    a: Operand, b: Operand, matching: Matching
) -> dict[str | None, list[Difference]]:
    """Frameworks name and lay out their weights differently, so only their number compares."""
    in_a, in_b = Counter[str | None](), Counter[str | None]()
    for side, counts in ((a, in_a), (b, in_b)):
        for variable in side.snapshot.variables:
            counts[variable.layer] += (variable.parameters or 0) * (variable.status != "state")
    return {
        x: [Difference("shape", "parameters", [in_a[x]], [in_b[y]])]
        for x, y in matching.layers.items()
        if 0 != in_a[x] != in_b[y] != 0
    }


def status_of(a: str | None, b: str | None, changes: Sequence[Difference]) -> Status:
    return "added" if a is None else "removed" if b is None else "changed" if changes else "same"


def listed_changes(changes: Sequence[Difference]) -> list[Difference]:
    """The most telling few, each once. A change and its reverse rank alike, as a swap mirrors."""
    ranked: dict[tuple[object, ...], dict[str, Difference]] = defaultdict(dict)
    for change in {id(change): change for change in changes}.values():
        name, a, b = change.name or "", repr(change.a), repr(change.b)
        rank = _TELLING_FIRST.index(change.aspect), is_of_output(change), name, *sorted([a, b])
        ranked[rank][a] = change
    groups = [[ranked[rank][a] for a in sorted(ranked[rank])] for rank in sorted(ranked)]
    if any(group[0].aspect == "shape" and not is_of_output(group[0]) for group in groups):
        # The shapes of outputs follow from those of the variables.
        groups = [g for g in groups if not (g[0].aspect == "shape" and is_of_output(g[0]))]
    return [change for group in groups[:_LISTED_CHANGES] for change in group]


def is_of_output(change: Difference) -> bool:
    return (change.name or "").partition(" ")[0] == "output"
