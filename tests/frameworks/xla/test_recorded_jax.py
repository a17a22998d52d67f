"""Profiles that JAX recorded: the project's own, whole and damaged, and other people's."""

import base64
import gzip
import json
import pathlib
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tb_opgraph
from tb_opgraph.capture.xplane.xspace import parse_space
from tb_opgraph.model.capture import CaptureNotes
from tb_opgraph.model.graph import LoggedGraph
from tb_opgraph.readers.profiles import read_profile
from tb_opgraph.readers.xla.module import read_program
from tests.support.snapshots import build_snapshot

FOLDER = pathlib.Path(__file__).parent
RECORDED = gzip.decompress((FOLDER / "recurrent.xplane.pb.gz").read_bytes())
(PROGRAM,) = (
    entry.value.stats[0].bytes_value
    for plane in parse_space(RECORDED).planes
    for entry in plane.event_metadata
    if plane.name == b"/host:metadata"
)


@pytest.fixture(scope="module")
def snapshot():
    return build_snapshot("run", "profile", None, read_profile([("h.xplane.pb", RECORDED)]))


def total_by(snapshot, key, value):
    totals = Counter()
    for op in snapshot.ops:
        totals[key(op)] += value(op) or 0
    return dict(+totals)


def self_us(op):
    return op.timing and op.timing.self_us


def test_a_scan_counts_each_turn(snapshot):
    entry, cell = 2 * 24 * 7 * 8 * 48, 7 * 2 * 24 * 48 * 48
    assert total_by(snapshot, lambda op: (op.layer, op.phase), lambda op: op.step_flops) == {
        ("entry", "forward"): entry,
        ("entry", "backward"): entry,
        ("cell", "forward"): cell,
        ("cell", "backward"): 2 * cell,
    }
    assert {snapshot.ops_by_name[op.parent].kind for op in snapshot.ops if op.parent} == {"loop"}


def test_optax_is_the_optimizer(snapshot):
    assert total_by(snapshot, lambda op: op.phase, self_us).keys() == {
        "forward", "backward", "optimizer",
    }  # fmt: skip
    weights = {v.name: v.parameters for v in snapshot.variables if v.status == "updated"}
    assert weights == {
        "params/cell/b": 48, "params/cell/w": 2304, "params/entry/b": 48, "params/entry/w": 384,
    }  # fmt: skip


def test_memory_is_the_compilers_plan(snapshot):
    (memory,) = snapshot.memory
    assert memory.peak_bytes == json.loads((FOLDER / "recurrent.json").read_text())["planned_bytes"]
    # The state before each turn, for the gradient of the cell's weights.
    assert memory.held_for_backward_bytes >= 7 * 24 * 48 * 4


def test_an_export_keeps_the_kinds(snapshot, tmp_path):
    (path := tmp_path / "export.json").write_text(json.dumps(tb_opgraph.to_dict(snapshot)))
    assert [op.kind for op in tb_opgraph.load(path).ops] == [op.kind for op in snapshot.ops]


@given(st.randoms(use_true_random=True))
def test_a_damaged_program_is_read_as_far_as_it_goes_or_not_at_all(random):
    data = bytearray(PROGRAM)
    # Small numbers are ids, sizes and indices, and changing those keeps the encoding valid.
    for place in random.sample([n for n, byte in enumerate(data) if 0 < byte < 8], 2):
        data[place] = random.randrange(128)
    program = read_program(bytes(data))
    notes = CaptureNotes(framework="jax", details={"program": base64.b64encode(data).decode()})
    snapshot = build_snapshot("run", "graph", LoggedGraph(notes=notes), None)
    assert bool(snapshot.ops) == (program is not None)
    assert len(snapshot.ops_by_name) == len(snapshot.ops)
    assert all(memory.peak_bytes > 0 for memory in snapshot.memory)


def test_runs_that_a_tpu_gets_late_are_the_steps(real_logs):
    snapshot = tb_opgraph.load(real_logs / "jax-tpu-deferred")
    walls = [step.wall_us for step in snapshot.steps]
    assert len(walls) == 100 and min(walls) > 0.5e6 and max(walls) < 1.1e6
    times = total_by(snapshot, lambda op: (op.device, op.type, op.kind), self_us)
    assert times["/device:TPU:0", "add", "compute"] == pytest.approx(2_367_039, abs=1)
    assert times["/device:TPU:0", "copy-done", "wait"] == pytest.approx(76_048_366, abs=1)


def test_products_on_a_gpu_have_flops_and_pairs(real_logs):
    snapshot = tb_opgraph.load(real_logs / "jax-attention-gpu")
    flops = total_by(snapshot, lambda op: op.phase, lambda op: op.step_flops)
    assert flops == {"forward": 2 * 2 * 4096 * 2048 * 6144, "backward": 4 * 2 * 4096 * 2048 * 6144}
    heavy = [op for op in snapshot.ops if op.flops or "fused_attn" in op.type]
    pairs = Counter(op.forward_op for op in heavy if op.phase == "backward")
    assert sorted(pairs.values()) == [1, 1, 2, 2]
    assert "uncounted_flops" in {finding.code for finding in snapshot.findings}


def test_a_convolution_by_cudnn(real_logs):
    snapshot = tb_opgraph.load(real_logs / "jax-gpu-partly-recorded")
    (convolution,) = (op for op in snapshot.ops if op.kind == "matmul")
    assert convolution.flops == 2 * (34 * 31 * 53 * 5120) * (16 * 2 * 2)
    assert convolution.inputs == ["x:0", "kernel:0"]
    assert total_by(snapshot, lambda op: op.phase, self_us)["forward"] / 5 == pytest.approx(
        717.3, abs=0.05
    )


@pytest.mark.parametrize("log", ["attention-gpu", "gpu-partly-recorded", "tpu-deferred"])
def test_no_advice_is_tensorflows(real_logs, log):
    for finding in tb_opgraph.load(real_logs / f"jax-{log}").findings:
        assert not any(word in finding.fix for word in ("tf.", "jit_compile", "TensorFlow"))
