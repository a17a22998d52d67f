"""Whatever a trace holds, it gives a clear error or a snapshot whose figures add up."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tb_opgraph
from tb_opgraph.model.errors import LogError
from tests.support.event_files import show_everywhere

NAMES = [
    "aten::mm", "aten::conv2d", "aten::convolution", "aten::convolution_backward", "aten::add_",
    "aten::to", "aten::ones_like", "MmBackward0", "autograd::engine::evaluate_function: A",
    "torch::autograd::AccumulateGrad", "ProfilerStep#1", "ProfilerStep#2", "nn.Module: A_0",
    "nn.Module: ", "enumerate(DataLoader)#x", "Optimizer.step#A", "gloo:all_reduce", "dynamo",
    "CompiledFunction", "## Call CompiledFxGraph x ##", "opgraph_callback#A", "cudaLaunchKernel",
    "ncclKernel", "Memcpy HtoD", "[memory]", "", "a/b:1@c", "mm_1",
]  # fmt: skip
CATEGORIES = ["cpu_op"] * 4 + ["user_annotation", "cuda_runtime", "kernel", "gpu_memcpy"]
numbers = st.integers(-1, 4) | st.sampled_from([1e300, 2**64, "7", None])
shapes = st.lists(st.lists(st.integers(0, 3) | st.just(2**70), max_size=4), max_size=4)
KEYS = ["Sequence number", "Fwd thread id", "External id", "correlation", "device", "bytes"]
KEYS += ["Bytes", "Addr", "Total Allocated", "Device Type", "Device Id"]
events = st.fixed_dictionaries(
    {
        "ph": st.just("X"),
        "cat": st.sampled_from(CATEGORIES),
        "name": st.sampled_from(NAMES),
        "pid": st.just(1),
        "tid": st.integers(1, 2),
        "ts": st.integers(0, 40),
        "dur": st.integers(-1, 25),
        "args": st.fixed_dictionaries(
            {},
            optional=dict.fromkeys(KEYS, numbers)
            | {
                "Input Dims": shapes,
                "Concrete Inputs": st.lists(st.sampled_from(["[0]", "[2]", "False"])),
            },
        ),
    }
)


def snapshot_of(*texts):
    try:
        with tempfile.TemporaryDirectory() as folder:
            (session := Path(folder, "plugins", "profile", "one")).mkdir(parents=True)
            for rank, text in enumerate(texts):
                (session / f"worker{rank}.trace.json").write_bytes(text)
            return tb_opgraph.load(folder)
    except LogError as error:
        assert "trace.json" in str(error) or "no profile" in str(error)
        return None


def check(snapshot):
    names = snapshot.ops_by_name
    assert len(names) == len(snapshot.ops)
    assert {name for op in snapshot.ops for name in (op.parent, op.forward_op)} <= {None, *names}
    assert all(op.timing.self_us >= 0 for op in snapshot.ops)
    snapshot.deferred_memory()
    if snapshot.deferred_graph:
        answer = tb_opgraph.what_if(snapshot, parts={"compute": 0.5})
        assert 0 <= answer.predicted_us <= answer.step_us + 1e-3
    show_everywhere(snapshot)


@settings(max_examples=100)
@given(st.lists(st.lists(events, min_size=1, max_size=25), min_size=1, max_size=2))
def test_no_kernels_time_is_lost_or_counted_twice(ranks):
    texts = [json.dumps({"schemaVersion": 1, "traceEvents": each}).encode() for each in ranks]
    if (snapshot := snapshot_of(*texts)) is None:
        return
    check(snapshot)
    if len(ranks) == 1:
        work = [e for each in ranks for e in each if e["cat"] in ("kernel", "gpu_memcpy")]
        total = sum(max(e["dur"], 0) for e in work if not e["name"].startswith(("nn.", "[memory")))
        kernels = [kernel for op in snapshot.ops for kernel in op.timing.kernels]
        of_no_step = snapshot.timeline.trace.leftovers.duration_us.sum()
        assert sum(kernel.total_us for kernel in kernels) + of_no_step == pytest.approx(total)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 60), st.binary(max_size=3)), max_size=8))
def test_damaged_bytes(text_of, changes):
    text = text_of("two_optimizers")
    for share, removed, added in changes:
        place = int(share * len(text))
        text = text[:place] + added + text[place + removed :]
    if (snapshot := snapshot_of(text)) is not None:
        check(snapshot)
