"""The statistics, on fixed samples."""

import numpy as np
import pytest

from tb_opgraph import Snapshot, compare
from tb_opgraph.comparison.noise import PART, time_change
from tb_opgraph.model.profile import Step
from tb_opgraph.model.snapshot import Op, Timing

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
        ([100, 2000, 98, 103, 101], "noise"),
        ([900, 205, 198], "slower"),
        ([300, 900, 1000], "slower"),
        ([40, 400, 90, 250, 60, 170], "noise"),
        ([0, 0, 0, 0], "faster"),
        ([500, 500], "too_few_steps"),
    ],
)
def test_verdicts(b, verdict):
    assert time_change(np.array(STEADY, float), np.array(b, float), PART).verdict == verdict


def test_times_are_per_step_whatever_the_number_of_steps():
    time = time_change(np.array([9.0, 10, 11]), np.array([19.0, 21] * 20), PART)
    assert (time.a_us, time.b_us, time.delta_us, time.percent) == (10, 20, 10, 100)
    assert time.a_stdev_us == 1


def test_less_than_two_microseconds_is_noise():
    assert time_change(np.full(5, 0.5), np.full(5, 1.5), PART).verdict == "noise"


def profile(layer_us, seed, steps=10):
    """A layer varies by 5% between profiles and by 15% between steps, and sometimes stalls."""
    random = np.random.default_rng(seed)
    ops = []
    for index, us in enumerate(layer_us):
        times = us * random.lognormal(0, 0.05) * random.lognormal(0, 0.15, steps)
        times[random.random(steps) < 0.05] *= 10
        timing = Timing(steps, times.sum(), times.sum(), times)
        layer = f"net/dense_{index}"
        ops.append(Op(f"{layer}/MatMul", "MatMul", phase="forward", layer=layer, timing=timing))
    return Snapshot("run", "profile", ops, steps=[Step(str(n), None, None) for n in range(steps)])


LAYER_US = np.geomspace(20, 2000, 40)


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
    assert comparison.op_time.verdict == comparison.phases[0].time.verdict == "slower"
    verdicts = [row.time.verdict for row in comparison.layers]
    assert set(verdicts) <= {"drift", "noise"} and verdicts.count("drift") >= 36
    assert [finding.code for finding in comparison.findings] == ["drift"]


def test_too_few_steps_are_said():
    comparison = compare(profile(LAYER_US, 0), profile(LAYER_US * 3, 1, steps=1))
    assert {row.time.verdict for row in comparison.layers} == {"too_few_steps"}
    assert "B has 1 profiled step: too few" in comparison.findings[0].message
    assert "too few steps" in comparison.summary
