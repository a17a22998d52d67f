"""GPUs, TPUs and several hosts. None can run here, so these profiles are made by hand."""

import pytest

import tb_opgraph
from tb_opgraph.model.snapshot import Kernel, Transfer
from tb_opgraph.readers.profiles import preview_profile, read_profile
from tests.support.profiles import (
    Event,
    call,
    codes,
    eager,
    event,
    hlo_module,
    measure,
    self_times,
    time_by_device,
    xspace,
)

CPU, GPU = "/device:CPU:0", "/device:GPU:0"


def gpu_steps():
    """Two steps. The host runs ahead, so the first one's kernels run during the second."""
    main, worker, compute, copies = [], [], [], []
    for step, at in enumerate((0, 100)):
        main += [event("train", at, 90, step_num=step), call("__inference_step_1", at + 1, 80)]
        worker += [
            event("net/MatMul:MatMul", at + 10, 20),
            event("cuLaunchKernel", at + 11, 2, correlation_id=step * 10 + 1),
            event("cuLaunchKernel", at + 15, 2, correlation_id=step * 10 + 2),
            event("net/Shape:Shape", at + 40, 1),
            event("x/_1:_Send", at + 50, 3),
            event("cuMemcpyHtoDAsync", at + 51, 1, correlation_id=step * 10 + 3),
        ]
        op, ran = {"tf_op": "net/MatMul:MatMul"}, 120 + step * 200
        compute += [
            event("sgemm", ran, 150, correlation_id=step * 10 + 1, **op),
            event("reduce", ran + 150, 10, correlation_id=step * 10 + 2),
        ]
        details = {
            "memcpy_details": "kind_src:pinned size:4096 dest:0 async:1",
            "tf_op": "x/_1:_Send",
        }
        copies.append(event("MemcpyH2D", ran + 5, 4, correlation_id=step * 10 + 3, **details))
    derived = {
        "TensorFlow Ops": [event("net/MatMul:MatMul", 120, 360)],
        "Steps": [event("0", 0, 999)],
    }
    return {
        "/host:CPU": {"python": main, "tf_Compute": worker},
        GPU: {"Stream #1(Compute)": compute, "Stream #2(MemcpyH2D)": copies, **derived},
        "/device:GPU:1": {},
    }


def test_kernel_time_is_the_ops_time_and_launch_time_is_apart():
    snapshot = measure(xspace(gpu_steps()))
    op = snapshot.ops_by_name["net/MatMul"]
    timing = op.timing
    assert (op.device, timing.count, timing.total_us, timing.launch_us) == (GPU, 2, 320, 40)
    assert list(timing.kernels) == [Kernel("sgemm", 2, 300), Kernel("reduce", 2, 20)]
    assert time_by_device(snapshot) == {GPU: 328, CPU: 2}
    assert snapshot.transfers == [Transfer(CPU, GPU, None, "x/_1", 2, 8192, 8)]
    assert not snapshot.findings


def test_kernels_belong_to_the_step_that_launched_them():
    snapshot = measure(xspace(gpu_steps()))
    assert snapshot.ops_by_name["net/MatMul"].timing.step_self_us.tolist() == [160, 160]
    assert [(step.start_us, step.wall_us) for step in snapshot.steps] == [(0, 280), (280, 200)]
    assert {d.name: d.step_busy_us for d in snapshot.devices} == {CPU: (1, 1), GPU: (160, 160)}


def test_the_graphs_placement_turns_host_time_into_launch_time():
    task = "/job:localhost/replica:0/task:0"
    snapshot = measure(xspace(gpu_steps()), devices={"net/Shape": task + GPU})
    timing = snapshot.ops_by_name["net/Shape"].timing
    assert (timing.count, timing.self_us, timing.launch_us) == (2, 0, 2)
    assert {op.device for op in snapshot.ops} == {task + GPU}
    assert snapshot.transfers[0].source == task + CPU


def load_hosts(folder, **hosts):
    (session := folder / "plugins" / "profile" / "one").mkdir(parents=True)
    for name, data in hosts.items():
        (session / f"{name}.xplane.pb").write_bytes(data)
    return tb_opgraph.load(folder)


def test_hosts_are_ranks_that_share_their_ops_and_steps(tmp_path):
    data = xspace(gpu_steps())
    snapshot = load_hosts(tmp_path, a=data, b=data)
    assert [(rank.rank, rank.host) for rank in snapshot.ranks] == [(0, "a"), (1, "b")]
    assert time_by_device(snapshot) == {GPU: 328, CPU: 2}
    assert [step.name for step in snapshot.steps] == ["train 0", "train 1"]
    product = snapshot.ops_by_name["net/MatMul"]
    assert (product.timing.count, product.timing.launch_us, product.spread.rank_count) == (2, 40, 2)


def test_a_launch_is_in_a_lane_of_the_device_that_it_feeds():
    profile = read_profile([("a.xplane.pb", xspace(gpu_steps()))])
    assert profile.launcher.max() >= 0
    for row, launcher in enumerate(profile.launcher):
        if launcher >= 0:
            assert (
                profile.lanes[profile.lane[launcher]].device
                == profile.lanes[profile.lane[row]].device
            )


def test_a_host_without_steps_does_not_disturb_the_others(tmp_path):
    server = xspace(
        {
            "/host:CPU": {
                "t": [
                    event("w/Apply:ResourceApplyAdam", 5, 5),
                    event("w/Apply:ResourceApplyAdam", 105, 5),
                ]
            }
        }
    )
    snapshot = load_hosts(tmp_path, ps=server, worker=xspace(gpu_steps()))
    assert [(step.name, step.wall_us) for step in snapshot.steps] == [
        ("train 0", 280),
        ("train 1", 200),
    ]
    assert snapshot.ops_by_name["w/Apply"].timing.step_self_us.tolist() == [5, 5]
    assert "no_steps" not in codes(snapshot)


def test_a_broken_host_is_a_finding(tmp_path):
    data = xspace(gpu_steps())
    snapshot = load_hosts(tmp_path, a=data, b=data[:-9])
    (finding,) = (each for each in snapshot.findings if each.code == "unread_profile_file")
    assert "b.xplane.pb" in finding.message
    assert (snapshot.profiled_steps, snapshot.missing_ranks) == (2, [1])


def test_an_empty_gpu_plane_and_the_profilers_errors_are_reported():
    snapshot = measure(xspace(gpu_steps() | {GPU: {}}, errors=["CUPTI_ERROR_NOT_INITIALIZED"]))
    assert codes(snapshot) == ["no_kernel_times", "profiler_error"]


@pytest.mark.parametrize(
    "stats",
    [
        {"level 0": "a/Relu:Relu"},
        {"annotation": "a/Relu:Relu#shape=(f[1])#::cudnn"},
        {"tf_op": "a/Relu:Relu#id=3#"},
    ],
)
def test_older_ways_to_name_a_kernels_op(stats):
    snapshot = measure(xspace({GPU: {"Stream #7": [Event("k", 0, 5, stats)]}}))
    assert self_times(snapshot) == {"a/Relu": 5}


def test_kernels_of_eager_ops_are_eager():
    host = [eager("Mul", 0, 9), event("Mul:Mul", 1, 6), event("launch", 2, 1, correlation_id=1)]
    stream = [event("k", 20, 5, correlation_id=1, tf_op="Mul:Mul")]
    profile = read_profile(
        [("h.xplane.pb", xspace({"/host:CPU": {"t": host}, GPU: {"Stream #1": stream}}))]
    )
    assert [(x.name, x.kind, x.eager) for x in profile.labels] == [
        ("Mul", "launch", True),
        ("Mul", "kernel", True),
    ]
    assert profile.launcher.tolist() == [-1, 0]


def module():
    return hlo_module(
        ("copy.1", "copy", None),
        ("fusion.1", "fusion", "d/Relu:Relu", ["copy.1"], [
            ("p", "parameter", "x:_Arg"),
            ("dot.1", "dot", "d/MatMul:MatMul"),
            ("add.1", "add", "d/BiasAdd:BiasAdd"),
            ("max.1", "maximum", "d/Relu:Relu"),
        ]),
        ("fusion.2", "fusion", None, [], [
            ("mul.1", "multiply", "adam/Mul:Mul"),
            ("sub.1", "subtract", "adam/Sub:Sub"),
            ("bitcast.1", "bitcast", "adam/Reshape:Reshape"),
        ]),
        ("custom-call.1", "custom-call", "c/Conv2D:Conv2D"),
    )  # fmt: skip


def xla_gpu(programs):
    def kernel(name, instruction, start, duration):
        cluster = {"tf_op": "StatefulPartitionedCall:StatefulPartitionedCall", "hlo_module": "m"}
        return event(name, start, duration, hlo_op=instruction, program_id=7, **cluster)

    host = [
        call("__inference_f_1", 0, 50),
        event("StatefulPartitionedCall:StatefulPartitionedCall", 1, 40),
    ]
    stream = [
        kernel("copy_1", "copy.1", 10, 1),
        kernel("fusion_1", "fusion.1", 11, 8),
        kernel("fusion_2", "command_buffer", 20, 2),
        kernel("im2col", "custom-call.1", 22, 3),
        kernel("gemm", "custom-call.1", 25, 4),
    ]
    return xspace({"/host:CPU": {"t": host}, GPU: {"Stream #1": stream}}, programs)


def test_xla_time_goes_to_the_ops_of_the_right_module():
    data = xla_gpu({"m(3)": hlo_module(("fusion.1", "add", "old:Add")), "m(7)": module()})
    snapshot = measure(data)
    assert self_times(snapshot) == {
        "StatefulPartitionedCall": 0,
        "d/MatMul": 9,
        "adam/Sub": 2,
        "c/Conv2D": 7,
    }
    assert {op.timing.count for op in snapshot.ops} == {1}
    assert snapshot.ops_by_name["StatefulPartitionedCall"].timing.launch_us == 40
    assert not snapshot.findings
    (fusion,) = (x for x in snapshot.timeline.trace.labels if x.kernel == "fusion.1")
    assert fusion.members == (("d/BiasAdd", "BiasAdd"), ("d/Relu", "Relu"))
    assert fusion.function == "__inference_f_1"
    assert "d/BiasAdd" in preview_profile([("h.xplane.pb", data)]).op_names


@pytest.mark.parametrize("programs", ["absent", "damaged", "of another compilation"])
def test_without_the_module_instructions_keep_their_own_names(programs):
    choices = {"damaged": {"m(7)": b"\xff"}, "of another compilation": {"m(3)": module()}}
    snapshot = measure(xla_gpu(choices.get(programs)))
    assert self_times(snapshot)["fusion.1"] == 8
    assert codes(snapshot) == ["xla_unnamed_time"]


def tpu_core(delay):
    lines = {
        "Steps": [],
        "XLA Modules": [],
        "XLA Ops": [],
        "Framework Ops": [],
        "Async XLA Ops": [],
    }
    for step in range(3):
        at = step * 100 + delay
        lines["Steps"].append(event(str(step), at, 90))
        lines["XLA Modules"].append(event("jit_step(5)", at, 90, run_id=step + 1))
        lines["XLA Ops"] += [
            Event("%while.1 = (f32[]) while(%t)", at, 50, {}, {"tf_op": "jit(step)/while:"}),
            Event(
                "fusion.4",
                at + 5,
                40,
                {},
                {"tf_op": "jit(step)/jit(main)/transpose(jvp(d))/dot_general:"},
            ),
        ]
        lines["Framework Ops"].append(event("d:dot_general", at, 50))
        lines["Async XLA Ops"].append(event("copy-start", at, 70))
    return lines


@pytest.mark.parametrize("host_enqueues", [False, True])
def test_tpu_cores(host_enqueues):
    host = []
    for step in range(3):
        host.append(event("PjitFunction(step)", step * 2, 1))
        if host_enqueues:
            host.append(event("DoEnqueueProgram", step * 2, 1, run_id=step + 1))
    planes = {
        "/host:CPU": {"t": host},
        "/device:TPU:0": tpu_core(12),
        "/device:TPU:1": tpu_core(10),
    }
    snapshot = measure(xspace(planes | {"/device:TPU:0 SparseCore 0": tpu_core(0)}))
    assert time_by_device(snapshot) == {"/device:TPU:0": 150, "/device:TPU:1": 150}
    for name in ("transpose(jvp(d))/dot_general", "transpose(jvp(d))/dot_general@TPU:1"):
        op = snapshot.ops_by_name[name]
        assert (op.type, op.timing.step_self_us.tolist()) == ("dot_general", [40, 40, 40])


def test_another_kind_of_device_is_named():
    snapshot = measure(xspace(gpu_steps() | {"/device:NPU:0": {"queue": [event("k", 0, 1)]}}))
    assert codes(snapshot) == ["unread_device"]
    assert "/device:NPU:0" in snapshot.findings[0].message


def test_copying_its_input_does_not_move_an_eager_op_to_the_gpu():
    host = [eager("WriteSummary", 0, 9), event("cuMemcpy", 2, 1, correlation_id=1)]
    stream = [event("MemcpyD2H", 3, 2, correlation_id=1, memcpy_details="size:4")]
    snapshot = measure(xspace({"/host:CPU": {"t": host}, GPU: {"Stream #1": stream}}))
    assert time_by_device(snapshot) == {CPU: 9, GPU: 2}


def test_host_events_of_a_gpu_program_are_launches():
    stats = {"hlo_op": "command_buffer", "hlo_module": "m"}
    host = [event("Thunk", 0, 50, **stats), event("cuGraphLaunch", 1, 9, correlation_id=1, **stats)]
    stream = [event("fusion_1", 20, 2, correlation_id=1, **stats)]
    planes = {"/host:CPU": {"t": host}, GPU: {"Stream #1": stream}}
    snapshot = measure(xspace(planes, {"m(1)": module()}))
    assert time_by_device(snapshot) == {GPU: 2}
    assert snapshot.ops_by_name["command_buffer"].timing.launch_us == 50
    assert "xla_unnamed_time" not in codes(snapshot)
