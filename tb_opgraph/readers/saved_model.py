"""The graphs in a `saved_model.pb`."""

from tb_opgraph.model.errors import LogError
from tb_opgraph.model.graph import Graph
from tb_opgraph.readers.graph_def import read_graph
from tb_opgraph.readers.protos import Fields


def read_saved_model(path: str, data: bytes) -> list[Graph]:
    """TensorFlow 1 can save several graphs, such as one to train and one to serve."""
    meta_graphs = Fields(path, "SavedModel", data).all(2)
    graphs = [read_graph(path, Fields(path, "SavedModel", each).one(2)) for each in meta_graphs]
    if not any(len(graph.nodes) for graph in graphs):
        raise LogError(f"{path} is empty, or is no SavedModel: it has no graph")
    return graphs
