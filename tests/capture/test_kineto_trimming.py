"""What a GPU adds to PyTorch's trace, by hand. Its trimming needs no PyTorch."""

import gzip
import json

import pytest

from tb_opgraph.capture.notes.out_of_memory import requested_bytes
from tb_opgraph.capture.pytorch.trimming import TrimmedTrace

KERNEL = {
    "device": 0, "stream": 7, "grid": [4, 1, 1], "block": [256, 1, 1], "shared memory": 1024,
    "registers per thread": 96,
}  # fmt: skip
COLLECTIVE = {
    "Collective name": "allreduce", "In msg nelems": 512, "Out msg nelems": 512, "dtype": "Float",
    "Group size": 8, "Process Group Name": "0",
}  # fmt: skip
PRIVATE = {"Process Group Description": "PRIVATE"}
WAIT = {"cuda_sync_kind": "Stream Wait Event", "wait_on_stream": 7, "wait_on_cuda_event_id": 3}
CALLS = ["cudaMalloc", "cudaFree", "cudaEventRecord", "cudaStreamSynchronize"]


def event(cat, name, ts, dur=1, args=None, **more):
    fields = {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": 1, "ts": ts, "dur": dur}
    return fields | {"args": (args or {}) | more}


def step(number):
    start, link = 100 * number, 10 * number
    return [
        event("user_annotation", f"opgraph_step#{number}", start, 90),
        event("cpu_op", "aten::mm", start + 1, 5, {"Input Dims": [[2, 3], [3, 4]]}),
        event("cuda_driver", "cuLaunchKernel", start + 2, correlation=link),
        event("overhead", "Lazy Function Loading", start + 2),
        event("kernel", "gemm", start + 95, 30, KERNEL, correlation=link),
        event("cpu_op", "record_param_comms", start + 10, 9, COLLECTIVE),
        event("user_annotation", "nccl:all_reduce", start + 11, 7),
        event("cuda_runtime", "cudaStreamWaitEvent", start + 12, correlation=link + 1),
        event("cuda_sync", "Stream Wait Event", start + 12, 1, WAIT, correlation=link + 1),
        event("cuda_runtime", "cudaLaunchKernelExC", start + 14, correlation=link + 2),
        event("kernel", "ncclDevKernel", start + 130, 9, COLLECTIVE, correlation=link + 2),
        *(
            event("cuda_runtime", c, start + 30 + i, correlation=link + 3)
            for i, c in enumerate(CALLS)
        ),
    ]


def trace_text(events):
    header = {"schemaVersion": 1, "deviceProperties": [{"name": "H100"}], "host_name": "node3"}
    return json.dumps(header | {"traceEvents": events, "traceName": "/PRIVATE"}).encode()


def trimmed(text, steps=2, **options):
    ranks = {"backend": "nccl", "rank": 3, "world_size": 8}
    trace = TrimmedTrace(text, ["whole"] * steps, ranks, **options)
    return trace, json.loads(gzip.decompress(trace.serialize()))


def by_time(events):
    return sorted(
        (e["ts"], e["name"], json.dumps(e.get("args", {}), sort_keys=True)) for e in events
    )


def test_all_that_a_replay_needs_is_kept_and_no_text_of_the_users():
    events = [*step(1), *step(2)]
    given = [e | {"args": e["args"] | PRIVATE} if "dtype" in e["args"] else e for e in events]
    given.append(event("user_annotation", "PRIVATE", 150))
    given.append(event("gpu_user_annotation", "PRIVATE", 150))
    trace, kept = trimmed(trace_text(given))
    assert by_time(kept.pop("traceEvents")) == by_time(events)
    assert kept == {
        "schemaVersion": 1,
        "deviceProperties": [{"name": "H100"}],
        "distributedInfo": {"backend": "nccl", "rank": 3, "world_size": 8},
        "host_name": "node3",
    }
    assert trace.has_kernels


@pytest.mark.parametrize("written", [b"", b"7,75", b"inf"])
def test_kinetos_invalid_json_costs_no_timing(written):
    text = trace_text([*step(1), *step(2)]).replace(b": 96", b": " + written)
    trace, kept = trimmed(text)
    assert (trace.step_count, len(kept["traceEvents"])) == (2, 2 * len(step(1)))


def test_steps_after_the_kernels_buffer_ran_full_are_left_out():
    unrecorded = [each for each in step(3) if each["cat"] in ("cpu_op", "user_annotation")]
    events = [*step(1), *step(2), *unrecorded]
    trace, _ = trimmed(trace_text(events), steps=3, was_buffer_full=True)
    assert (trace.step_count, trace.is_cut_short) == (1, True)


@pytest.mark.parametrize(
    ("message", "size"),
    [
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 20.50GiB.", 41 << 29),
        ("CUDA out of memory. Tried to allocate 2.00 MiB. GPU 0 has", 2 << 20),
        ("Out of memory allocating 512 bytes.", 512),
        ("out of memory", None),
    ],
)
def test_the_size_that_an_allocator_was_asked_for(message, size):
    assert requested_bytes(message) == size
