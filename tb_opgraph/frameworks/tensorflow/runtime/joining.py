"""Gives every runtime node and every timed label an op, so that no time is dropped."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph
from tb_opgraph.frameworks.tensorflow.op_types import PLUMBING, is_heavy, is_report, kind_of
from tb_opgraph.frameworks.tensorflow.runtime.call_turns import with_call_prefixes
from tb_opgraph.frameworks.tensorflow.runtime.eager_events import name_eager_events
from tb_opgraph.frameworks.tensorflow.runtime.fusions import FusionFinder, is_fusion
from tb_opgraph.frameworks.tensorflow.runtime.resolver import NameResolver, looks_added
from tb_opgraph.model.graph import LoggedGraph, RuntimeNode, input_node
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


@dataclass(slots=True)
class Joined:
    # The graph's ops, then those that only the runtime or the profile knows.
    ops: list[Op]
    # With the labels that were joined. None without timing.
    profile: Trace | None = None
    op_of_label: Indices = field(default_factory=lambda: np.empty(0, np.int32))
    # The scope that the profile's names start with and the graph's lack.
    model_prefix: str = ""
    # By op index.
    runtime_nodes: dict[int, RuntimeNode] = field(default_factory=dict)
    op_of_runtime_name: dict[str, int] = field(default_factory=dict)
    # For each op that the runtime added, the graph's ops that it works for.
    served: dict[int, Sequence[int]] = field(default_factory=dict)
    # The name that the profile gave to each op that no graph holds, with one of its labels.
    unexplained: dict[int, Label] = field(default_factory=dict)
    # Rows whose time belongs to several ops that the profile does not tell apart.
    shared: list[int] = field(default_factory=list)
    # Each op that ran within a fusion, with the op that has the fusion's time.
    fused_into: dict[int, int] = field(default_factory=dict)


def join_to_runtime(
    flat: FlatGraph, flow: Dataflow, logged: LoggedGraph, profile: Trace | None
) -> Joined:
    notes = logged.notes
    names = NameResolver(flat, notes.function if notes else None)
    joiner = _Joiner(flat, names)
    joined = joiner.joined
    joiner.join_runtime_nodes(logged.runtime_nodes)
    if profile is not None and profile.steps:
        if notes is not None and notes.eager:
            profile = name_eager_events(profile, logged.graph)
        by_python = notes is not None and notes.function is None and notes.made_by != "log_graph"
        joined.profile = with_call_prefixes(profile, flat, names, by_python)
        joined.op_of_label = joiner.join_labels(joined.profile.labels)
        joined.model_prefix = names.model_prefix
    _join_fusions(flat, flow, joined)
    return joined


def _join_fusions(flat: FlatGraph, flow: Dataflow, joined: Joined) -> None:
    """Moves each of Grappler's fusions from the op that kept its name to the op that holds it."""
    ops, nodes = joined.ops, joined.runtime_nodes
    finder = FusionFinder(flat, flow, {*nodes, *joined.op_of_label.tolist(), *joined.fused_into})
    holders = np.arange(len(ops), dtype=np.int32)
    for named in [i for i, op in enumerate(flat.ops) if op.ran_as and is_fusion(op.ran_as)]:
        fed_by = map(input_node, nodes[named].inputs if named in nodes else ())
        inputs = {joined.op_of_runtime_name.get(name, -1) for name in fed_by}
        holder, *others = finder.members(named, ops[named].ran_as or "", inputs)
        joined.fused_into.update(dict.fromkeys(others, holder))
        if holder != named:
            holders[named], ops[holder].ran_as, ops[named].ran_as = holder, ops[named].ran_as, None
            if named in nodes:
                nodes[holder] = nodes.pop(named)
    joined.op_of_label = holders[joined.op_of_label]


def joined_share(joined: Joined) -> float | None:
    if not joined.unexplained and not joined.shared:
        return 1.0
    beside = {index for index in joined.unexplained if is_beside_step(joined.ops[index])}
    times = [
        (op.origin, op.timing.self_us)
        for i, op in enumerate(joined.ops)
        if op.timing and i not in beside
    ]
    total = sum(time for _, time in times)
    return 1 - sum(time for origin, time in times if origin == "profile") / total if total else None


def is_beside_step(op: Op) -> bool:
    """No step's graph holds the input pipeline, Python's values, or a callback's summaries."""
    return op.phase == "input" or op.type == "_EagerConst" or is_report(op.type)


class _Joiner:
    def __init__(self, flat: FlatGraph, names: NameResolver) -> None:
        self._graph_size, self._top_function = len(flat.ops), names.top_function
        self._names = names
        self.joined = Joined(list(flat.ops))
        self._taken = set(flat.by_name)
        self._present: set[int] = set()
        self._rows: dict[tuple[str, str | None, bool], int] = {}

    def join_runtime_nodes(self, nodes: Mapping[str, RuntimeNode]) -> None:
        joined, added = self.joined, []
        for name, node in nodes.items():
            found = self._names.candidates(name)
            if len(found) == 1 and found[0] not in joined.runtime_nodes:
                # A folded op and a lowered call leave their name to a constant or a stand-in.
                if node.type not in _STAND_INS or node.type == joined.ops[found[0]].type:
                    joined.runtime_nodes[found[0]] = node
                joined.op_of_runtime_name[name] = found[0]
            elif node.type not in PLUMBING:
                added.append(name)
        self._present.update(joined.runtime_nodes)
        for name in added:
            node = nodes[name]
            index = self._renamed(name, node.type, None)
            if index is None:
                index = self._add(name, node.type, self._served_by_edges(name, nodes))
                joined.ops[index].details = node.details
            joined.runtime_nodes[index] = node
            joined.op_of_runtime_name[name] = index
        for name in added:
            op = joined.ops[joined.op_of_runtime_name[name]]
            if op.origin == "runtime":
                op.inputs = [t for t in map(self._tensor, nodes[name].inputs) if t is not None]
        for index, node in joined.runtime_nodes.items():
            op = joined.ops[index]
            if node.type != op.type and op.type not in PLUMBING:
                op.ran_as = node.type

    def _tensor(self, runtime_tensor: str) -> str | None:
        name, _, port = runtime_tensor.partition(":")
        index = self.joined.op_of_runtime_name.get(name)
        return None if index is None else f"{self.joined.ops[index].name}:{port or 0}"

    def _served_by_edges(self, name: str, nodes: Mapping[str, RuntimeNode]) -> Sequence[int]:
        """Where a name says nothing, an added node serves the op that it takes its input from."""
        for _ in range(_MAX_ADDED_CHAIN):
            if found := self._names.served(name):
                return found
            if name not in nodes or not nodes[name].inputs:
                break
            name = input_node(nodes[name].inputs[0])
            if found := self._names.candidates(name):
                return found
        return ()

    def join_labels(self, labels: Sequence[Label]) -> Indices:
        names = self._names
        if self._graph_size and not self.joined.runtime_nodes:
            names.learn_model_prefix([label.name for label in labels if not label.in_dataset])
        foreign = self._foreign_functions(labels)
        owners = [self._graph_op(label, foreign) for label in labels]
        self._present.update(owner for owner in owners if owner is not None)
        rows = [
            self._row(label, label.function in foreign) if owner is None else owner
            for label, owner in zip(labels, owners, strict=True)
        ]
        timed = set(rows)
        for label, row in zip(labels, rows, strict=True):
            op = self.joined.ops[row]
            if label.type != op.type and label.type and not is_heavy(op.ran_as or ""):
                op.ran_as = label.type
            for name, op_type in label.members:
                member = label._replace(name=name, type=op_type, members=())
                index = self._graph_op(member, foreign)
                index = self._row(member, label.function in foreign) if index is None else index
                if index not in timed:
                    self.joined.fused_into.setdefault(index, row)
        return np.array(rows, np.int32)

    def _foreign_functions(self, labels: Sequence[Label]) -> set[str | None]:
        """A validation step shares its op names with the training step, and not its time."""
        functions = {label.function for label in labels if label.function} - self._names.functions
        if len(functions) < 2 and not (functions and self._top_function):
            return set()
        names: dict[str, set[str]] = {function: set() for function in functions}
        for label in labels:
            if label.function in names:
                names[label.function].update([label.name, *(name for name, _ in label.members)])
        overlap = {f: sum(bool(self._names.candidates(n)) for n in own) for f, own in names.items()}
        own = self._top_function if self._top_function in overlap else None
        own = own or max(sorted(overlap), key=overlap.__getitem__)
        return {
            function
            for function, count in overlap.items()
            if count < _SAME_FUNCTION_SHARE * overlap[own]
            # Another trace of the same Python function, for a batch of another size, is no other.
            or (count < overlap[own] and unnumbered(function) != unnumbered(own))
        }

    def _graph_op(self, label: Label, foreign: set[str | None]) -> int | None:
        if label.in_dataset or label.eager or label.function in foreign:
            return None
        known = self.joined.op_of_runtime_name.get(label.name)
        if known is not None and label.function not in self._names.functions:
            return known
        found = self._names.candidates(label.name, label.function)
        if len(found) > 1:
            found = [i for i in found if self.joined.ops[i].type == label.type] or found
        return found[0] if len(found) == 1 else None

    def _renamed(self, name: str, op_type: str, function: str | None) -> int | None:
        """The op that a rewrite replaced outright."""
        found = self._names.rewritten(name, function)
        if len(found) != 1 or found[0] in self._present:
            return None
        was = self.joined.ops[found[0]].type
        if was == op_type or (is_heavy(was) and is_heavy(op_type)) or _REPLACEMENT.search(name):
            self._present.add(found[0])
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
                if name in self._taken:
                    name = (
                        f"{'tf.data' if label.in_dataset else label.function or 'profile'}/{name}"
                    )
                row = self._append(
                    Op(name, label.type, kind_of(label.type), origin="profile", evidence="name")
                )
                self.joined.unexplained[row] = label
            self._rows[key] = row
        return self._rows[key]

    def _row_in_graph(self, label: Label) -> int | None:
        name, function = label.name, label.function
        # The launch of what XLA compiled, or a result, which only the runtime gives a name.
        if name == label.type == function or label.type.startswith(("_Xla", "_Retval")):
            return self._add(name, label.type, ())
        if several := self._names.candidates(name, function):
            self.joined.shared.append(row := self._add(name, label.type, several, "profile"))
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
        parent = self.joined.ops[served[0]].parent if len(served) == 1 else None
        row = self._append(Op(name, op_type, kind_of(op_type), parent, origin))
        self.joined.ops[row].evidence = "graph" if served else "name"
        self.joined.served[row] = served
        return row

    def _append(self, op: Op) -> int:
        if op.name in self._taken:
            op.name = f"{op.name}#{len(self.joined.ops)}"
        self._taken.add(op.name)
        self.joined.ops.append(op)
        return len(self.joined.ops) - 1
