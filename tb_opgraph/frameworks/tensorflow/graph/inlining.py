"""Opens every call, loop and branch, so that each inner node is an op with real edges."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tb_opgraph.frameworks.tensorflow.graph.creation_order import in_creation_order
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph, Frame
from tb_opgraph.frameworks.tensorflow.graph.wiring import connect
from tb_opgraph.frameworks.tensorflow.op_types import LOOPS
from tb_opgraph.model import limits
from tb_opgraph.model.capture import CaptureNotes
from tb_opgraph.model.columns import Categories, rows_where
from tb_opgraph.model.device_names import canonical_device
from tb_opgraph.model.graph import Details, Function, Graph, Node, Nodes, PlainDetails
from tb_opgraph.model.snapshot import Op

_CALLS = ("PartitionedCall", "StatefulPartitionedCall", "TPUPartitionedCall")
# For each op type that holds functions: the role in an inner op's name, and the attribute.
_BODIES = {
    **dict.fromkeys(_CALLS, (("", "f"),)),
    **dict.fromkeys(LOOPS, (("cond", "cond"), ("body", "body"))),
    **dict.fromkeys(["If", "StatelessIf"], (("then", "then_branch"), ("else", "else_branch"))),
}
_SWITCHES = frozenset({"Case", "StatelessCase"})
# Names grow with depth, so a chain of calls costs memory by its square.
MAX_NAME_LENGTH = 20_000

# Role and name of each function that a node runs.
_Called = Sequence[tuple[str, str]]


class _PreparedFunction(NamedTuple):
    """The top level or a function, prepared once however often it is called."""

    nodes: Nodes
    results: Nodes
    argument_count: int
    # By row.
    calls: Mapping[int, _Called]

    def stretches(self) -> Iterator[tuple[Nodes, slice, _Called]]:
        """Each ends at a call, whose inner ops come next."""
        start = 0
        for row, called in self.calls.items():
            yield self.nodes, slice(start, start := row + 1), called
        yield self.nodes, slice(start, None), ()
        yield self.results, slice(None), ()


def inline(graph: Graph, notes: CaptureNotes | None = None) -> FlatGraph:
    limits.OP_COUNT.check(len(graph.nodes), "the graph")
    inliner = _Inliner(graph)
    inliner.check_size()
    flat = inliner.flat_graph()
    for frame in flat.frames if notes else ():
        for name, note in notes.nodes.get(frame.function, {}).items() if notes else ():
            if (index := frame.by_name.get(name)) is not None:
                flat.notes[index], flat.ops[index].source = note, note.source
    return flat


class _Inliner:
    def __init__(self, graph: Graph) -> None:
        self._functions, self._flat = graph.functions, FlatGraph()
        self._calling_types = {*_BODIES, *_SWITCHES, *graph.functions}
        self._top = self._prepared(Function(graph.nodes, 0, ()))
        self._bodies: dict[str, _PreparedFunction] = {}
        self._names: list[str] = []
        # For each stretch of nodes.
        self._types: list[Categories[str]] = []
        self._devices: list[Categories[str]] = []
        self._details: list[Details] = []

    def _prepared(self, function: Function) -> _PreparedFunction:
        nodes = in_creation_order(function.nodes, function.argument_count)
        rows = rows_where(nodes.types.where(self._calling_types.__contains__))
        results = [
            Node(f"_result_{index}", "_Retval", [tensor], "", PlainDetails({"index": index}, ()))
            for index, tensor in enumerate(function.returns)
        ]
        calls = {row: _called_functions(nodes.types[row], nodes.details[row]) for row in rows}
        return _PreparedFunction(nodes, Nodes(results), function.argument_count, calls)

    def check_size(self) -> None:
        """Counts before opening anything: a few nested functions can stand for billions of ops."""

        def callees(body: _PreparedFunction) -> list[str]:
            names = (name for called in body.calls.values() for _, name in called)
            return [name for name in names if name in self._functions]

        sizes: dict[str, int] = {}
        stack: list[tuple[str, list[str] | None]] = [(name, None) for name in callees(self._top)]
        while stack:
            name, inner = stack.pop()
            if inner is not None:
                sizes[name] += sum(sizes[callee] for callee in inner)
            elif name not in sizes:
                body = self._bodies[name] = self._prepared(self._functions[name])
                sizes[name], inner = len(body.nodes) + len(body.results), callees(body)
                stack += [(name, inner), *((callee, None) for callee in inner)]
        inside = sum(sizes[name] for name in callees(self._top))
        limits.OP_COUNT.check(len(self._top.nodes) + inside, "the graph")

    def _body_of(self, frame: Frame) -> _PreparedFunction:
        return self._top if frame.caller is None else self._bodies[frame.function]

    def flat_graph(self) -> FlatGraph:
        flat, names = self._flat, self._names
        self._lay_out()
        frame_of = np.empty(len(flat), np.intp)
        for number, frame in enumerate(flat.frames):
            frame_of[frame.members], body = number, self._body_of(frame)
            frame.arguments = frame.members[: body.argument_count]
            frame.results = frame.members[len(body.nodes) :]
            if len(flat.frames) == 1 and not flat.renamed:
                frame.by_name = flat.by_name
            else:
                frame.by_name = {flat.local_names[index]: index for index in frame.members[::-1]}
        flat.frame_of, flat.types = (
            Categories(flat.frames, frame_of),
            Categories.joined(self._types),
        )
        parents = flat.frame_of.mapped(lambda f: None if f.caller is None else names[f.caller])
        flat.ops = list(map(Op, names, flat.types, flat.kinds, parents))
        for op, details in zip(flat.ops, self._details, strict=True):
            op.details = details
        devices = Categories.joined(self._devices)
        for index in rows_where(~devices.among("")):
            flat.ops[index].requested_device = canonical_device(devices[index])
        connect(flat, names, [self._body_of(frame)[:2] for frame in flat.frames])
        return flat

    def _lay_out(self) -> None:
        """Depth first, and without recursion: calls can nest deeper than Python's stack."""
        active: set[str] = set()
        stack = [(Frame(), self._top.stretches())]
        while stack:
            frame, stretches = stack[-1]
            if not frame.members:
                self._flat.frames.append(frame)
                active.add(frame.function)
            for nodes, rows, called in stretches:
                self._append(frame, nodes, rows)
                if called:
                    inner = self._open(frame, called, active)
                    stack += [(each, self._body_of(each).stretches()) for each in reversed(inner)]
                    break
            else:
                active.discard(stack.pop()[0].function)

    def _append(self, frame: Frame, nodes: Nodes, rows: slice) -> None:
        flat, names, local_names = self._flat, self._names, nodes.names[rows]
        indices = list(range(len(names), len(names) + len(local_names)))
        own = [frame.prefix + name for name in local_names] if frame.prefix else local_names
        names += own
        if list(map(flat.by_name.setdefault, own, indices)) != indices:
            for index in indices:
                while flat.by_name.setdefault(names[index], index) != index:
                    names[index] += f"#{index}"
                    flat.renamed.append(names[index])
        frame.members += indices
        flat.local_names += local_names
        self._types.append(nodes.types.at(rows))
        self._devices.append(nodes.devices.at(rows))
        self._details += nodes.details[rows]

    def _open(self, outer: Frame, called: _Called, active: set[str]) -> list[Frame]:
        flat, caller, name = self._flat, outer.members[-1], self._names[-1]
        if len(name) > MAX_NAME_LENGTH or any(
            function not in self._functions or function in active for _, function in called
        ):
            flat.unopened.append(name)
            return []
        limits.OP_COUNT.check(len(flat), "the graph")
        flat.bodies[caller] = [
            Frame(function, caller, outer, role, f"{name}/{role}/" if role else f"{name}/")
            for role, function in called
        ]
        return flat.bodies[caller]


def _called_functions(op_type: str, details: Details) -> _Called:
    if op_type in _BODIES:
        return [(role, str(details.attr(attr))) for role, attr in _BODIES[op_type]]
    if op_type in _SWITCHES:
        branches = details.attr("branches")
        names = branches if isinstance(branches, list) else []
        return [(f"branch{number}", str(name)) for number, name in enumerate(names)]
    # Older graphs call a function by using its name as the op type.
    return [("", op_type)]
