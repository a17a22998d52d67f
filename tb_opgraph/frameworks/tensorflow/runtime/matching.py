"""Gives every runtime node and every timed label an op, so that no time is dropped."""

import re
from collections.abc import Sequence
from itertools import repeat

import numpy as np
from msgspec import Struct, field

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.frameworks.tensorflow.op_types import PLUMBING, is_heavy, is_report, kind_of
from tb_opgraph.frameworks.tensorflow.runtime.call_turns import with_call_prefixes
from tb_opgraph.frameworks.tensorflow.runtime.eager_events import name_eager_events
from tb_opgraph.frameworks.tensorflow.runtime.fusions import FusionFinder, is_fusion
from tb_opgraph.frameworks.tensorflow.runtime.resolver import NameResolver
from tb_opgraph.frameworks.tensorflow.runtime.runtime_names import looks_added
from tb_opgraph.model.arrays import Integers, Mask
from tb_opgraph.model.columns import Categories, mask_of, rows_where, taken
from tb_opgraph.model.graph import LoggedGraph, Nodes, input_node
from tb_opgraph.model.labels import Labels
from tb_opgraph.model.layer_paths import unnumbered
from tb_opgraph.model.snapshot import Op, Origin
from tb_opgraph.model.trace import Indices, Label, Trace

# Rewrites that replace one op by one op of another type.
_REPLACEMENT = re.compile(
    "AddOpsRewrite_(?!Leaf|Internal)|ReplaceMulWithSquare|unary_ops_composition"
)
_STAND_INS = frozenset({"Const", "HostConst", "NoOp", "IdentityN"})
_LOOP_CONTROL = frozenset({"Enter", "Exit", "Merge", "Switch", "NextIteration", "LoopCond"})
# A function is the graph's own if it shares this much of the best function's overlap.
_SAME_FUNCTION_SHARE = 0.9
# Added nodes follow each other only a few deep: a cast, a transpose, a send and a receive.
_MAX_ADDED_CHAIN = 8


class MatchedOps(Struct):
    # The graph's ops, then those that only the runtime or the profile knows.
    ops: list[Op]
    runtime_nodes: Nodes
    # By op: its row among those, or -1. The ops that only the profile knows have no entry.
    node_of_op: Integers = field(default_factory=lambda: np.empty(0, np.intp))
    runtime_types: Sequence[str] = ()
    # With the labels that were matched. None without timing.
    profile: Trace | None = None
    op_of_label: Indices = field(default_factory=lambda: np.empty(0, np.int32))
    # The scope that the profile's names start with and the graph's lack.
    model_prefix: str = ""
    # By op: the type that it ran as, if that is another.
    ran_as: dict[int, str] = field(default_factory=dict)
    # For each op that the runtime added, the graph's ops that it works for.
    served: dict[int, Sequence[int]] = field(default_factory=dict)
    # The name that the profile gave to each op that no graph holds, with one of its labels.
    unexplained: dict[int, Label] = field(default_factory=dict)
    # Rows whose time belongs to several ops that the profile does not tell apart.
    shared: list[int] = field(default_factory=list)
    # Each op that ran within a fusion, with the op that has the fusion's time.
    fused_into: dict[int, int] = field(default_factory=dict)

    def is_in_runtime_graph(self) -> Mask:
        return mask_of(np.flatnonzero(self.node_of_op >= 0), len(self.ops))


def match_to_runtime(
    flat: FlatGraph, flow: Dataflow, logged: LoggedGraph, profile: Trace | None
) -> MatchedOps:
    notes = logged.notes
    names = NameResolver(flat, notes.function if notes else None)
    matcher = _RuntimeMatcher(flat, names, logged.runtime_nodes)
    matched = matcher.matched
    matcher.match_runtime_nodes()
    if profile is not None and profile.steps:
        if notes is not None and notes.eager:
            profile = name_eager_events(profile, taken(flat.ops, flat.is_eager))
        by_python = notes is not None and notes.function is None and notes.made_by != "log_graph"
        matched.profile = with_call_prefixes(profile, flat, names, by_python)
        matched.op_of_label = matcher.match_labels(Labels.of(matched.profile.labels))
        matched.model_prefix = names.model_prefix
    matcher.match_fusions(flow)
    for index, op_type in matched.ran_as.items():
        matched.ops[index].ran_as = op_type
    return matched


def matched_share(matched: MatchedOps) -> float | None:
    if not matched.unexplained and not matched.shared:
        return 1.0
    beside = {index for index in matched.unexplained if is_beside_step(matched.ops[index])}
    times = [
        (op.origin, op.timing.self_us)
        for i, op in enumerate(matched.ops)
        if op.timing and i not in beside
    ]
    total = sum(time for _, time in times)
    return 1 - sum(time for origin, time in times if origin == "profile") / total if total else None


def is_beside_step(op: Op) -> bool:
    """No step's graph holds the input pipeline, Python's values, or a callback's summaries."""
    return op.phase == "input" or op.type == "_EagerConst" or is_report(op.type)


class _RuntimeMatcher:
    def __init__(self, flat: FlatGraph, names: NameResolver, nodes: Nodes) -> None:
        self._flat, self._graph_size, self._top_function = flat, len(flat), names.top_function
        self._names, self._nodes = names, nodes
        self.matched = MatchedOps(list(flat.ops), nodes)
        self._added_names: set[str] = set()
        # The graph's ops that a node or a label has been found for.
        self._is_present = np.zeros(len(flat), np.bool_)
        # By the name that the runtime's graph has for it.
        self._op_of_name = dict(flat.by_name)
        self._rows: dict[tuple[str, str | None, bool], int] = {}

    def match_runtime_nodes(self) -> None:
        matched, nodes, flat = self.matched, self._nodes, self._flat
        names, rows = list(nodes.by_name), np.fromiter(nodes.by_name.values(), np.intp)
        types = nodes.types.at(rows)
        op = np.fromiter(map(flat.by_name.get, names, repeat(-1)), np.intp)
        inexact = rows_where(op < 0)
        for node in inexact:
            found = self._names.candidates(names[node])
            op[node] = found[0] if len(found) == 1 else -1
        keeps_type = _have_equal_types(types, flat.types, op)
        # A folded op and a lowered call leave their name to a constant or a stand-in.
        is_real = (op >= 0) & (keeps_type | ~types.among(*_STAND_INS))
        first = np.full(len(flat) + 1, len(names))
        np.minimum.at(first, op[is_real], np.flatnonzero(is_real))
        is_named = (op >= 0) & (np.arange(len(names)) <= first[op])
        self._op_of_name |= {names[node]: int(op[node]) for node in inexact if is_named[node]}
        self._is_present[op[is_named & is_real]] = True
        added = rows_where(~is_named & ~types.among(*PLUMBING))
        for node in added:
            op[node] = self._op_of_name[names[node]] = self._op_of_added(names[node], types[node])
        for node in added:
            if (own := matched.ops[op[node]]).origin == "runtime":
                logged = nodes[rows[node]]
                own.inputs = [t for t in map(self._tensor, logged.inputs) if t is not None]
                own.details = logged.details
        ran = (is_named & is_real) | mask_of(added, len(names))
        matched.node_of_op = np.full(len(matched.ops), -1)
        matched.node_of_op[op[ran]] = rows[ran]
        matched.runtime_types = types.at(ran).distinct()
        for node in rows_where(ran & ~(is_named & keeps_type)):
            if types[node] != (own := matched.ops[op[node]]).type and not own.is_plumbing:
                matched.ran_as[int(op[node])] = types[node]

    def _op_of_added(self, name: str, op_type: str) -> int:
        index = self._renamed(name, op_type, None)
        return self._add(name, op_type, self._served_by_edges(name)) if index is None else index

    def _tensor(self, runtime_tensor: str) -> str | None:
        name, _, port = runtime_tensor.partition(":")
        index = self._op_of_name.get(name)
        return None if index is None else f"{self.matched.ops[index].name}:{port or 0}"

    def _served_by_edges(self, name: str) -> Sequence[int]:
        """Where a name says nothing, an added node serves the op that it takes its input from."""
        for _ in range(_MAX_ADDED_CHAIN):
            if found := self._names.served(name):
                return found
            row = self._nodes.by_name.get(name)
            if row is None or not (inputs := self._nodes[row].inputs):
                break
            if found := self._names.candidates(name := input_node(inputs[0])):
                return found
        return ()

    def match_labels(self, labels: Labels) -> Indices:
        matched, names, ran_as = self.matched, self._names, self.matched.ran_as
        if self._graph_size and not matched.is_in_runtime_graph().any():
            names.learn_model_prefix(
                list(labels.names.at(labels.where(lambda x: not x.in_dataset)))
            )
        foreign = self._foreign_functions(labels)
        owners = self._graph_ops(labels, foreign)
        self._is_present[owners[(owners >= 0) & (owners < self._graph_size)]] = True
        for number in rows_where(owners < 0):
            owners[number] = self._row(labels[number], labels[number].function in foreign)
        types = labels.unnamed.mapped(lambda label: label.type)
        for number in rows_where(~_have_equal_types(types, self._flat.types, owners)):
            row, op_type = int(owners[number]), types[number]
            if op_type not in (matched.ops[row].type, "") and not is_heavy(ran_as.get(row, "")):
                ran_as[row] = op_type
        fusions = rows_where(labels.where(lambda label: label.members))
        members = [
            (labels[number]._replace(name=name, type=op_type, members=()), int(owners[number]))
            for number in fusions
            for name, op_type in labels[number].members
        ]
        timed = set(owners.tolist() if fusions else ())
        found = self._graph_ops(Labels.of([member for member, _ in members]), foreign)
        for (member, root), index in zip(members, found.tolist(), strict=True):
            index = self._row(member, member.function in foreign) if index < 0 else index
            if index not in timed:
                matched.fused_into.setdefault(index, root)
        return owners

    def match_fusions(self, flow: Dataflow) -> None:
        """Moves each of Grappler's fusions from the op that kept its name to its root."""
        matched, node_of, ran_as = self.matched, self.matched.node_of_op, self.matched.ran_as
        ran = matched.is_in_runtime_graph()
        ran[matched.op_of_label] = ran[list(matched.fused_into)] = True
        finder = FusionFinder(self._flat, flow, ran)
        roots = np.arange(len(matched.ops), dtype=np.int32)
        for named in sorted(i for i in ran_as if i < self._graph_size and is_fusion(ran_as[i])):
            fed_by = self._nodes[node_of[named]].inputs if node_of[named] >= 0 else ()
            inputs = set(map(self._op_of_name.get, map(input_node, fed_by)))
            root, *others = finder.members(named, ran_as[named], inputs)
            matched.fused_into.update(dict.fromkeys(others, root))
            if root != named:
                roots[named], ran_as[root] = root, ran_as.pop(named)
                node_of[root], node_of[named] = node_of[named], -1
        matched.op_of_label = roots[matched.op_of_label]

    def _foreign_functions(self, labels: Labels) -> set[str | None]:
        """A validation step shares its op names with the training step, and not its time."""
        functions = {label.function for label in labels.unnamed.distinct() if label.function}
        functions -= self._names.functions
        if len(functions) < 2 and not (functions and self._top_function):
            return set()
        overlap = {}
        by_function = labels.unnamed.mapped(lambda label: label.function)
        for function in functions:
            ran = labels.at(by_function.among(function))
            names = {*ran.names, *(name for x in ran.unnamed.distinct() for name, _ in x.members)}
            inexact = names.difference(self._flat.by_name)
            overlap[function] = len(names) - sum(not self._names.candidates(n) for n in inexact)
        own = self._top_function if self._top_function in overlap else None
        own = own or max(sorted(overlap), key=overlap.__getitem__)
        return {
            function
            for function, count in overlap.items()
            if count < _SAME_FUNCTION_SHARE * overlap[own]
            # Another trace of the same Python function, for a batch of another size, is no other.
            or (count < overlap[own] and unnumbered(function) != unnumbered(own))
        }

    def _graph_ops(self, labels: Labels, foreign: set[str | None]) -> Indices:
        """-1 where the graph has none."""
        owners = np.fromiter(map(self._op_of_name.get, labels.names, repeat(-1)), np.int32)
        is_outside = labels.where(lambda x: x.in_dataset or x.eager or x.function in foreign)
        owners[is_outside | labels.where(lambda x: x.function in self._names.functions)] = -1
        for number in rows_where((owners < 0) & ~is_outside):
            owners[number] = self._graph_op(labels[number])
        return owners

    def _graph_op(self, label: Label) -> int:
        found = self._names.candidates(label.name, label.function)
        found = [index for index in found if self._flat.ops[index].type == label.type] or found
        return found[0] if len(found) == 1 else -1

    def _renamed(self, name: str, op_type: str, function: str | None) -> int | None:
        """The op that a rewrite replaced outright."""
        found = self._names.rewritten(name, function)
        if len(found) != 1 or self._is_present[found[0]]:
            return None
        was = self.matched.ops[found[0]].type
        if was == op_type or (is_heavy(was) and is_heavy(op_type)) or _REPLACEMENT.search(name):
            self._is_present[found[0]] = True
            return found[0]
        return None

    def _row(self, label: Label, is_foreign: bool) -> int:
        apart = is_foreign or not self._graph_size or label.function in self._names.functions
        key = label.name, label.function if apart else None, label.in_dataset
        if key not in self._rows:
            in_graph = self._graph_size and not (is_foreign or label.in_dataset or label.eager)
            row = self._row_in_graph(label) if in_graph else None
            if row is None:
                name = label.name
                if self._is_taken(name):
                    name = (
                        f"{'tf.data' if label.in_dataset else label.function or 'profile'}/{name}"
                    )
                row = self._append(
                    Op(name, label.type, kind_of(label.type), origin="profile", evidence="name")
                )
                self.matched.unexplained[row] = label
            self._rows[key] = row
        return self._rows[key]

    def _row_in_graph(self, label: Label) -> int | None:
        name, function = label.name, label.function
        # The launch of what XLA compiled, or a result, which only the runtime gives a name.
        if name == label.type == function or label.type.startswith(("_Xla", "_Retval")):
            return self._add(name, label.type, ())
        if several := self._names.candidates(name, function):
            self.matched.shared.append(row := self._add(name, label.type, several, "profile"))
            return row
        if (renamed := self._renamed(name, label.type, function)) is not None:
            return renamed
        if looks_added(name) or label.type in _LOOP_CONTROL or label.type in ("_Send", "_Recv"):
            served = self._names.served(name, function)
            if served or looks_added(name):
                return self._add(name, label.type, served)
        return None

    def _add(
        self, name: str, op_type: str, served: Sequence[int], origin: Origin = "runtime"
    ) -> int:
        parent = self.matched.ops[served[0]].parent if len(served) == 1 else None
        row = self._append(Op(name, op_type, kind_of(op_type), parent, origin))
        self.matched.ops[row].evidence = "graph" if served else "name"
        self.matched.served[row] = served
        return row

    def _append(self, op: Op) -> int:
        if self._is_taken(op.name):
            op.name = f"{op.name}#{len(self.matched.ops)}"
        self._added_names.add(op.name)
        self.matched.ops.append(op)
        return len(self.matched.ops) - 1

    def _is_taken(self, name: str) -> bool:
        return name in self._flat.by_name or name in self._added_names


def _have_equal_types(types: Categories[str], of_ops: Categories[str], op: Integers) -> Mask:
    codes = {op_type: code for code, op_type in enumerate(of_ops.values)}
    as_of_ops = np.array([codes.get(op_type, -2) for op_type in types.values], np.intp)
    equal: Mask = as_of_ops[types.codes] == np.append(of_ops.codes, -1)[op.clip(max=len(of_ops))]
    return equal
