"""GraphDef, in its binary and text forms, to a raw graph."""

import functools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError
from tensorboard.compat.proto import graph_pb2, node_def_pb2

from tb_opgraph.model import limits
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.graph import Function, Graph, Node
from tb_opgraph.readers.node_details import ProtoDetails
from tb_opgraph.readers.protos import parse_proto, with_text_as_bytes

_HOLDS_FUNCTIONS = re.compile(r"Call|While|If$|Case$|Dataset")
_NAME_AND_TYPE = attrgetter("name", "op")


def parse_graph_text(path: str, data: bytes) -> Any:
    graph = with_text_as_bytes(graph_pb2.GraphDef)()
    try:
        text = data.decode(json.detect_encoding(data), "backslashreplace")
        text_format.Parse(text, graph, allow_unknown_field=True)
    except (text_format.ParseError, DecodeError, RecursionError, ValueError) as error:
        raise LogError(f"{path}: not a readable text GraphDef ({str(error)[:200]})") from None
    if not graph.node:
        raise LogError(f"{path} is empty, or is no GraphDef: it has no nodes")
    return parse_proto(path, graph_pb2.GraphDef, graph.SerializeToString())


def read_graph(graph_def: Any) -> Graph:
    nodes = [Node(n.name, n.op, n.input[:], n.device, ProtoDetails(n)) for n in graph_def.node]
    return Graph(nodes, _Library(graph_def.library))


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
    path: str, graph_def: Any
) -> tuple[list[tuple[str, str]], dict[str, Sequence[tuple[str, str]]]]:
    """Of the top level and of each function that it can reach: all that listing reads of a graph.

    A library also holds functions that nothing calls, such as the gradients of a forward pass.
    """
    nodes = graph_def.node
    limits.OP_COUNT.check(len(nodes), f"{path}: the graph")
    top = list(map(_NAME_AND_TYPE, nodes))
    library = {function.signature.name: function for function in graph_def.library.function}
    functions: dict[str, Sequence[tuple[str, str]]] = {}
    pending, count = [(nodes, top)] if library else [], len(top)
    while pending:
        nodes, described = pending.pop()
        for index, (_, op_type) in enumerate(described):
            for name in _function_attrs(nodes[index]) if _holds_functions(op_type) else [op_type]:
                if name in library and name not in functions:
                    body = library[name].node_def
                    limits.OP_COUNT.check(count := count + len(body), f"{path}: the graph")
                    functions[name] = inner = list(map(_NAME_AND_TYPE, body))
                    pending.append((body, inner))
    return top, functions


@functools.lru_cache(maxsize=4096)
def _holds_functions(op_type: str) -> bool:
    return _HOLDS_FUNCTIONS.search(op_type) is not None


def _function_attrs(node: Any) -> list[str]:
    """The op type is among them, as older graphs call a function by using its name as the type."""
    functions = (each for attr in node.attr.values() for each in (attr.func, *attr.list.func))
    return [node.op, *(function.name for function in functions if function.name)]
