"""Other people's traces of GPUs, and events built by hand for what those do not have."""

import functools

import pytest

import tb_opgraph
from tb_opgraph.tables.speed import speed_of
from tests.support.event_files import show_everywhere
from tests.support.profiles import codes


@pytest.fixture(scope="module")
def real(real_logs):
    return functools.cache(
        lambda name, rank=None: tb_opgraph.load(real_logs / f"torch-{name}", rank=rank)
    )


def gpu_us(snapshot, device="GPU", phase=None, kind=None):
    ops = [op for op in snapshot.ops if device in op.device and "GPU" in op.device]
    if phase:
        ops = [op for op in ops if op.phase == phase and op.kind != "collective"]
    return pytest.approx(sum(op.timing.self_us for op in ops if kind in (None, op.kind)), abs=0.06)


@pytest.mark.parametrize(
    ("name", "device", "steps", "total", "collectives", "backward"),
    [
        # Without the 31,834 µs that were launched before the trace began.
        ("trace", "GPU:2", 3, 68_395.7, 47_200.3, None),
        ("rocm-tiny", "GPU:2", 1, 149.0, 0, 48.5),
        ("nccl", "GPU:0", 3, 165_185.8, 46_876.5, 75_989.4),
        ("two-ranks", "GPU:0", 2, 607_844, 396_199, None),
        ("two-ranks", "GPU:1", 2, 667_530, 379_053, None),
        ("resnet50-2021", "GPU:0", 6, 603_558, 0, 370_862),
    ],
)
def test_real_traces(real, name, device, steps, total, collectives, backward):
    snapshot = real(name, int(device[-1]) if name == "two-ranks" else None)
    assert (snapshot.profiled_steps, gpu_us(snapshot, device)) == (steps, total)
    assert gpu_us(snapshot, device, kind="collective") == collectives
    assert backward is None or gpu_us(snapshot, device, "backward") == backward


def test_a_tiny_step_on_rocm(real):
    snapshot = real("rocm-tiny")
    assert gpu_us(snapshot, phase="optimizer") == 8.5
    product = snapshot.ops_by_name["linear/addmm"]
    assert (len(product.timing.kernels), product.flops) == (2, 2 * 5 * 128 * 128)
    assert [(each.source, each.destination) for each in snapshot.transfers] == [
        ("/device:CPU:0", "/device:GPU:2")
    ] * 2
    assert snapshot.ops_by_name["input/to"].kind == "copy"
    show_everywhere(snapshot)


def test_the_empty_step_that_ends_a_trace_is_not_in_the_verdict(real):
    snapshot = real("rocm-tiny")
    (finding,) = (each for each in snapshot.findings if each.code == "empty_steps")
    assert "only a part of step 2," in finding.message
    assert speed_of(snapshot).verdict.startswith("The step takes 9.3 ms, and one step proves no")
    assert "empty_steps" not in codes(real("nccl"))


def test_the_node_of_an_extension_is_not_paired_with_a_bystander(real):
    nodes = [op for op in real("two-ranks").ops if "CppNode<SplitLookup" in op.type]
    assert {(op.phase, op.forward_op) for op in nodes} == {("backward", None)}


def test_the_format_of_2021(real):
    snapshot = real("resnet50-2021")
    assert codes(snapshot)[0] == "input_bound"
    assert snapshot.ops_by_name["fetch/DataLoader"].timing.total_us == 415_791
    # torchvision states 4.09 G multiply-adds for one image.
    forward = sum(op.step_flops or 0 for op in snapshot.ops if op.phase == "forward")
    assert forward / snapshot.examples_per_step == pytest.approx(2 * 4.09e9, rel=0.001)


def test_recomputed_blocks_are_in_their_own_layers(real):
    snapshot = real("trace")
    products = [op for op in snapshot.ops if op.flops and op.phase == "backward"]
    assert {op.type for op in products} == {
        "aten::convolution",
        "aten::convolution_backward",
        "aten::mm",
    }
    for op in products:
        assert op.layer == snapshot.ops_by_name[op.forward_op].layer
        assert op.layer.startswith("ResNet_0/")
    assert "kernels_without_launch" in codes(snapshot)


def host(name, start, duration, category="cpu_op", tid=1, **args):
    place = {"pid": 9, "tid": tid, "ts": start, "dur": duration}
    return {"ph": "X", "cat": category, "name": name, **place, "args": args}


def launch(start, correlation, name="cudaLaunchKernel", tid=1):
    return host(name, start, 2, "cuda_runtime", tid, correlation=correlation)


def kernel(name, start, duration, correlation, **args):
    return host(name, start, duration, "kernel", 7, correlation=correlation, **args) | {"pid": 0}


def times(snapshot):
    return {op.name: (op.timing.self_us, op.timing.launch_us) for op in snapshot.ops}


def test_a_kernel_without_a_launch_goes_to_the_op_that_it_names(load):
    number = {"External id": 5}
    events = [host("aten::mm", 0, 10, **number), kernel("gemm", 20, 30, 100, **number)]
    events += [host("aten::relu", 12, 6, **{"External id": 6}), launch(13, 101, tid=77)]
    events += [
        kernel("clamp", 50, 4, 101, **{"External id": 6}),
        kernel("void late<1>()", 60, 1, 102),
    ]
    assert times(load(events)) == {"mm": (30, 10), "relu": (4, 6), "late": (1, 0)}


def test_kernels_that_no_op_launched_are_ops_themselves(load):
    events = [
        host("nn.Module: Attention_0", 0, 20, "python_function"),
        launch(5, 1, "cudaGraphLaunch"),
    ]
    events += [kernel("triton_fused", 30, 7, 1), kernel("ncclDevKernel_AllReduce(a)", 37, 9, 1)]
    snapshot = load(events)
    assert [(op.type, op.kind, op.layer, op.timing.self_us) for op in snapshot.ops] == [
        ("triton_fused", "compute", "Attention_0", 7),
        ("ncclDevKernel_AllReduce", "collective", "Attention_0", 9),
    ]
    assert sum(op.timing.launch_us for op in snapshot.ops) == 2


def test_a_kernel_without_a_time_does_not_move_the_clock(load):
    events = [host("aten::mm", 1e15, 10), launch(1e15 + 1, 1), kernel("gemm", 1e15 + 9, 5, 1)]
    assert load([*events, kernel("lost", 0, 0, 2)]).timeline.trace.start_us.max() == 9


def test_ops_that_nest_without_end_are_refused(load):
    with pytest.raises(tb_opgraph.LogError, match="SCOPE_DEPTH"):
        load([host("aten::add", depth, 1e4 - 2 * depth) for depth in range(2100)])


def test_an_op_that_lasts_into_the_next_step_with_a_span_inside_it(load):
    events = [host(f"ProfilerStep#{n}", 50 * n, 50, "user_annotation", tid=2) for n in range(2)]
    events += [host("aten::linear", 40, 40), host("aten::relu", 90, 5)]
    events += [host("nn.Module: Linear_0", 60, 15, "python_function"), host("aten::mm", 62, 5)]
    assert {op.type for op in load(events).ops} == {"aten::linear", "aten::mm", "aten::relu"}


def test_launches_without_kernels_are_reported(load):
    assert "no_kernel_times" in codes(load([host("aten::mm", 0, 10), launch(2, 1)]))


def test_lightning_runs_the_whole_step_inside_the_optimizers(load):
    def node(start, name, number):
        args = {"Sequence number": number, "Fwd thread id": 1}
        return host(name, start, 5, tid=2, **args)

    events = [host("Optimizer.step#Adam.step", 0, 100, "user_annotation")]
    events += [host("[pl][module]torch.nn.Linear: encoder.0", 1, 10, "user_annotation")]
    events += [host("aten::mm", 2, 5, **{"Sequence number": 8}), node(30, "MmBackward0", 8)]
    snapshot = load([*events, host("aten::sqrt", 60, 5), host("aten::add", 110, 5)])
    assert [(op.type, op.phase, op.layer) for op in snapshot.ops] == [
        ("aten::mm", "forward", "encoder/0"),
        ("MmBackward0", "backward", "encoder/0"),
        ("aten::sqrt", "optimizer", None),
        ("aten::add", "other", None),
    ]


def test_the_profiler_before_2021_is_read(load):
    place = {"ph": "X", "pid": "CPU functions", "tid": 1}
    events = [
        place | {"name": n, "ts": 10 * i, "dur": 5} for i, n in enumerate(["mm", "MmBackward"])
    ]
    assert [(op.type, op.phase) for op in load(events).ops] == [
        ("mm", "forward"),
        ("MmBackward", "backward"),
    ]
