"""Allocators' events, of GPUs that are not here and in other people's logs."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import tb_opgraph
from tb_opgraph.export.json_export import json_chunks
from tb_opgraph.logdir import Logdir
from tb_opgraph.readers.profiles import read_profile
from tb_opgraph.readers.xplane.allocations import pair_events
from tests.support.event_files import read_export
from tests.support.profiles import call, event, xspace
from tests.support.routes import Routes
from tests.support.snapshots import build_snapshot

LIMIT = 1 << 20


def allocator_event(name, at, address, size, level, allocator="GPU_1_bfc", **stats):
    sizes = {"requested_bytes": size, "allocation_bytes": max(size, 256)}
    levels = {"bytes_allocated": level, "bytes_available": LIMIT - level}
    return event(name, at, 0, allocator_name=allocator, addr=address, **sizes, **levels, **stats)


def write_profile(folder, allocator="GPU_1_bfc"):
    def made(*row, **stats):
        return allocator_event("MemoryAllocation", *row, allocator=allocator, **stats)

    def freed(*row):
        return allocator_event("MemoryDeallocation", *row, allocator=allocator)

    events = [
        call("__inference_step_1", 0, 100),
        freed(5, 9, 1024, 4096),
        event("net/dense/MatMul:MatMul", 10, 20),
        made(11, 1, 2048, 6144, tf_op="net/dense/MatMul", shape="[8,64]", data_type=1),
        made(12, 2, 8, 6400, tf_op="net/dense/MatMul", shape="[8,64]", data_type=1),
        freed(13, 2, 8, 6144),
        allocator_event("MemoryAllocation", 14, 7, 9999, 9999, "gpu_host_bfc"),
        event("gradient_tape/net/dense/MatMul:MatMul", 40, 20),
        made(41, 2, 512, 6656, tf_op="gradient_tape/net/dense/MatMul", shape="[2,64]", data_type=1),
        freed(50, 1, 2048, 4608),
    ]
    (folder / "host.xplane.pb").write_bytes(xspace({"/host:CPU": {"thread": events}}))


def test_a_profile_alone_gives_a_gpus_peak_its_limit_and_its_tensors(tmp_path):
    write_profile(tmp_path)
    snapshot = tb_opgraph.load(tmp_path)
    (memory,) = snapshot.memory
    assert (memory.device, memory.capacity_bytes) == ("/device:GPU:1", LIMIT)
    assert (memory.peak_bytes, memory.older_bytes) == (6656, 4096)
    assert (memory.held_for_backward_bytes, memory.weights_bytes) == (2048, None)
    assert [(each.layer, each.holder, each.shape) for each in memory.tensors] == [
        ("net/dense", "held", (8, 64)),
        ("net/dense", "gradients", (2, 64)),
    ]
    assert snapshot.op_peak_bytes["net/dense/MatMul"] == 2048 + 8


def test_an_allocator_that_leaves_small_blocks_out_gives_only_a_lower_bound(tmp_path):
    write_profile(tmp_path, "mklcpu")
    (memory,) = tb_opgraph.load(tmp_path).memory
    assert (memory.partial, memory.peak_bytes) == (True, 6656)
    assert memory.held_for_backward_bytes is memory.capacity_bytes is None


def test_a_snapshots_first_view_does_not_decode_the_events(tmp_path, monkeypatch):
    write_profile(tmp_path)
    decoded = []
    monkeypatch.setattr(
        "tb_opgraph.readers.xplane.space.read_allocations", lambda *log: decoded.append(log) or []
    )
    routes = Routes(Logdir.at(str(tmp_path)))
    for route in ("outline", "overview", "ops", "op_choices", "graph"):
        routes.json(route)
    assert not decoded
    assert routes.json("memory") == routes.json("memory", step=0)
    assert len(decoded) == 1


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 1)), max_size=40))
def test_blocks_are_in_use_exactly_between_their_events(toggles):
    """Addresses are reused, some blocks are older than the log, and the clock is coarse."""
    live, allocates, counts = {0, 1}, [], []
    for address, _ in toggles:
        allocates.append(address not in live)
        live ^= {address}
        counts.append(len(live))
    address, ticks = np.array(toggles, int).reshape(-1, 2).T
    blocks = pair_events(address, np.array(allocates, bool), np.cumsum(ticks).astype(float))
    moments = np.unique(np.append(blocks.start, blocks.end))
    untouched = len({0, 1} - set(address.tolist()))
    assert counts == [
        untouched + np.sum((blocks.start <= at) & (at < blocks.end))
        for at in moments[np.isfinite(moments)]
    ]


numbers = st.sampled_from([0, 1, 256, 4096, -5, 2**62, 2**63 - 1])
odd_events = st.builds(
    lambda name, at, stats: event(name, at, 0, **stats),
    st.sampled_from(["MemoryAllocation", "MemoryDeallocation"]),
    st.integers(0, 120),
    st.fixed_dictionaries(
        {"allocator_name": st.sampled_from(["GPU_0_bfc", "GPU_0_bfc", "", 7])},
        optional={
            "tf_op": st.sampled_from(["net/dense/MatMul", "", "unheard", 3]),
            "shape": st.sampled_from(["[8,8]", "[]", "[?]", 1]),
            **dict.fromkeys(["addr", "requested_bytes", "allocation_bytes"], numbers),
            **dict.fromkeys(["bytes_allocated", "bytes_available", "data_type"], numbers),
        },
    ),
)


@given(st.lists(odd_events, min_size=1, max_size=8))
def test_events_that_make_no_sense_still_give_an_export_that_opens(events):
    step = [call("__inference_step_1", 0, 100), event("net/dense/MatMul:MatMul", 10, 20)]
    data = xspace({"/host:CPU": {"thread": step, "allocator": events}})
    snapshot = build_snapshot("run", "profile", None, read_profile([("host.xplane.pb", data)]))
    again = read_export("export.json", b"".join(json_chunks(snapshot)))
    assert [each.peak_bytes for each in again.memory] == [m.peak_bytes for m in snapshot.memory]


def test_other_peoples_gpus_have_their_allocators_peaks(real_logs):
    memory = tb_opgraph.load(real_logs / "tf2-multi-gpu").memory
    assert [(each.device[-5:], each.peak_bytes, each.capacity_bytes) for each in memory] == [
        ("GPU:6", 6_210_111_488, 15_477_102_400),
        ("GPU:4", 6_208_853_760, 15_477_102_400),
        ("GPU:1", 4_013_344_768, 15_477_102_400),
    ]
