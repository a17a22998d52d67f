"""Traces that PyTorch wrote on a CPU."""

import codecs
import gzip
import json
import shutil

import pytest

import tb_opgraph
from tb_opgraph.logdir import Logdir
from tb_opgraph.model.errors import LimitError, LogError
from tb_opgraph.readers.json import text as json_text
from tb_opgraph.tables.derived import layers_of
from tb_opgraph.user_paths import open_path
from tests.support.event_files import show_everywhere
from tests.support.profiles import codes


@pytest.fixture(scope="module")
def modules(traces):
    return tb_opgraph.load(traces / "modules.pt.trace.json.gz")


@pytest.fixture(scope="module")
def expected(traces):
    return json.loads((traces / "expected.json").read_text())


def events_of(text, without=()):
    return [e for e in json.loads(text)["traceEvents"] if not e["name"].startswith(without)]


def rows(snapshot):
    return [
        (op.name, op.phase, op.flops, op.timing.count, op.timing.self_us) for op in snapshot.ops
    ]


def test_counts_times_and_flops_are_pytorchs_own(modules, expected):
    assert (modules.framework, modules.examples_per_step) == ("pytorch", 4)
    assert [step.name for step in modules.steps] == ["step 1", "step 2", "step 3"]
    assert sum(op.step_flops or 0 for op in modules.ops) == expected["flops"]
    for op_type, figures in expected["ops"].items():
        timings = [op.timing for op in modules.ops if op.type == op_type]
        found = sum(each.count for each in timings), sum(each.total_us for each in timings)
        assert found == pytest.approx(figures, abs=0.1), op_type
    outermost = sum(op.timing.total_us for op in modules.ops if op.parent is None)
    assert sum(op.timing.self_us for op in modules.ops) == pytest.approx(outermost)


def test_phases_layers_and_forward_ops(modules):
    ops = modules.ops_by_name
    phases = {op.type: op.phase for op in modules.ops if op.parent is None}
    assert phases["aten::conv2d"] == phases["aten::mean"] == "forward"
    assert phases["aten::_foreach_clamp_min_"] == phases["aten::mul_"] == "optimizer"
    assert phases["aten::item"] == "other"
    assert (ops["fetch/DataLoader/select"].phase, ops["fetch/DataLoader/select"].timing.count) == (
        "input",
        12,
    )
    product = ops["backward/Net_0/Linear_0/AddmmBackward0/mm"]
    assert (product.layer, product.forward_op) == ("Net_0/Linear_0", "Net_0/Linear_0/linear/addmm")
    assert ops[product.forward_op].outputs[0].shape == (4, 2)
    forward, again = (op for op in modules.ops if op.type == "aten::relu")
    assert (again.phase, again.layer, again.forward_op) == ("backward", forward.layer, forward.name)
    assert forward.layer == "Net_0/Sequential_0/ReLU_0"
    assert not {"no_module_spans", "no_shapes", "uncounted_flops"} & set(codes(modules))


def test_memory_events_give_what_is_held(modules):
    (memory,) = modules.deferred_memory()
    # The checkpoint's input, the head's input, its result and the loss.
    assert memory.held_for_backward_bytes == 576 + 576 + 32 + 4


@pytest.mark.parametrize(
    "without",
    [
        ("ProfilerStep",),
        ("ProfilerStep", "enumerate"),
        ("ProfilerStep", "Optimizer"),
        ("ProfilerStep", "enumerate", "Optimizer", "nn.Module"),
    ],
)
def test_steps_are_found_without_markers(load, text_of, without):
    snapshot = load(events_of(text_of("modules"), without))
    products = [op for op in snapshot.ops if op.flops]
    assert snapshot.profiled_steps == 3
    assert {(op.timing.count, bool(op.timing.step_self_us.all())) for op in products} == {(3, True)}
    assert {op.phase for op in snapshot.ops if op.type == "aten::mul_"} == {"optimizer"}


def test_two_updates_that_take_turns_are_one_step(traces):
    snapshot = tb_opgraph.load(traces / "two_optimizers.pt.trace.json.gz")
    assert (
        snapshot.profiled_steps,
        {op.timing.count for op in snapshot.ops if op.kind == "matmul"},
    ) == (3, {3})
    assert [op.phase for op in snapshot.ops if op.type == "aten::linear"] == ["forward"] * 4
    assert {"no_module_spans", "no_shapes"} <= set(codes(snapshot))


def test_compiling_is_no_op_time(traces):
    snapshot = tb_opgraph.load(traces / "compiled.pt.trace.json.gz")
    compiling = snapshot.parts_by_step["tracing"]
    assert compiling[0] == compiling[1] == 0 < 0.9 * snapshot.steps[2].wall_us < compiling[2]
    assert sum(op.timing.step_self_us[2] for op in snapshot.ops) < 0.1 * compiling[2]
    backward = snapshot.ops_by_name["backward/CompiledFunctionBackward"]
    assert (backward.forward_op, backward.timing.count) == ("CompiledFunction", 3)
    assert "compiled_region" in codes(snapshot)


def test_a_capture_opens_without_pytorch(traces, expected):
    snapshot = tb_opgraph.load(traces / "capture")
    layers = layers_of(snapshot)
    assert (layers["block/2"].parameters, layers[""].total.flops) == (20, expected["flops"])
    assert snapshot.ops_by_name["block/0/conv2d"].inputs[0] == "stem/conv2d:0"
    assert snapshot.joined_share > 0.9
    show_everywhere(snapshot)


def test_files_of_one_moment_with_different_ranks_are_one_profile(tmp_path, text_of, modules):
    for name, rank, later_us in [
        ("a", 1, 70),
        ("b", 0, 0),
        ("c", 0, 5e6),
        ("d", 1, 5e6),
        ("e", 2, 1e10),
    ]:
        events = [e | {"ts": e["ts"] + later_us} for e in events_of(text_of("modules"))]
        header = {"schemaVersion": 1, "distributedInfo": {"rank": rank, "world_size": 4}}
        (tmp_path / f"{name}.json").write_text(json.dumps(header | {"traceEvents": events}))
    logdir = open_path(str(tmp_path))
    assert isinstance(logdir, Logdir)
    names = {info.name for info in logdir.listing(".").snapshots}
    assert names == {"b.json (2 ranks)", "c.json (2 ranks)", "e.json"}
    both = logdir.snapshot(".", "b.json (2 ranks)")
    assert [(rank.rank, rank.devices) for rank in both.ranks] == [
        (n, ["/device:CPU:0"]) for n in (0, 1)
    ]
    assert (both.profiled_steps, len(both.ops), both.missing_ranks) == (3, len(modules.ops), [2, 3])
    node = both.ops_by_name["backward/Net_0/Linear_0/AddmmBackward0"]
    assert (node.timing.count, node.spread.rank_count) == (3, 2)
    (tmp_path / "a.json").write_text((tmp_path / "a.json").read_text()[:-9000])
    alone = tb_opgraph.load(tmp_path, snapshot="b.json (2 ranks)")
    assert len(alone.ops) == len(modules.ops)
    assert "unread_profile_file" in codes(alone)


SAVED_AS = {
    "gzip": gzip.compress,
    "byte-order mark": lambda text: codecs.BOM_UTF8 + text,
    "UTF-16": lambda text: text.decode().encode("utf-16"),
    "Windows line ends": lambda text: text.replace(b"\n", b"\r\n"),
    "one line, sorted keys": lambda text: json.dumps(json.loads(text), sort_keys=True).encode(),
    "a bare list": lambda text: json.dumps(events_of(text)).encode(),
    "Windows path": lambda text: text.replace(b'"Ev Idx"', b'"f": "C:\\users\\x\t\xff", "Ev Idx"'),
    "bare values": lambda text: text.replace(b'"Ev Idx"', b'"a": inf, "b": N/A, "c": , "Ev Idx"'),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_it_is_really_saved_gives_the_same(load, text_of, modules, monkeypatch, form):
    monkeypatch.setattr(json_text, "_CHUNK", 20_001)
    assert rows(load(SAVED_AS[form](text_of("modules")))) == rows(modules)


def test_a_name_with_a_quote_loses_that_event_alone(load, text_of, modules):
    snapshot = load(text_of("modules").replace(b"process_labels", b'say "hello"'))
    assert rows(snapshot) == rows(modules)
    assert "damaged_events" in codes(snapshot)


def test_what_cannot_be_read_says_why(load, text_of, traces, tmp_path, monkeypatch):
    with pytest.raises(LogError, match=r"trace\.json.*cut short"):
        load(text_of("modules")[:200_000])
    with pytest.raises(LogError, match=r"trace\.json.*holds no op"):
        load([])
    shutil.copy(traces / "modules.pt.trace.json.gz", tmp_path)
    monkeypatch.setenv("TB_OPGRAPH_MAX_TRACE_EVENTS", "100")
    with pytest.raises(LimitError, match=r"TRACE_EVENTS.*record less.*active=3"):
        tb_opgraph.load(tmp_path / "modules.pt.trace.json.gz")
