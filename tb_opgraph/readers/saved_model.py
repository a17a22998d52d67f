"""The graphs in a `saved_model.pb`."""

from typing import Any

from tensorboard.compat.proto import graph_pb2

from tb_opgraph.model.errors import LogError
from tb_opgraph.readers.protos import declare_messages, parse_proto

_SavedModel = declare_messages(
    {"SavedModel": "MetaGraph* meta_graphs 2", "MetaGraph": "bytes graph 2"}
)["SavedModel"]


def parse_saved_model(path: str, data: bytes) -> list[Any]:
    """GraphDefs. TensorFlow 1 can save several, such as one to train and one to serve."""
    saved = parse_proto(path, _SavedModel, data)
    graphs = [parse_proto(path, graph_pb2.GraphDef, each.graph) for each in saved.meta_graphs]
    if not any(graph.node for graph in graphs):
        raise LogError(f"{path} is empty, or is no SavedModel: it has no graph")
    return graphs
