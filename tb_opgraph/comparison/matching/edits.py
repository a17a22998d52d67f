"""What changed in the structure of a group of ops: a layer, a phase, an op type or a device."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tb_opgraph.comparison.matching import Matching
from tb_opgraph.comparison.matching.changes import ChangeFinder, variable_changes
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
    def __init__(self, matching: Matching) -> None:
        self._levels, self._in_a = matching.levels, matching.mirrored.ops
        self.find = ChangeFinder(matching)
        # By the op in A.
        self.of_ops = {x: found for x, y in matching.ops.items() if (found := self.find(x, y))}
        # Ops that the runtime makes up follow from the model's, and are no change of their own.
        edited_a = (x for x in matching.a.ops if x in self.of_ops or x not in matching.ops)
        edited_b = (
            y for y in matching.b.ops if y not in self._in_a or self._in_a[y] in self.of_ops
        )
        self._edited_a, self._edited_b = (
            set(filter(self.is_in_model, ops if self._levels.has_ops else ()))
            for ops in (edited_a, edited_b)
        )
        self._of_weights = _weight_changes(matching)

    def is_in_model(self, op: Op) -> bool:
        return op.origin == "graph" or not self._levels.both_graphs

    def of_layer(self, pair: Pair, layers: Iterable[str | None]) -> list[Difference]:
        """`layers` are those in A whose variables count."""
        if pair.a is None or pair.b is None:
            return []
        own = [c for layer in layers if layer for c in self._of_weights.get(layer, ())]
        if self._levels.has_ops:
            return own + self.of_group(pair)
        return own + self.find.of_placement(pair.ops_a, pair.ops_b)

    def of_group(self, pair: Pair) -> list[Difference]:
        if not ((self._edited_a or self._edited_b) and pair.a and pair.b):
            return []
        xs, ys = self._edited_a.intersection(pair.ops_a), self._edited_b.intersection(pair.ops_b)
        partners = {self._in_a[y] for y in ys if y in self._in_a}
        changes = [change for x in xs | partners for change in self.of_ops.get(x, ())]
        counts = sum(x not in self.of_ops for x in xs), len(ys) - len(partners)
        return changes + [Difference("unpaired_ops", None, *counts)] * any(counts)


def _weight_changes(matching: Matching) -> dict[str | None, list[Difference]]:
    """By their layer in A."""
    of_a, of_b = matching.a.snapshot.variables, matching.b.snapshot.variables
    changes = defaultdict[str | None, list[Difference]](list)
    by_name = {y.name: y for y in of_b}
    for x in (x for x in of_a if x.name in matching.variables):
        changes[x.layer] += variable_changes(x, by_name[matching.variables[x.name]])
    if not matching.levels.same_op_types:
        # Frameworks name and lay out their weights differently, so only their number compares.
        in_a, in_b = Counter[str | None](), Counter[str | None]()
        for variables, counts in ((of_a, in_a), (of_b, in_b)):
            for each in variables:
                counts[each.layer] += (each.parameters or 0) * (each.status != "state")
        for one, other in matching.layers.items():
            if 0 != in_a[one] != in_b[other] != 0:
                changes[one] = [Difference("shape", "parameters", [in_a[one]], [in_b[other]])]
    return changes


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
