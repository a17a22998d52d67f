"""Opens every call, loop and branch, so that each inner node is an op with real edges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tb_opgraph.frameworks.tensorflow.graph.creation_order import in_creation_order
from tb_opgraph.frameworks.tensorflow.op_types import LOOPS, kind_of
from tb_opgraph.model import limits
from tb_opgraph.model.capture import TOP_LEVEL, CaptureNotes, NodeNote
from tb_opgraph.model.device_names import canonical_device
from tb_opgraph.model.graph import Function, Graph, Node, PlainDetails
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


@dataclass(slots=True, eq=False)
class Frame:
    """The top level, or one opened function."""

    function: str = TOP_LEVEL
    caller: int | None = None
    outer: "Frame | None" = None
    # "" for a call; else "body", "cond", "then", "else" or "branch<N>".
    role: str = ""
    prefix: str = ""
    # Op indices, in the order of the log, and by the name that the node has in its function.
    members: list[int] = field(default_factory=list)
    by_name: dict[str, int] = field(default_factory=dict)
    arguments: list[int] = field(default_factory=list)
    results: list[int] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class FlatGraph:
    """All ops, each caller followed by its inner ops. The other lists run parallel to `ops`."""

    ops: list[Op] = field(default_factory=list)
    local_names: list[str] = field(default_factory=list)
    frame_of: list[Frame] = field(default_factory=list)
    # For each data input, the op and the output that it comes from.
    sources: list[list[int]] = field(default_factory=list)
    ports: list[list[int]] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    by_name: dict[str, int] = field(default_factory=dict)
    # By the index of the caller.
    bodies: dict[int, list[Frame]] = field(default_factory=dict)
    # What a capture saw of an op, by its index.
    notes: dict[int, NodeNote] = field(default_factory=dict)
    # Names of ops with a fault: an input that is not there, a name used twice, a function
    # that calls itself or is missing.
    dangling: list[str] = field(default_factory=list)
    renamed: list[str] = field(default_factory=list)
    unopened: list[str] = field(default_factory=list)

    def inner_range(self, caller: int) -> range:
        """The ops inside a caller, at any depth."""
        last = caller
        while members := next(
            (f.members for f in self.bodies.get(last, ())[::-1] if f.members), None
        ):
            last = members[-1]
        return range(caller + 1, last + 1)

    def results_behind(self, caller: int, port: int) -> list[int]:
        """The inner ops that yield one output of a caller."""
        return [
            frame.results[port]
            for frame in self.bodies[caller]
            if frame.role != "cond" and port < len(frame.results)
        ]


def inline(graph: Graph, notes: CaptureNotes | None = None) -> FlatGraph:
    _check_size(graph)
    flat = FlatGraph()
    nodes_of_ops: list[Node] = []
    active: set[str] = set()
    calling_types = {*_BODIES, *_SWITCHES, *graph.functions}
    stack: list[tuple[Frame, Iterator[Node]]] = [(Frame(), iter(in_creation_order(graph.nodes)))]
    while stack:
        frame, nodes = stack[-1]
        if not frame.members:
            flat.frames.append(frame)
            active.add(frame.function)
        parent = None if frame.caller is None else flat.ops[frame.caller].name
        for node in nodes:
            index, name = len(nodes_of_ops), frame.prefix + node.name
            while flat.by_name.setdefault(name, index) != index:
                name = f"{name}#{index}"
                flat.renamed.append(name)
            device = canonical_device(node.device) if node.device else None
            flat.ops.append(
                Op(
                    name,
                    node.type,
                    kind_of(node.type),
                    parent,
                    details=node.details,
                    requested_device=device,
                )
            )
            flat.local_names.append(node.name)
            flat.frame_of.append(frame)
            nodes_of_ops.append(node)
            frame.members.append(index)
            frame.by_name.setdefault(node.name, index)
            if node.type in calling_types and (called := _called_functions(node, graph)):
                stack += _open(flat, graph, index, called, active)
                break
        else:
            active.discard(stack.pop()[0].function)
    _connect(flat, graph, nodes_of_ops)
    if notes is not None:
        _attach_notes(flat, notes)
    return flat


def _attach_notes(flat: FlatGraph, notes: CaptureNotes) -> None:
    for frame in flat.frames:
        for name, note in notes.nodes.get(frame.function, {}).items():
            if (index := frame.by_name.get(name)) is not None:
                flat.notes[index], flat.ops[index].source = note, note.source


def _called_functions(node: Node, graph: Graph) -> Sequence[tuple[str, str]]:
    """Role and name of each function that a node runs."""
    if node.type in _BODIES:
        return [(role, str(node.details.attr(attr))) for role, attr in _BODIES[node.type]]
    if node.type in _SWITCHES:
        branches = node.details.attr("branches")
        names = branches if isinstance(branches, list) else []
        return [(f"branch{number}", str(name)) for number, name in enumerate(names)]
    # Older graphs call a function by using its name as the op type.
    return [("", node.type)] if node.type in graph.functions else ()


def _open(
    flat: FlatGraph, graph: Graph, caller: int, called: Sequence[tuple[str, str]], active: set[str]
) -> list[tuple[Frame, Iterator[Node]]]:
    name = flat.ops[caller].name
    if len(name) > MAX_NAME_LENGTH or any(
        function not in graph.functions or function in active for _, function in called
    ):
        flat.unopened.append(name)
        return []
    limits.OP_COUNT.check(len(flat.ops), "the graph")
    flat.bodies[caller] = [
        Frame(
            function, caller, flat.frame_of[caller], role, f"{name}/{role}/" if role else f"{name}/"
        )
        for role, function in called
    ]
    return [(f, _body_nodes(graph.functions[f.function])) for f in reversed(flat.bodies[caller])]


def _body_nodes(function: Function) -> Iterator[Node]:
    yield from function.nodes[: function.argument_count]
    yield from in_creation_order(function.nodes[function.argument_count :])
    for index, tensor in enumerate(function.returns):
        yield Node(
            f"_result_{index}", "_Retval", [tensor], details=PlainDetails({"index": index}, ())
        )


def _check_size(graph: Graph) -> None:
    """Counts before opening anything: a few nested functions can stand for billions of ops."""
    limits.OP_COUNT.check(len(graph.nodes), "the graph")
    if not graph.functions:
        return

    def callees(nodes: Sequence[Node]) -> list[str]:
        called = (name for node in nodes for _, name in _called_functions(node, graph))
        return [name for name in called if name in graph.functions]

    sizes: dict[str, int] = {}
    top_level = callees(graph.nodes)
    stack: list[tuple[str, list[str] | None]] = [(name, None) for name in top_level]
    while stack:
        name, inner = stack.pop()
        if inner is not None:
            sizes[name] += sum(sizes[callee] for callee in inner)
        elif name not in sizes:
            function = graph.functions[name]
            sizes[name] = len(function.nodes) + len(function.returns)
            inner = callees(function.nodes)
            stack += [(name, inner), *((callee, None) for callee in inner)]
    limits.OP_COUNT.check(len(graph.nodes) + sum(sizes[name] for name in top_level), "the graph")


def _connect(flat: FlatGraph, graph: Graph, nodes: Sequence[Node]) -> None:
    ops = flat.ops
    # Most edges come from a first output, and share its text.
    first_outputs = [f"{op.name}:0" for op in ops]
    for op, node, frame in zip(ops, nodes, flat.frame_of, strict=True):
        sources: list[int] = []
        ports: list[int] = []
        flat.sources.append(sources)
        flat.ports.append(ports)
        if not node.inputs:
            continue
        inputs, controls, by_name = [], [], frame.by_name
        for tensor in node.inputs:
            source, port = by_name.get(tensor), 0
            if source is None:
                if tensor[:1] == "^":
                    controls.append(frame.prefix + tensor[1:])
                    continue
                name, colon, number = tensor.rpartition(":")
                if colon and number.isdecimal():
                    tensor, port = name, int(number[:9])
                source = by_name.get(tensor)
                if source is None:
                    flat.dangling.append(op.name)
                    inputs.append(f"{frame.prefix}{tensor}:{port}")
                    continue
            sources.append(source)
            ports.append(port)
            inputs.append(f"{ops[source].name}:{port}" if port else first_outputs[source])
        op.inputs, op.control_inputs = inputs, controls or ()
    for frame in flat.frames[1:]:
        function = graph.functions[frame.function]
        frame.arguments = frame.members[: function.argument_count]
        frame.results = frame.members[len(function.nodes) :]
    for caller, frames in flat.bodies.items():
        _pass_arguments(flat, caller, frames)


def _pass_arguments(flat: FlatGraph, caller: int, frames: list[Frame]) -> None:
    """An argument comes from the caller's input and, in a loop, from the last iteration."""
    if len(flat.sources[caller]) != len(flat.ops[caller].inputs):
        return  # with an input missing, the positions are unknown
    given = list(zip(flat.sources[caller], flat.ports[caller], strict=True))
    is_loop = flat.ops[caller].type in LOOPS
    if frames[0].role and not is_loop:
        given = given[1:]  # the predicate
    for frame in frames:
        for position, (argument, edge) in enumerate(zip(frame.arguments, given, strict=False)):
            carried = flat.results_behind(caller, position) if is_loop else []
            edges = [edge, *((result, 0) for result in carried)]
            flat.sources[argument] = [source for source, _ in edges]
            flat.ports[argument] = [port for _, port in edges]
            flat.ops[argument].inputs = [
                f"{flat.ops[source].name}:{port}" for source, port in edges
            ]
