"""GraphDef, in its binary and text forms, to a raw graph."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto import graph_pb2, node_def_pb2

from tb_opgraph.model.errors import LogError
from tb_opgraph.model.graph import Function, Graph, Node, RuntimeNode
from tb_opgraph.readers.node_details import ProtoDetails


def parse_graph_text(path: str, data: bytes) -> Any:
    from google.protobuf import text_format  # slow to import, and seldom needed

    try:
        text = data.decode("utf-8-sig", "replace")
        return text_format.Parse(text, graph_pb2.GraphDef(), allow_unknown_field=True)
    except (text_format.ParseError, DecodeError, RecursionError) as error:
        raise LogError(f"{path}: not a readable text GraphDef ({str(error)[:200]})") from None


def read_graph(graph_def: Any) -> Graph:
    nodes = [Node(n.name, n.op, n.input[:], n.device, ProtoDetails(n)) for n in graph_def.node]
    return Graph(nodes, _Library(graph_def.library))


def read_runtime_nodes(graph_defs: Iterable[Any]) -> dict[str, RuntimeNode]:
    return {
        n.name: RuntimeNode(n.op, n.device, n.input, ProtoDetails(n))
        for graph_def in graph_defs
        for n in graph_def.node
    }


class _Library(Mapping[str, Function]):
    """Converts a function when it is first called: most of a library never is."""

    def __init__(self, library: Any) -> None:
        self._protos = {function.signature.name: function for function in library.function}
        self._functions: dict[str, Function] = {}

    def __getitem__(self, name: str) -> Function:
        if name not in self._functions:
            self._functions[name] = _read_function(self._protos[name])
        return self._functions[name]

    def __contains__(self, name: object) -> bool:
        return name in self._protos

    def __iter__(self) -> Iterator[str]:
        return iter(self._protos)

    def __len__(self) -> int:
        return len(self._protos)


def _read_function(function: Any) -> Function:
    details = {node.name: ProtoDetails(node) for node in function.node_def}

    def as_graph_input(tensor: str) -> str:
        """A function writes "node:output_name:index" where a graph writes "node:index"."""
        parts = tensor.split(":")
        if len(parts) != 3 or parts[0] not in details or not parts[2].isdecimal():
            return tensor
        return f"{parts[0]}:{details[parts[0]].first_index_of(parts[1]) + int(parts[2][:9])}"

    nodes = [
        _argument(function, index, argument)
        for index, argument in enumerate(function.signature.input_arg)
    ]
    argument_count = len(nodes)
    nodes += [
        Node(n.name, n.op, [as_graph_input(t) for t in n.input], n.device, details[n.name])
        for n in function.node_def
    ]
    returns = [as_graph_input(function.ret.get(o.name, "")) for o in function.signature.output_arg]
    return Function(function.signature.name, nodes, argument_count, returns)


def _argument(function: Any, index: int, argument: Any) -> Node:
    node = node_def_pb2.NodeDef(op="_Arg")
    node.attr["T"].type = argument.type
    node.attr["index"].i = index
    extra = function.arg_attr[index].attr if index in function.arg_attr else None
    return Node(argument.name, "_Arg", details=ProtoDetails(node, extra))


def names_and_types(
    graph_def: Any,
) -> tuple[list[tuple[str, str]], dict[str, Sequence[tuple[str, str]]]]:
    """Of the top level and of each function: all that listing a graph reads of it."""
    return [(node.name, node.op) for node in graph_def.node], {
        function.signature.name: [(node.name, node.op) for node in function.node_def]
        for function in graph_def.library.function
    }
