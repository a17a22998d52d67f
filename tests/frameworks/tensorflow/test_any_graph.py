"""What holds for every graph, however odd. The graphs are drawn at random."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tb_opgraph.export.json_export import json_chunks
from tb_opgraph.model.graph import Function, Graph, LoggedGraph, Node, Nodes, PlainDetails
from tests.support.event_files import read_export
from tests.support.snapshots import build_snapshot

SCOPES = ["", "a/", "a/b/", "gradient_tape/", "gradient_tape/a/", "gradients/x_grad/", "adam/", "/"]
NAMES = [scope + name for scope in SCOPES for name in ("x", "ones", "MatMul", "x/accumulator", "")]
TYPES = [
    "_Arg", "Const", "MatMul", "Mul", "AddN", "Sum", "Tile", "Identity", "IdentityN", "While", "If",
    "PartitionedCall", "ReadVariableOp", "AssignSubVariableOp", "ResourceApplyAdam", "VariableV2",
    "StopGradient", "IteratorGetNext", "Unheard",
]  # fmt: skip
FUNCTIONS = ["f", "__forward_f_1", "__inference___backward_f_1_2"]

tensors = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "", "^"]),
    st.sampled_from(NAMES),
    st.sampled_from(["", ":1"]),
)
callees = st.sampled_from([*FUNCTIONS, "missing"])
attrs = st.fixed_dictionaries(
    {"T": st.sampled_from(["resource", "float32"])},
    optional=dict.fromkeys(["f", "cond", "body", "then_branch", "else_branch"], callees),
)
nodes = st.builds(
    Node,
    st.sampled_from(NAMES),
    st.sampled_from(TYPES),
    st.lists(tensors, max_size=3),
    details=st.builds(PlainDetails, attrs),
)


@st.composite
def graphs(draw):
    functions = {
        name: Function(
            Nodes([Node("x", "_Arg"), *draw(st.lists(nodes, max_size=4))]), 1, [draw(tensors)]
        )
        for name in FUNCTIONS
    }
    return Graph(Nodes(draw(st.lists(nodes, min_size=1, max_size=25))), functions)


@settings(max_examples=200)
@given(graphs())
def test_every_node_is_one_op_and_the_export_reads_back(graph):
    snapshot = build_snapshot("run", "graph", LoggedGraph(graph), None)
    ops = snapshot.ops_by_name
    assert len(ops) == len(snapshot.ops)
    assert sum(op.parent is None for op in snapshot.ops) == len(graph.nodes)
    for op in snapshot.ops:
        assert op.parent is None or op.parent in ops
        assert op.forward_op is None or (op.phase == "backward" and op.forward_op in ops)
    text = b"".join(json_chunks(snapshot))
    assert json.loads(b"".join(json_chunks(read_export("export.json", text)))) == json.loads(text)
