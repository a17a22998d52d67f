"""The headline names the change and its effect."""

import re

import numpy as np
import pytest
from msgspec.structs import replace

from tb_opgraph import compare
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.snapshot import Op
from tb_opgraph.tables.comparison.wording import how_compared
from tests.support import training
from tests.support.compare_samples import GPU, captured, chain, edited, giving, steady, with_memory


@pytest.mark.parametrize(
    ("a", "b", "start"),
    [
        (
            captured(1000, examples_per_step=256, batch=256),
            captured(1170, examples_per_step=512, batch=512),
            "batch 256 → 512: B is 1.7 times as fast per example (256 k → 438 k examples",
        ),
        (
            captured(1000, examples_per_step=256, batch=256),
            captured(2000, examples_per_step=512, batch=512),
            "batch 256 → 512: B is about as fast as A per example",
        ),
        # One of the timed steps had an epoch's short last batch.
        (
            captured(1000, examples_per_step=256, batch=256),
            captured(1000, examples_per_step=233.6, batch=256),
            "B is about as fast as A (1.0 ms → 1.0 ms), with no structural change.",
        ),
        (
            captured(1000, examples_per_step=8),
            captured(2000, examples_per_step=32, several_batches=True),
            "examples per step 8 → 32: B is 2.0 times",
        ),
        (
            captured(41_000, input_us=40_000),
            captured(1000, input_us=30),
            "input wait 40 ms → 30 µs: B is 41.0 times as fast (41 ms → 1.0 ms)",
        ),
        (
            captured(1000, host_us=200),
            captured(4000, host_us=3200),
            "Python 200 µs → 3.2 ms: B is 4.0 times as slow",
        ),
        (
            captured(1000, examples_per_step=512, batch=512),
            captured(1000, examples_per_step=2, batch=2),
            "batch 512 → 2: B is 256.0 times as slow per example",
        ),
        (chain(steady([900] * 3)), chain(steady([100] * 3), GPU), "CPU → GPU: B is 9.0 times"),
    ],
)
def test_settings_and_waits(a, b, start):
    assert compare(a, b).summary.startswith(start)


@pytest.mark.parametrize(
    ("kernel", "precision"),
    [
        ("ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_stages_32x5_tn", "bfloat16"),
        ("sm80_xmma_fprop_implicit_gemm_f16f16_f16f32_f32_nhwckrsc_nhwc", "float16"),
        ("turing_h1688cudnn_256x64_ldg8_relu_exp_medium_nhwc_tn_v1", "float16"),
        ("Cijk_Ailk_Bljk_HHS_BH_MT128x128x32", "float16"),
        ("volta_dgemm_128x64_nn", "float64"),
        ("cutlass_80_tensorop_s1688gemm_128x128_16x4_nn_align4", "tf32"),
        ("nvjet_sm90_tst_128x160_64x5_2x1_v_bz_TNT", "bfloat16"),
        ("volta_scudnn_128x64_relu_interior_nn_v1", None),
    ],
)
def test_a_profile_alone_tells_the_precision_by_its_kernels(kernel, precision):
    a, b = (chain(steady([100] * 3), GPU, k, graph=False) for k in ("volta_sgemm_128x64", kernel))
    assert compare(a, b).causes == ([f"float32 → {precision}"] if precision else [])


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        ("batch", "batch 8 → 32"),
        ("wide", "width of dense_? 16 → 64"),
        ("middle", "dense_? added"),
        ("tanh", "dense_? Relu → Tanh"),
        ("moved", "last device CPU:0 → CPU:1"),
        ("frozen", "backbone frozen"),
        ("bfloat16", "float32 → bfloat16"),
        ("adam", "sgd → adam"),
        ("again", None),
        ("base_profile", None),
    ],
)
def test_what_was_changed_in_a_real_model_is_named(versions, run, cause):
    a = versions["backbone" if run == "frozen" else "base"]
    # A busy machine can add a cause of its own, such as a stall in Python.
    causes = compare(replace(a, parts_by_step=None, step_us_by_part=None), versions[run]).causes
    assert [re.sub(r"dense_\d+", "dense_?", each).lower() for each in causes] == (
        [cause.lower()] if cause else []
    )


def in_float16(snapshot):
    return replace(snapshot, ops=[replace(op, details=giving("float16")) for op in snapshot.ops])


@pytest.mark.parametrize(
    ("b", "summary"),
    [
        (captured(5400, 5000), "float32 → float16: B is 1.9 times as fast (10 ms → 5.4 ms), w"),
        (
            captured(17_400, 5000, input_us=12_000),
            "input wait 0 → 12 ms: B is 67% slower (10 ms → 17 ms), with 6 layers changed. "
            "With float32 → float16, compute went from 10 ms to 5.0 ms.",
        ),
        (
            captured(10_400, 5000, host_us=5000),
            "B is about as fast as A (10 ms → 10 ms), with 6 layers changed. Python went from 0 to "
            "5.0 ms. With float32 → float16, compute went from 10 ms to 5.0 ms.",
        ),
    ],
)
def test_a_change_is_credited_only_with_what_it_explains(b, summary):
    assert compare(captured(10_400, 10_000), in_float16(b)).summary.startswith(summary)


def test_a_batch_is_not_blamed_for_a_callback_nor_a_callback_credited_for_the_batch():
    a = captured(2000, host_us=1000, examples_per_step=8)
    larger = {"examples_per_step": 16, "batch": 16}
    assert compare(a, captured(2000, host_us=1000, **larger)).causes == ["batch 8 → 16"]
    assert compare(a, captured(31_000, host_us=30_000, **larger)).summary.startswith("Python 1.0")


def test_an_edit_is_not_blamed_for_a_slower_machine():
    b = edited(captured(1500, 900), "net/dense_5", type="BatchMatMul")
    summary = compare(captured(1000), b).summary
    assert summary.startswith("B is 50% slower") and summary.endswith("does not explain that.")


@pytest.mark.parametrize(
    ("name", "causes"),
    [
        ("_send_cond_16/then/_1/x", []),
        ("optimizer/add_", []),
        ("cond/SGD/update", ["adam → sgd"]),
        ("adam_w/Mul", ["adam → adamw"]),
        ("rm_sprop_1/Mul", ["adam → rmsprop"]),
    ],
)
def test_only_an_optimizer_is_named_as_one(name, causes):
    def with_update(name):
        step = chain(steady([100] * 3))
        return replace(step, ops=[*step.ops, Op(name, "Mul", phase="optimizer")])

    assert compare(with_update("adam_1/Mul"), with_update(name)).causes == causes


def test_memory_is_told_where_it_changed_much():
    a, step = with_memory(captured(1000), GPU=2 << 30), captured(1000)
    assert compare(a, with_memory(step, GPU=1 << 30)).summary.endswith("from 2.0 GiB to 1.0 GiB.")
    assert "memory" not in compare(a, with_memory(step, GPU=2050 << 20)).summary
    assert "memory" not in compare(a, with_memory(step, "shapes", GPU=1 << 30)).summary


def test_each_sides_warnings_come_first_and_advice_on_speed_stays_out():
    low = Finding("xla_handed_off_work", "Times are too low.", "")
    damage = Finding("damaged_file", "x.pb is cut.", "")
    advice = Finding("input_bound", "It waits.", "", saves_us=5.0)
    comparison = compare(
        captured(1000, findings=[low]), captured(1000, findings=[advice, low, damage])
    )
    messages = [finding.message for finding in comparison.findings]
    assert messages == ["A and B: Times are too low.", "B: x.pb is cut."]


def with_op_times(layer_us, widened=None):
    """All of its step is compute. One layer may have another shape."""
    op_us = steady(layer_us)
    parts = {"parts_by_step": {"compute": op_us.sum(axis=0)}}
    snapshot = chain(op_us, step_us_by_part={"compute": float(np.sum(layer_us))}, **parts)
    return edited(snapshot, widened, details=giving(shape=(8, 64))) if widened else snapshot


@pytest.mark.parametrize(("edited_us", "is_credited"), [(20_000, True), (200, False)])
def test_an_edit_is_denied_only_if_most_of_the_effect_is_in_other_layers(edited_us, is_credited):
    a = with_op_times([100] * 11 + [edited_us / 2])
    b = with_op_times([200] * 11 + [edited_us], widened="net/dense_11")
    comparison = compare(a, b)
    assert comparison.drift_factor == 2
    assert comparison.summary.startswith("dense_11 output") == is_credited
    assert ("does not explain that" in comparison.summary) != is_credited


@pytest.mark.parametrize(("per_example", "unit"), [(False, "step"), (True, "example")])
def test_with_another_batch_the_interval_says_what_it_is_of(per_example, unit):
    a, b = (captured(4 * n, examples_per_step=n, batch=n) for n in (256, 512))
    assert f"the true change per {unit} is" in how_compared(compare(a, b, per_example=per_example))


def test_several_steps_in_one_call_change_no_layers_width(tf, tmp_path):
    """The weights are then passed into a loop, and no longer lie on the way from the loss."""
    for count in (1, 2):
        stack = [tf.keras.layers.Dense(width) for width in (16, 24, training.CLASSES)]
        model = tf.keras.Sequential([tf.keras.Input((training.FEATURES,)), *stack])
        training.compiled(tf, model, steps_per_execution=count)
        training.fit(model, tmp_path / str(count), batches=16)
    comparison = compare(tmp_path / "1", tmp_path / "2")
    assert not [cause for cause in comparison.causes if "width" in cause]
