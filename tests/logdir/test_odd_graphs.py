"""Graphs that TensorFlow would refuse open with what they have, or are refused with a reason."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tb_opgraph
from tb_opgraph.logdir import Logdir
from tb_opgraph.model.errors import LogError
from tests.support.event_files import (
    function,
    graph,
    graph_event,
    node,
    odd_graph,
    show_everywhere,
    small_graph,
    write_events,
)
from tests.support.routes import Routes

VIEWS = ["outline", "overview", "ops", "layers", "devices", "graph", "graph_dot"]


def opened(folder, graph_def):
    """Also has it shown by the command line's writers and by each view."""
    write_events(folder, graph_event(graph_def))
    logdir = Logdir.at(str(folder))
    snapshot, routes = logdir.snapshot("."), Routes(logdir)
    show_everywhere(snapshot)
    for view in VIEWS:
        assert routes.get(view).status_code == 200, view
    return snapshot


def ops_with_findings(snapshot):
    return {name for finding in snapshot.findings for name in finding.ops}


def test_a_dangling_edge_is_kept_and_reported(tmp_path):
    snapshot = opened(tmp_path, graph(node("a", "Relu", "gone:1", "^lost"), node("b", "Relu", "a")))
    assert list(snapshot.ops_by_name["a"].inputs) == ["gone:1"]
    assert "a" in ops_with_findings(snapshot)


def test_cycles(tmp_path):
    nodes = node("a", "Identity", "b"), node("b", "Identity", "a"), node("c", "Mul", "c", "a", "^c")
    assert set(opened(tmp_path, graph(*nodes)).ops_by_name) == {"a", "b", "c"}


def test_duplicate_names_become_unique(tmp_path):
    nodes = node("a#2", "Exp"), node("a", "Relu"), node("a", "Tanh"), node("b", "Neg", "a")
    snapshot = opened(tmp_path, graph(*nodes))
    assert len(snapshot.ops_by_name) == 4
    assert snapshot.ops[2].name in ops_with_findings(snapshot)


def test_an_unknown_type_has_unknown_outputs(tmp_path):
    op = opened(tmp_path, graph(node("x", "Placeholder"), node("y", "MyKernel", "x"))).ops[1]
    assert (op.type, op.outputs, op.flops) == ("MyKernel", None, None)


def test_names_that_are_not_utf_8_are_escaped(tmp_path):
    inner = function("f@@", node("Relu@@", "Relu", "x"))
    call = node("call", "PartitionedCall", "x@@", f="f@@")
    call["attr"]["key@@"] = {"s": b"value"}
    data = graph(node("x@@", "Placeholder"), call, functions=[inner]).SerializeToString()
    ops = opened(tmp_path, data.replace(b"@@", b"\xff\xfe")).ops_by_name
    assert list(ops["call"].inputs) == [r"x\xff\xfe:0"]
    assert ops["call"].attrs[r"key\xff\xfe"] == "value"
    assert ops[r"call/Relu\xff\xfe"].parent == "call"


@pytest.mark.parametrize("name", [rb"caf\351", b"caf\xe9"])
def test_a_text_graph_with_a_name_that_is_not_utf_8(tmp_path, name):
    (tmp_path / "graph.pbtxt").write_bytes(b'node { name: "%s" op: "Relu" }' % name)
    assert list(tb_opgraph.load(tmp_path).ops_by_name) == [r"caf\xe9"]


def test_a_function_that_calls_itself_is_opened_once(tmp_path):
    call = node("call", "PartitionedCall", "x", f="f")
    snapshot = opened(tmp_path, graph(node("x", "Const"), call, functions=[function("f", call)]))
    assert "call/call" in ops_with_findings(snapshot)
    assert "call/call/call" not in snapshot.ops_by_name


def calls(depth, width):
    def body(level):
        return [node(f"c{n}", "PartitionedCall", "x", f=f"f{level}") for n in range(width)]

    functions = [function(f"f{level}", *body(level + 1)) for level in range(depth)]
    return graph(node("x", "Const"), *body(0), functions=[*functions, function(f"f{depth}")])


def test_calls_that_stand_for_billions_of_ops_are_refused(tmp_path):
    events = write_events(tmp_path, graph_event(calls(depth=40, width=2)))
    with pytest.raises(LogError, match=rf"{events.name}.*1,000,000 ops.*TB_OPGRAPH_MAX_OPS"):
        tb_opgraph.load(tmp_path)


def test_calls_nested_deeper_than_pythons_stack(tmp_path):
    snapshot = opened(tmp_path, calls(depth=1100, width=1))
    assert "/".join(["c0"] * 1101) in snapshot.ops_by_name


def test_a_chain_longer_than_pythons_stack(tmp_path):
    chain = [node(f"n{n + 1}", ("Identity", "Tanh")[n % 2], f"n{n}") for n in range(3000)]
    assert len(opened(tmp_path, graph(node("n0", "VarHandleOp"), *chain)).ops) == 3001


def test_scopes_nested_deeper_than_pythons_stack(tmp_path):
    assert len(opened(tmp_path, small_graph("/".join(["s"] * 1500))).ops) == 2


def test_scopes_whose_layers_would_fill_the_memory_are_refused(tmp_path):
    events = write_events(tmp_path, graph_event(small_graph("s/" * 200_000)))
    with pytest.raises(LogError, match=rf"{events.name}.*TB_OPGRAPH_MAX_SCOPE_DEPTH"):
        tb_opgraph.load(tmp_path)


def test_a_large_constant_is_described(tmp_path):
    tensor = {"dtype": 1, "tensor_shape": {"dim": [{"size": 1 << 18}]}}
    value = {"tensor": tensor | {"tensor_content": bytes(1 << 20)}}
    constant = node("c", "Const") | {"attr": {"value": value, "text": {"s": b"a" * 100_000}}}
    attrs = opened(tmp_path, graph(constant)).ops[0].attrs
    assert attrs["value"] == {"dtype": "float32", "shape": [1 << 18]}
    assert attrs["text"].endswith("a… (100,000 bytes)") and len(attrs["text"]) < 300


def test_sizes_past_64_bits_survive_an_export(tmp_path):
    shapes = {"_output_shapes": {"list": {"shape": [{"dim": [{"size": 2**62}] * 2}]}}}
    nodes = node("x", "Placeholder"), node("y", "MatMul", "x", "x")
    attrs = {"attr": shapes | {"T": {"type": 1}, "dtype": {"type": 1}}}
    snapshot = opened(tmp_path, graph(*(each | attrs for each in nodes)))
    assert show_everywhere(snapshot).ops[1].output_bytes == snapshot.ops[1].output_bytes == 2**126


@pytest.mark.parametrize("wall_time", [float("nan"), float("inf"), -1e300])
def test_a_time_that_is_no_date(tmp_path, wall_time):
    write_events(tmp_path, graph_event(small_graph(), wall_time=wall_time))
    assert Logdir.at(str(tmp_path)).listing(".").default.wall_time == 0


@given(st.randoms(use_true_random=True))
def test_any_wiring_opens(tmp_path_factory, random):
    graph_def = odd_graph(random.choice)
    snapshot = opened(tmp_path_factory.mktemp("odd"), graph_def)
    assert sum(op.parent is None for op in snapshot.ops) == len(graph_def.node)
