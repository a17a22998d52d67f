import pytest
from msgspec.structs import replace

from tb_opgraph.analysis.some_steps import one_step
from tb_opgraph.model.errors import NotFoundError
from tb_opgraph.model.snapshot import Kernel
from tests.support.profiles import event, measure, xspace

TASK = "/job:localhost/replica:0/task:0"


@pytest.fixture(scope="module")
def data():
    main = [event("train", 0, 50, step_num=0), event("train", 50, 50, step_num=1)]
    main += [
        event("loop:While", 0, 20),
        event("loop/add:AddV2", 2, 3),
        event("loop/add:AddV2", 6, 4),
    ]
    main += [event("loop:While", 50, 7), event("conv:Conv2D", 60, 2)]
    copy = {"tf_op": "x:_Send", "memcpy_details": "size:8"}
    stream = [event("k", 61, 5, tf_op="conv:Conv2D"), event("k", 66, 6, tf_op="conv:Conv2D")]
    stream += [event("MemcpyH2D", at, 1, **copy) for at in (10, 12, 80)]
    threads = {"main": main, "other": [event("mul:Mul", 15, 10)]}
    return xspace({"/host:CPU": threads, "/device:GPU:0": {"Stream #1": stream}})


def figures(snapshot, name):
    timing = snapshot.ops_by_name[name].timing
    return timing.count, timing.total_us, timing.self_us


def busy(snapshot):
    return {
        device.name.rpartition("device:")[2]: device.step_busy_us for device in snapshot.devices
    }


def test_self_time_and_busy_time(data):
    snapshot = measure(data)
    assert figures(snapshot, "loop") == (2, 27, 20)
    assert busy(snapshot) == {"CPU:0": (25, 7), "GPU:0": (2, 12)}


def test_logical_cpus_come_from_the_graph(data):
    snapshot = measure(data, devices={"mul": f"{TASK}/device:CPU:1"})
    assert snapshot.ops_by_name["mul"].device == f"{TASK}/device:CPU:1"
    assert snapshot.ops_by_name["loop"].device == f"{TASK}/device:CPU:0"
    assert busy(snapshot) == {"CPU:0": (20, 7), "CPU:1": (10, 0), "GPU:0": (2, 12)}


def test_one_step(data):
    whole = measure(data)
    first, second = one_step(whole, 0), one_step(whole, 1)
    assert [figures(first, name) for name in ("loop", "loop/add", "conv")] == [
        (1, 20, 13),
        (2, 7, 7),
        (0, 0, 0),
    ]
    assert figures(second, "conv") == (1, 11, 11)
    assert list(second.ops_by_name["conv"].timing.kernels) == [Kernel("k", 2, 11)]
    assert [(t.count, t.total_bytes, t.total_us) for t in first.transfers] == [(2, 16, 2)]
    assert (second.steps, busy(second)) == ([whole.steps[1]], {"CPU:0": (7,), "GPU:0": (12,)})
    assert second.timeline.trace.step.tolist() == [0] * 5
    assert figures(whole, "loop") == (2, 27, 20)


def test_one_step_of_an_export_knows_only_self_time(data):
    step = one_step(replace(measure(data), timeline=None), 1)
    assert figures(step, "loop") == (None, None, 7)
    assert [(t.count, t.total_bytes, t.total_us) for t in step.transfers] == [(None, None, None)]


@pytest.mark.parametrize("index", [-1, 2])
def test_a_step_that_is_not_there(data, index):
    with pytest.raises(NotFoundError, match="2 profiled steps"):
        one_step(measure(data), index)
