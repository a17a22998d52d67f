import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto import graph_pb2, node_def_pb2

from tb_opgraph.model.errors import LogError
from tb_opgraph.readers.graph_def import read_runtime_nodes

WORDS = st.text("ab/é", min_size=1, max_size=4)


def graphs(words):
    nodes = st.builds(
        node_def_pb2.NodeDef, name=words, op=words, device=words, input=st.lists(words, max_size=3)
    )
    return st.builds(graph_pb2.GraphDef, node=st.lists(nodes, max_size=6))


# An empty text is left out of the encoding, which would shift the columns against each other.
@given(st.lists(graphs(WORDS) | graphs(WORDS | st.just("")), max_size=3))
def test_nodes_are_as_protobuf_reads_them(partitions):
    found = read_runtime_nodes("events", [each.SerializeToString() for each in partitions])
    expected = [(n.name, n.op, n.device, list(n.input)) for each in partitions for n in each.node]
    for nodes in (found, map(found.__getitem__, range(len(found)))):
        assert [(n.name, n.type, n.device, n.inputs) for n in nodes] == expected


def test_attributes_are_decoded_on_demand():
    graph = graph_pb2.GraphDef()
    graph.node.add(name="a", op="MatMul", device="/CPU:0").attr["transpose_a"].b = True
    (node,) = read_runtime_nodes("events", [graph.SerializeToString()])
    assert node.details.attr("transpose_a") is True
    assert node.details.attr("transpose") is node.details.attr("MatMul") is None
    assert pickle.loads(pickle.dumps(node.details)).attrs == {"transpose_a": True}


def test_damage_names_the_file():
    with pytest.raises(LogError, match="events: its GraphDef is damaged"):
        read_runtime_nodes("events", [b"\x0a\x7fshort"])
