"""What holds for the estimate of every graph, however odd. The graphs are drawn at random."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tb_opgraph.export.json_export import json_chunks
from tb_opgraph.model.capture import EAGER_ATTR
from tb_opgraph.model.graph import Function, Graph, LoggedGraph, Node, Nodes, Output, PlainDetails
from tb_opgraph.terminal.summary import summary_text
from tests.support.event_files import read_export
from tests.support.snapshots import build_snapshot

NAMES = [f"{scope}{n}" for scope in ("a/", "a/b/", "gradient_tape/a/", "adam/") for n in "xyz"]
TYPES = [
    "Placeholder", "Const", "Tanh", "Tanh", "AddV2", "Reshape", "Sum", "IdentityN", "While", "If",
    "PartitionedCall", "ReadVariableOp", "AssignSubVariableOp", "TensorListPushBack",
    "TensorListSetItem", "TensorListFromTensor", "Merge", "_Retval",
]  # fmt: skip
FUNCTIONS = ["f", "g"]

tensors = st.builds("{}{}".format, st.sampled_from(NAMES), st.sampled_from(["", "", ":1"]))
outputs = st.builds(
    Output,
    st.sampled_from(["float32", "float32", "int32", "resource"]),
    st.sampled_from([(), (0,), (4, 8), (4, 8), (8, 8), (2**30, 2**29)]),
)
attrs = st.fixed_dictionaries(
    {"_output_shapes": st.just([[4, 8]]), EAGER_ATTR: st.booleans()}
    | dict.fromkeys(["f", "cond", "body", "then_branch", "else_branch"], st.sampled_from(FUNCTIONS))
)
nodes = st.builds(
    Node,
    st.sampled_from(NAMES),
    st.sampled_from(TYPES),
    st.lists(tensors, max_size=3),
    details=st.builds(PlainDetails, attrs, st.lists(outputs, max_size=2)),
)


@st.composite
def graphs(draw):
    argument, some = Node("a/x", "_Arg"), st.lists(nodes, max_size=3)
    functions = {f: Function(Nodes([argument, *draw(some)]), 1, [draw(tensors)]) for f in FUNCTIONS}
    return Graph(Nodes(draw(st.lists(nodes, min_size=4, max_size=12))), functions)


@settings(max_examples=100)
@given(graphs())
def test_the_holders_add_up_and_the_export_reads_back(graph):
    snapshot = build_snapshot("run", "graph", LoggedGraph(graph), None)
    for memory in snapshot.memory:
        assert min(memory.at_peak_bytes.values()) >= 0
        assert memory.peak_bytes == sum(each.size_bytes for each in memory.tensors)
    text = b"".join(json_chunks(snapshot))
    again = read_export("export.json", text)
    assert json.loads(b"".join(json_chunks(again)))["memory"] == json.loads(text)["memory"]
    assert ("Memory peaks" in summary_text(again)) == bool(snapshot.memory)
