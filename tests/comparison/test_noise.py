"""The statistics, on fixed samples."""

import numpy as np
import pytest
from msgspec.structs import replace

from tb_opgraph import compare
from tb_opgraph.comparison.timing.verdicts import PER_STEP, ROW, time_change
from tb_opgraph.model.snapshot import Op
from tests.support.compare_samples import (
    CPU,
    GPU,
    JITTER,
    LAYER_US,
    captured,
    chain,
    edited,
    giving,
    noisy,
    steady,
    timing,
)

STEADY = [100, 104, 97, 101, 99, 103]


@pytest.mark.parametrize(
    ("b", "verdict"),
    [
        (STEADY, "noise"),
        ([150, 155, 148, 152], "slower"),
        ([60, 62, 61], "faster"),
        # Beyond the spread, yet less than two profiles of one model differ by.
        ([110, 111, 110, 112, 111], "noise"),
        # One stalled step neither makes a change nor hides one.
        ([100, 2000, 98, 103, 101, 100], "too_few_steps"),
        ([9000, 205, 198, 200, 202, 199], "slower"),
        ([40, 400, 90, 250, 60, 170], "too_few_steps"),
        ([0, 0, 0, 0], "faster"),
        ([500, 505], "slower"),
        ([500], "too_few_steps"),
    ],
)
def test_verdicts(b, verdict):
    assert (
        time_change(np.array(STEADY, float), np.array(b, float), ROW, PER_STEP).verdict == verdict
    )


def test_times_are_per_step_whatever_the_number_of_steps():
    time = time_change(np.array([9.0, 10, 11]), np.array([19.0, 21] * 20), ROW, PER_STEP)
    assert (time.a_us, time.b_us, time.delta_us, time.percent) == (10, 20, 10, 100)
    assert time.a_stdev_us == 1


def test_less_than_two_microseconds_is_noise():
    assert time_change(np.full(5, 0.5), np.full(5, 1.5), ROW, PER_STEP).verdict == "noise"


def profile(layer_us, seed, steps=10):
    return chain(noisy(layer_us, seed, steps))


def verdicts(comparison):
    return {row.b: row.time.verdict for row in comparison.layers}


@pytest.mark.parametrize("machine", [1, 1.4, 0.3, LAYER_US**0.2])
def test_few_layers_of_one_model_are_called_changed_though_the_machine_drifts(machine):
    rows = [
        row
        for seed in range(0, 20, 2)
        for row in compare(profile(LAYER_US, seed), profile(LAYER_US * machine, seed + 1)).layers
    ]
    assert sum(row.time.is_real for row in rows) <= 0.05 * len(rows)


@pytest.mark.parametrize("machine", [1, 1.4])
@pytest.mark.parametrize("costly", [3, 20, 39])
def test_a_layer_made_several_times_as_costly_heads_the_list(costly, machine):
    layer_us = LAYER_US * machine
    layer_us[costly] *= 4
    head = compare(profile(LAYER_US, 0), profile(layer_us, 1, steps=6)).layers[0]
    assert (head.b, head.time.verdict, head.status) == (f"net/dense_{costly}", "slower", "same")


def test_a_shift_of_all_layers_is_reported_as_such():
    comparison = compare(profile(LAYER_US, 0), profile(LAYER_US * 3, 1))
    assert comparison.op_time.verdict == comparison.phases[-1].time.verdict == "slower"
    verdicts = [row.time.verdict for row in comparison.layers]
    assert set(verdicts) <= {"drift", "noise"} and verdicts.count("drift") >= 36
    assert [finding.code for finding in comparison.findings] == ["drift"]
    assert "3.0 times as long in B" in comparison.findings[0].message


@pytest.mark.parametrize(("wait_us", "verdict"), [(0, "hidden"), (4000, "slower")])
def test_input_that_runs_beside_the_step_is_no_regression(wait_us, verdict):
    def with_loader(snapshot, us):
        stage = Op("Iterator::Map", "Dataset", "data_source", origin="profile", phase="input")
        return replace(snapshot, ops=[*snapshot.ops, replace(stage, timing=timing(us * JITTER))])

    a = with_loader(captured(1000), 100)
    comparison = compare(a, with_loader(captured(1000 + wait_us, input_us=wait_us), 900 + wait_us))
    tables = comparison.ops, comparison.op_types, comparison.phases
    moved = [row.time for rows in tables for row in rows if row.time.delta_us]
    assert [time.verdict for time in (comparison.op_time, *moved)] == [verdict] * 4


def test_without_shapes_nothing_is_called_drift():
    a, b = (chain(steady(LAYER_US * factor), graph=False) for factor in (1, 2))
    comparison = compare(a, b)
    assert set(verdicts(comparison).values()) == {"slower"} and comparison.drift_factor is None


@pytest.mark.parametrize(
    ("edit", "in_doubt"),
    [
        ({}, []),
        # The layer behind one that changed has another input, though nothing of its own differs.
        ({"details": giving("float16")}, [7, 8]),
        ({"details": giving(shape=(8, 64))}, [7, 8]),
        ({"timing": timing(2 * LAYER_US[7] * JITTER, "volta_sgemm_32x32")}, [7]),
    ],
)
def test_only_what_is_known_not_to_have_changed_can_drift(edit, in_doubt):
    a, b = (chain(steady(LAYER_US * factor), GPU, "volta_sgemm_128x64") for factor in (1, 2))
    found = verdicts(compare(a, edited(b, "net/dense_7", **edit)))
    slower = {f"net/dense_{index}" for index in in_doubt}
    assert found == {layer: "slower" if layer in slower else "drift" for layer in found}


def test_ops_that_run_more_often_have_not_drifted():
    a, b = (chain(steady(LAYER_US * factor)) for factor in (1, 2))
    twice = [replace(op, timing=op.timing and replace(op.timing, count=20)) for op in b.ops]
    assert set(verdicts(compare(a, replace(b, ops=twice))).values()) == {"slower"}


def test_shapes_that_follow_from_the_batchs_are_known_and_an_open_batch_is_not():
    def trace(factor, batch):
        x, *ops = (snapshot := chain(steady(LAYER_US * factor), batch=batch)).ops
        ops = [replace(op, details=giving(shape=None)) for op in ops]
        return replace(snapshot, ops=[x, *ops])

    assert set(verdicts(compare(trace(1, 8), trace(2, 8))).values()) == {"drift"}
    assert set(verdicts(compare(trace(1, 8), trace(2, 16))).values()) == {"slower"}
    assert set(verdicts(compare(trace(1, None), trace(2, None))).values()) == {"slower"}


def test_a_busy_host_is_no_excuse_for_a_kernel():
    def run(host, kernel):
        snapshot = chain(steady(np.full(20, 100.0) * host), CPU)
        return edited(snapshot, "net/dense_7", device=GPU, timing=timing(kernel * JITTER))

    found = verdicts(compare(run(1, 100), run(2, 200)))
    assert found.pop("net/dense_7") == "slower" and set(found.values()) == {"drift"}


@pytest.mark.parametrize("graph", [False, True])
def test_a_kernel_that_mixed_precision_slowed_is_among_the_largest_changes(graph):
    """The other kernels scatter widely: each gains as much as its shape suits the tensor cores."""
    layer_us, gains = np.full(12, 75.6), np.geomspace(0.3, 2, 12)
    a = chain(steady(layer_us), GPU, "volta_sgemm_128x64_nn", graph)
    b = chain(steady(layer_us * gains), GPU, "volta_fp16_s884gemm_fp16_64x64", graph, "float16")
    comparison = compare(a, b)
    head = comparison.ops[0]
    assert (head.layer, head.time.verdict) == ("net/dense_11", "slower")
    assert "drift" not in {row.time.verdict for row in (*comparison.ops, *comparison.op_types)}
    assert comparison.summary.startswith("float32 → float16: ")


def test_too_few_steps_are_said():
    comparison = compare(profile(LAYER_US, 0), profile(LAYER_US * 3, 1, steps=1))
    assert {row.time.verdict for row in comparison.layers} == {"too_few_steps"}
    assert "A has 10 profiled steps and B has 1." in comparison.findings[0].message
    assert "too few steps" in comparison.summary


def test_a_profile_of_thousands_of_steps_is_compared_in_runs_of_steps():
    a, b = (noisy(us, seed, steps=2345) for seed, us in enumerate([[100.0] * 6, [200.0] * 6]))
    rows = compare(chain(a), chain(b, batch=16)).layers
    assert {row.time.verdict for row in rows} == {"slower"}
    assert sorted(row.time.b_us for row in rows) == pytest.approx(sorted(b.mean(axis=1)), abs=1e-3)
    assert {row.time.b_stdev_us for row in rows} == {None}


def test_a_layer_that_no_longer_runs_one_of_its_ops_did_not_drift():
    a, b = (chain(steady(LAYER_US * factor)) for factor in (1, 0.5))
    last = a.ops[-1]
    gradient = replace(last, name="gradient", phase="backward", timing=timing(100 * JITTER))
    a = replace(a, ops=[*a.ops, gradient])
    b = replace(b, ops=[*b.ops, replace(gradient, timing=None)])
    verdicts = {row.b: row.time.verdict for row in compare(a, b).layers}
    assert verdicts.pop(last.layer) == "faster"
    assert set(verdicts.values()) == {"drift"}
