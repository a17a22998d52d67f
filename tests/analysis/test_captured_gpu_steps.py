"""What `record` wrote on an H200, against a wall clock that ran before it in the same process."""

import pytest

import tb_opgraph
from tests.support.gpu_logs import clocked_us, on_a_gpu

JOBS = "captured_small", "captured_float32", "jax_captured"


@pytest.mark.parametrize("job", JOBS)
def test_the_step_time_is_the_wall_clocks_also_where_the_host_sets_the_pace(job):
    snapshot = on_a_gpu(job)
    assert snapshot.step_us == pytest.approx(clocked_us(job), rel=0.06)
    assert sum(snapshot.step_us_by_part.values()) == pytest.approx(snapshot.step_us)
    assert sum(snapshot.history.steps) == 120


@pytest.mark.parametrize("job", JOBS)
def test_kernels_have_their_layers_and_memory_is_the_gpus(job):
    snapshot = on_a_gpu(job)
    products = [
        op for op in snapshot.ops if op.kind == "matmul" and op.timing and op.timing.kernels
    ]
    assert {(op.phase, bool(op.layer)) for op in products} == {
        ("forward", True),
        ("backward", True),
    }
    assert "GPU:0" in snapshot.memory[0].device
    assert snapshot.history.is_on_accelerator


def test_a_host_that_only_the_profiler_slowed_hides_no_saving():
    snapshot = on_a_gpu("captured_float32")
    gain = clocked_us("captured_float32") - clocked_us("captured_tf32")
    assert snapshot.findings[0].code == "float32_matmuls"
    assert snapshot.findings[0].saves_us == pytest.approx(gain, abs=0.2 * snapshot.step_us)
    assert tb_opgraph.what_if(snapshot, parts={"compute": 0}).predicted_us < snapshot.step_us / 2
