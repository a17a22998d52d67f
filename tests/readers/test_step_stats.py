import pytest
from tensorboard.compat.proto.step_stats_pb2 import StepStats

from tb_opgraph.readers.profiles import read_profile
from tb_opgraph.readers.step_stats import read_step_stats
from tests.support.profiles import codes, self_times, snapshot_of

TASK = "/job:localhost/replica:0/task:0"


@pytest.fixture(scope="module")
def traced_runs(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        x = v1.placeholder("float32", (64, 64), name="x")
        with tf.device("/cpu:1"):
            y = tf.matmul(x, x, name="product")
        total = tf.reduce_sum(y, name="total")
        options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)
        runs = [v1.RunMetadata(), v1.RunMetadata()]
        with v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
            for run in runs:
                session.run(total, {x: [[1.0] * 64] * 64}, options=options, run_metadata=run)
    return [run.step_stats for run in runs]


def test_a_session_run(traced_runs):
    steps = [("first", traced_runs[0]), ("empty", StepStats()), ("second", traced_runs[1])]
    snapshot = snapshot_of(read_step_stats(steps))
    expected = [
        node.all_end_rel_micros
        for stats in traced_runs
        for device in stats.dev_stats
        for node in device.node_stats
        if node.node_name == "product" and device.device.startswith(TASK)
    ]
    op = snapshot.ops_by_name["product"]
    assert [step.name for step in snapshot.steps] == ["first", "second"]
    assert (op.device, op.timing.count) == (f"{TASK}/device:CPU:1", 2)
    assert "MatMul" in op.type
    assert op.timing.step_self_us.tolist() == expected
    assert op.peak_memory_bytes >= 64 * 64 * 4


def test_a_timeline_gives_the_times_of_its_step_stats(traced_runs):
    from tensorflow.python.client.timeline import Timeline

    text = Timeline(traced_runs[0]).generate_chrome_trace_format(show_memory=True)
    from_json = snapshot_of(read_profile([("timeline.json", text.encode())]))
    from_proto = snapshot_of(read_step_stats([("step", traced_runs[0])]))
    assert self_times(from_json) == self_times(from_proto)
    assert len(from_json.steps) == 1


def gpu_stats(tracks):
    stats = StepStats()
    launch = ("d/MatMul", "[GPU_0_bfc 1MB] d/MatMul = MatMul(a, b)", 0, 9)
    for device, nodes in {f"{TASK}/device:GPU:0": [launch], **tracks}.items():
        entry = stats.dev_stats.add(device=device)
        for name, label, start, duration in nodes:
            entry.node_stats.add(
                node_name=name,
                timeline_label=label,
                all_start_micros=start,
                all_end_rel_micros=duration,
            )
    return snapshot_of(read_step_stats([("step", stats)]))


@pytest.mark.parametrize(
    ("name", "label", "copy_stream"),
    [
        ("d/MatMul:MatMul", "", "stream:14"),
        ("d/MatMul:MatMul#id=1,device=GPU:0#@@sgemm", "", None),
        ("d/MatMul:MatMul", "sgemm regs:8 grid:1,1,1", "stream:14<MemcpyH2D>"),
        ("sgemm", "sgemm regs:8@@d/MatMul:MatMul#id=1#", "stream:14<MemcpyHtoD>"),
    ],
)
def test_gpu_work_counts_once(name, label, copy_stream):
    kernels = [(name, label, 10, 30), (name, label, 40, 5)]
    copies = [("edge_1_x", "MemcpyHtoD 256 bytes", 2, 3)]
    tracks = {"stream:all": kernels, "stream:7": kernels, "memcpy": copies}
    tracks |= {copy_stream: copies} if copy_stream else {}
    host = {"/host:CPU": [("cuLaunchKernel", "", 1, 4)]}
    snapshot = gpu_stats(
        {f"/device:GPU:0/{track}": nodes for track, nodes in tracks.items()} | host
    )
    op = snapshot.ops_by_name["d/MatMul"]
    assert self_times(snapshot) == {"d/MatMul": 35, "edge_1_x": 3}
    assert (op.device, op.timing.count, op.timing.launch_us) == (f"{TASK}/device:GPU:0", 1, 9)
    assert [kernel.name for kernel in op.timing.kernels] == ["sgemm"] * ("sgemm" in name + label)
    (copy,) = snapshot.transfers
    assert (copy.source, copy.destination, copy.total_bytes) == (
        f"{TASK}/device:CPU:0",
        op.device,
        256,
    )


def test_launches_without_kernels_are_reported():
    snapshot = gpu_stats({})
    assert (codes(snapshot), snapshot.ops[0].timing.launch_us) == (["no_kernel_times"], 9)
