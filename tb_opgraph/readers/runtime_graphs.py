"""The optimized and partitioned graphs of a trace. They are most of its bytes, and few of their
nodes are asked for more than a name, a type and a device."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from tensorboard.compat.proto import graph_pb2, node_def_pb2

from tb_opgraph.model import limits
from tb_opgraph.model.arrays import rows_of
from tb_opgraph.model.graph import Details, RuntimeNode
from tb_opgraph.readers.node_details import ProtoDetails
from tb_opgraph.readers.protos import declare_messages, parse_proto

_MESSAGES = declare_messages(
    {
        "NodeList": "bytes* nodes 1",
        # Protobuf merges the nodes of a field that is declared single, into a column of each field.
        "NodeTable": "NodeColumns nodes 1",
        "NodeColumns": "string* names 1, string* types 2, string* devices 4",
    }
)


class _EncodedNode(NamedTuple):
    type: str
    device: str
    data: bytes
    path: str

    @property
    def inputs(self) -> Sequence[str]:
        inputs: Sequence[str] = self._parsed().input
        return inputs

    @property
    def details(self) -> Details:
        return ProtoDetails(self._parsed())

    def _parsed(self) -> Any:
        return parse_proto(self.path, node_def_pb2.NodeDef, self.data)


def read_runtime_nodes(path: str, graph_defs: Iterable[bytes]) -> dict[str, RuntimeNode]:
    nodes: dict[str, RuntimeNode] = {}
    for data in graph_defs:
        names, *columns = _columns(path, data)
        limits.OP_COUNT.check(len(names), f"{path}: the optimized graph")
        nodes.update(zip(names, rows_of(_EncodedNode, *columns, repeat(path)), strict=True))
    return nodes


def _columns(path: str, data: bytes) -> Sequence[Sequence[Any]]:
    """Each node's name, type, device and bytes."""
    try:
        table = _MESSAGES["NodeTable"].FromString(data).nodes
        columns = [table.names, table.types, table.devices]
        columns.append(_MESSAGES["NodeList"].FromString(data).nodes)
        # The columns do not say which node lacks a field.
        if len(set(map(len, columns))) == 1:
            return [column[:] for column in columns]
    except (DecodeError, UnicodeDecodeError):
        pass
    nodes = parse_proto(path, graph_pb2.GraphDef, data).node
    rows = [(node.name, node.op, node.device, node.SerializeToString()) for node in nodes]
    return list(zip(*rows, strict=True)) or [()] * 4
