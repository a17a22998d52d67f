"""Kernels, the roofline and MFU, against sums by hand."""

import gzip
import json
from collections import Counter

import pytest

import tb_opgraph
from tb_opgraph.analysis.some_steps import one_step
from tb_opgraph.frameworks.pytorch.flops import add_flops
from tb_opgraph.logdir import Logdir
from tb_opgraph.model.snapshot import Op
from tb_opgraph.readers.pytorch.calls import Arguments, Call
from tb_opgraph.readers.pytorch.roles import Role
from tests.support.gpu_logs import GPU_LOGS, clocked_us, on_a_gpu
from tests.support.gpu_simulator import GEMM, WIDTH, Training, true_step_us, write_traces
from tests.support.routes import Routes

PEAK_PER_US, MATMUL = 989.4e6, 2 * WIDTH**3


def codes(snapshot):
    return {finding.code for finding in snapshot.findings}


@pytest.mark.parametrize("ranks", [1, 4])
def test_mfu_is_of_one_device(tmp_path, ranks):
    training = Training(ranks=ranks)
    snapshot = tb_opgraph.load(write_traces(training, tmp_path))
    expected = 3 * training.layers * MATMUL / PEAK_PER_US / true_step_us(training)
    assert snapshot.mfu == pytest.approx(expected, rel=0.02)
    top = snapshot.kernels[0]
    assert (top.name, top.count) == (GEMM, 3 * training.layers * snapshot.profiled_steps)


def test_ops_and_layers_have_their_share_of_the_roofline_in_an_export_too(tmp_path):
    training = Training(layer_factors={1: 2})
    export = tb_opgraph.to_dict(tb_opgraph.load(write_traces(training, tmp_path / "logs")))
    share = MATMUL / PEAK_PER_US / training.kernel_us
    op = next(op for op in export["ops"] if op["name"] == "Net_0/Layer_0/mm")
    assert (op["bytes_moved"], op["bound_by"]) == (3 * 2 * WIDTH**2, "compute")
    assert op["roofline_share"] == pytest.approx(share, rel=1e-3)
    layer = next(each for each in export["layers"] if each["name"] == "Net_0/Layer_1")
    assert layer["bytes_moved"] == 3 * op["bytes_moved"]
    assert layer["backward_roofline_share"] == pytest.approx(share / 2, rel=1e-3)
    (tmp_path / "export.json").write_text(json.dumps(export))
    assert tb_opgraph.to_dict(tb_opgraph.load(tmp_path / "export.json")) == export


def test_matmuls_without_shapes_make_the_flops_unknown(tmp_path):
    path = write_traces(Training(), tmp_path) / "rank0.pt.trace.json"
    trace = json.loads(path.read_text())
    for event in trace["traceEvents"]:
        if event["tid"] == 2:
            event["args"].pop("Input Dims", None)
    path.write_text(json.dumps(trace))
    snapshot = tb_opgraph.load(tmp_path)
    phases = tb_opgraph.table(snapshot, "phases")
    flops = dict(zip(phases["name"], phases["flops"], strict=True))
    assert (flops["forward"], flops["backward"], snapshot.mfu) == (6 * MATMUL, None, None)
    assert set(tb_opgraph.table(snapshot, "layers")["flops"]) == {None}
    assert "uncounted_flops" in codes(snapshot)


def test_kernels_add_up_to_the_events_of_a_real_trace():
    events = json.loads(gzip.decompress((GPU_LOGS / "float32/host.pt.trace.json.gz").read_bytes()))
    events = [each for each in events["traceEvents"] if "correlation" in each.get("args", ())]
    launched = {e["args"]["correlation"] for e in events if e["cat"].startswith("cuda_")}
    times = Counter()
    for event in events:
        if event["cat"] == "kernel" and event["args"]["correlation"] in launched:
            times[event["name"]] += event["dur"]
    found = {each.name: each.total_us for each in on_a_gpu("float32").kernels}
    assert {name: found[name] for name in times} == pytest.approx(times, abs=0.01)


def test_float32_is_held_against_its_own_peak():
    ops = tb_opgraph.table(on_a_gpu("float32"), "ops")
    large = [row for row, flops in enumerate(ops["flops"]) if flops == 2 * 16384 * 2048 * 8192]
    assert len(large) == 18
    for row in large:
        least_us = ops["flops"][row] / 66.9e6
        assert ops["roofline_share"][row] == pytest.approx(
            least_us / ops["total_us_per_step"][row], rel=1e-3
        )


def test_an_op_that_only_launches_has_the_total_time_of_the_kernels_inside_it():
    whole = on_a_gpu("channels_first")
    for snapshot in whole, one_step(whole, 1):
        inside = [op for op in snapshot.ops if op.name.startswith("conv2d_1/")]
        timing = snapshot.ops_by_name["conv2d_1"].timing
        assert timing.self_us == 0
        assert timing.total_us == pytest.approx(sum(op.timing.self_us for op in inside))
        assert timing.total_us > 100


def test_the_kernels_of_a_command_buffer_go_to_their_own_layers():
    snapshot = on_a_gpu("jax_healthy")
    assert "xla_unnamed_time" not in codes(snapshot)
    products = [op for op in snapshot.ops if op.flops]
    assert Counter((op.layer, op.phase) for op in products) == {
        **{(f"dense_{n}", "forward"): 1 for n in range(6)},
        **{(f"dense_{n}", "backward"): 1 + (n > 0) for n in range(6)},
    }
    assert all(600 < op.timing.self_us / snapshot.profiled_steps < 900 for op in products)
    # Five layers share one kernel for their activation.
    layers = tb_opgraph.table(snapshot, "layers")
    assert max(layers["forward_us_per_step"][:5]) < 1.1 * min(layers["forward_us_per_step"][:5])
    flops = 17 * 2 * 16384 * 4096**2
    assert snapshot.mfu == pytest.approx(flops / PEAK_PER_US / clocked_us("jax_healthy"), rel=0.06)


def test_a_search_finds_a_kernel_and_every_op_that_launches_it():
    routes, asked = Routes(Logdir.at(str(GPU_LOGS))), {"run": "channels_first", "q": "nchwToNhwc"}
    [kernel] = routes.json("kernels", **asked)["kernels"]
    launching = routes.json("kernel", kernel=kernel["short_name"], **asked)["ops"]
    assert sum(each["time"] for each in launching) == pytest.approx(kernel["time"])
    found = {row["op"]["name"] for row in routes.json("ops", **asked)["rows"]}
    assert found == {each["op"]["name"] for each in launching}
    assert len(found) == kernel["ops"] > 4


def test_other_peoples_hardware(real_logs):
    def device(name):
        return next(d for d in tb_opgraph.load(real_logs / name).devices if d.kind != "CPU")

    assert device("jax-tpu-deferred").peak_flops_per_second == 918e12
    assert device("tf2-multi-gpu").peak_flops_per_second == pytest.approx(125e12, rel=0.01)
    assert device("torch-rocm-tiny").peak_flops_per_second is None


def test_an_lstm_of_cudnn_has_the_flops_of_all_its_matrices():
    weights = [[64, 8], [64, 16], [64], [64], [64, 16], [64, 16], [64], [64]]
    given = Arguments([[5, 4, 8], weights], ["float", "TensorList"])
    types = "aten::_cudnn_rnn", "aten::_cudnn_rnn_backward"
    ops = {row: Op(name, name, "matmul") for row, name in enumerate(types)}
    add_flops([Call(name, Role.OP, -1, -1, given) for name in types], ops)
    forward = 2 * 5 * 4 * 64 * (8 + 3 * 16)
    assert [op.flops for op in ops.values()] == [forward, 2 * forward]
