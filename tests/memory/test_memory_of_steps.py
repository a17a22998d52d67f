"""Memory of real steps, against TensorFlow's allocator and against sums by hand."""

import json
import re

import jsonschema
import numpy as np
import pytest

import tb_opgraph
from tb_opgraph.export import json_export
from tb_opgraph.model.memory import held_by_layer
from tb_opgraph.terminal.summary import summary_text
from tests.support.memory_logs import BATCH, CLASSES, MEASURED, UNIT, WIDTH, blocks, training, truth


def memory_of(run):
    (memory,) = tb_opgraph.load(run).memory
    return memory


def estimate_of(run, monkeypatch):
    """The same log, as if its profile had no allocator's events."""
    with monkeypatch.context() as patch:
        patch.setattr("tb_opgraph.readers.xplane.space.read_allocations", lambda *_: [])
        return memory_of(run)


def held(memory, layer="net"):
    return memory.layers[layer].held_for_backward_bytes


@pytest.mark.parametrize("model", MEASURED)
def test_a_measurement_is_the_allocators(memory_logs, model):
    run = memory_logs / model / "measured"
    memory, right = memory_of(run), truth(run)
    assert (memory.measured, memory.batch) == (True, BATCH)
    assert memory.peak_bytes == right["peak_bytes"] == sum(memory.at_peak_bytes.values())
    assert held(memory) == pytest.approx(right["held_bytes"], rel=0.05)


@pytest.mark.parametrize("model", MEASURED)
def test_an_estimate_from_the_graph_alone_is_near_the_allocator(memory_logs, model):
    memory = memory_of(memory_logs / model / "graph")
    right = truth(memory_logs / model / "measured")
    assert (memory.measured, memory.batch, memory.caveats) == (False, BATCH, ())
    assert held(memory) == pytest.approx(right["held_bytes"], rel=0.15)
    assert memory.weights_bytes == pytest.approx(right["weights_bytes"], rel=0.01)
    assert memory.optimizer_bytes == pytest.approx(right["optimizer_bytes"], rel=0.01)


@pytest.mark.parametrize("run", ["measured", "graph"])
def test_recomputing_a_block_frees_all_but_its_result(memory_logs, run):
    plain, recomputed = (memory_of(memory_logs / model / run) for model in MEASURED[:2])
    assert [held(plain, f"net/{name}") for name in ("stem", "deep", "shallow")] == [
        UNIT,
        3 * UNIT,
        2 * UNIT,
    ]
    assert held(recomputed, "net/deep") == UNIT
    assert held(plain) - held(recomputed) == 2 * UNIT


def test_half_precision_holds_half_and_a_copy_of_each_kernel(memory_logs, monkeypatch):
    run, kernel = memory_logs / "plain" / "half", WIDTH * WIDTH * 2
    for memory in (memory_of(run), estimate_of(run, monkeypatch)):
        assert held(memory, "net/deep") == 3 * (UNIT // 2 + kernel)


def test_layers_before_the_first_trained_one_hold_nothing_but_its_input(memory_logs):
    layers = held_by_layer(tb_opgraph.load(memory_logs / "frozen" / "graph").memory)
    assert [layers[f"net/d{n}"] for n in range(5)] == [0, UNIT, UNIT, UNIT, UNIT]


def test_a_loop_keeps_a_tensor_for_each_turn(memory_logs):
    stack, memory = 12 * BATCH * 32 * 4, memory_of(memory_logs / "recurrent" / "graph")
    # Four gates, the cell's state and its tanh, and the result.
    assert list(memory.op_held_bytes.values()).count(stack) == 7
    gate = next(each for each in memory.tensors if each.size_bytes == stack)
    assert (gate.holder, gate.shape, gate.count) == ("held", (BATCH, 32), 12)
    assert gate.layer.startswith("net/lstm")


@pytest.mark.parametrize(("model", "deep"), [("plain", 3 * UNIT), ("recomputed", UNIT)])
def test_eager_ops_get_their_blocks(memory_logs, monkeypatch, model, deep):
    run = memory_logs / model / "eager"
    assert memory_of(run).peak_bytes == truth(run)["peak_bytes"]
    for memory in (memory_of(run), estimate_of(run, monkeypatch)):
        assert (held(memory, "net/deep"), held(memory, "net/shallow")) == (deep, 2 * UNIT)


def test_a_compiled_step_has_xlas_plan_within_the_allocators_peak(memory_logs):
    run = memory_logs / "plain" / "compiled"
    snapshot, right = tb_opgraph.load(run), truth(run)
    if not any(op.timing and op.layer for op in snapshot.ops):
        pytest.skip("this TensorFlow does not time the instructions of a program on a CPU")
    (memory,) = snapshot.memory
    assert (memory.basis, memory.peak_bytes) == ("compiler", right["peak_bytes"])
    assert memory.weights_bytes == right["weights_bytes"]
    assert 2 * UNIT <= held(memory, "net/deep") <= 7 * UNIT


def test_growth_foretells_a_larger_batch(memory_logs, monkeypatch):
    small, large = (memory_logs / "plain" / f"batch{n * BATCH}" for n in (4, 16))
    peaks = truth(small)["peak_bytes"], truth(large)["peak_bytes"]
    right = (peaks[1] - peaks[0]) / (12 * BATCH)
    for memory in (memory_of(small), estimate_of(small, monkeypatch)):
        assert memory.bytes_per_example == pytest.approx(right, rel=0.25)
    assert memory_of(small).largest_batch(peaks[1]) == pytest.approx(16 * BATCH, rel=0.25)


def test_a_batch_as_wide_as_the_layers_does_not_make_their_gradients_grow(tf, tmp_path):
    per_example = []
    for batch in (WIDTH, WIDTH - 1):
        step, arrays, _ = training(tf, blocks(tf), batch)
        tb_opgraph.log_graph(tf.function(step), *arrays, logdir=tmp_path / str(batch))
        growth = memory_of(tmp_path / str(batch)).growth
        per_example.append(max(line.bytes_per_example for line in growth))
    assert per_example[0] == pytest.approx(per_example[1], rel=0.01)


def test_the_similarities_of_a_contrastive_loss_grow_with_the_square_of_the_batch(tf, tmp_path):
    kernel = tf.Variable(tf.ones((32, 32)))

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            z = x @ kernel
            loss = tf.reduce_mean(tf.nn.log_softmax(tf.matmul(z, z, transpose_b=True)))
        kernel.assign_sub(tape.gradient(loss, kernel))

    for batch in (16, 1000):
        tb_opgraph.log_graph(step, tf.ones((batch, 32)), logdir=tmp_path / str(batch))
    peak = memory_of(tmp_path / "1000").peak_bytes
    assert memory_of(tmp_path / "16").largest_batch(peak) == pytest.approx(1000, rel=0.05)


def test_each_op_has_the_most_that_one_run_of_it_allocated(memory_logs):
    snapshot = tb_opgraph.load(memory_logs / "recurrent" / "measured")
    peaks = {op["name"]: op["peak_memory_bytes"] for op in tb_opgraph.to_dict(snapshot)["ops"]}
    in_loop = [
        op
        for op in snapshot.ops
        if op.parent and op.phase == "forward" and op.type == "Mul" and peaks[op.name]
    ]
    assert {peaks[op.name] for op in in_loop} == {BATCH * 32 * 4}


def test_fit_gives_what_a_loop_gives_and_a_summary_of_the_model(tf, tmp_path):
    model = blocks(tf)
    model.layers[0].trainable = False
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, metrics=["accuracy"], jit_compile=False)
    x, y = np.ones((5 * BATCH, WIDTH), np.float32), np.zeros(5 * BATCH, np.int32)
    model.fit(x, y, BATCH, verbose=0, callbacks=[tb_opgraph.Callback(tmp_path, skip=2, steps=2)])
    export = tb_opgraph.to_dict(tb_opgraph.load(tmp_path))
    assert (export["memory"][0]["measured"], export["memory"][0]["batch"]) == (False, BATCH)
    layers, dense = {layer["name"]: layer for layer in export["layers"]}, WIDTH * WIDTH + WIDTH
    keys = "class", "attribute", "output_shape", "dtype", "trainable_parameters"
    keys += "frozen_parameters", "held_for_backward_bytes"
    assert [[layers[f"net/{name}"][key] for key in keys] for name in ("stem", "deep/d1")] == [
        ["Dense", None, f"{BATCH}×{WIDTH}", "float32", 0, dense, UNIT],
        ["Dense", "inner[1]", f"{BATCH}×{WIDTH}", "float32", dense, 0, UNIT],
    ]
    assert layers["net"]["output_shape"] == f"{BATCH}×{CLASSES}"


def test_a_cheap_layer_that_holds_much_is_worth_recomputing_and_saves_that(tf, tmp_path):
    class Waves(tf.keras.layers.Layer):
        recompute = False

        def call(self, x):
            def run(x):
                return tf.sin(tf.sin(tf.sin(tf.sin(tf.sin(x)))))

            return (tf.recompute_grad(run) if self.recompute else run)(x)

    def memory(recompute):
        waves = Waves(name="waves")
        waves.recompute = recompute
        dense = [tf.keras.layers.Dense(WIDTH, activation="relu") for _ in range(8)]
        layers = [tf.keras.Input((WIDTH,)), dense[0], waves, *dense[1:]]
        step, arrays, _ = training(tf, tf.keras.Sequential(layers, name="net"), 16 * BATCH)
        tb_opgraph.log_graph(tf.function(step), *arrays, logdir=tmp_path / str(recompute))
        return memory_of(tmp_path / str(recompute))

    before, after = memory(False), memory(True)
    (advice,) = before.recomputations
    assert (advice.layer, advice.held_bytes) == ("net/waves", 5 * 16 * UNIT)
    assert advice.saves_bytes == pytest.approx(before.peak_bytes - after.peak_bytes, rel=0.1)
    assert not after.recomputations


def test_open_sizes_give_no_figures(tf, tmp_path):
    step, *_ = training(tf, blocks(tf))
    batch = tf.TensorSpec((None, WIDTH)), tf.TensorSpec((None,), tf.int32)
    tb_opgraph.log_graph(tf.function(step), *batch, logdir=tmp_path)
    export = tb_opgraph.to_dict(tb_opgraph.load(tmp_path))
    assert export["memory"] is None
    assert {layer["held_for_backward_bytes"] for layer in export["layers"]} == {None}


def test_a_loop_of_unknown_length_gives_a_lower_bound_and_says_so(tf, tmp_path):
    weight = tf.Variable(tf.ones((8, 8)))

    @tf.function
    def step(x, turns):
        with tf.GradientTape() as tape:
            for _ in tf.range(turns):
                x = tf.tanh(x @ weight)
        weight.assign_sub(tape.gradient(x, weight))

    tb_opgraph.log_graph(step, tf.ones((4, 8)), tf.constant(3), logdir=tmp_path)
    memory = memory_of(tmp_path)
    assert memory.partial
    assert memory.held_for_backward_bytes is memory.bytes_per_example is None
    assert re.search("or more.*how often a loop", summary_text(tb_opgraph.load(tmp_path)), re.S)


@pytest.mark.parametrize("is_eager", [False, True])
def test_a_step_that_does_not_fit_names_the_op_and_its_layer(tf, tmp_path, is_eager):
    class Huge(tf.keras.layers.Layer):
        def compute_output_shape(self, shape):
            return shape

        def call(self, x):
            # A pebibyte, which no machine grants.
            return tf.reduce_sum(tf.tanh(tf.tile(x[:, None, None], [1, 2**20, 2**13, 1])), [1, 2])

    layers = tf.keras.layers.Dense(WIDTH, name="stem"), Huge(name="huge")
    model = tf.keras.Sequential([tf.keras.Input((WIDTH,)), *layers], name="net")
    step, arrays, _ = training(tf, model)
    function = step if is_eager else tf.function(step)
    with pytest.raises(tf.errors.ResourceExhaustedError):
        for _ in tb_opgraph.record(range(5), tmp_path):
            function(*arrays)
    snapshot = tb_opgraph.load(tmp_path)
    finding, *others = snapshot.findings
    assert (finding.code, finding.ops) == ("out_of_memory", ("net/huge/Tile",))
    assert "the layer net/huge" in finding.message
    assert not any("inference" in each.message for each in others)
    (memory,) = snapshot.memory
    assert memory.partial == is_eager
    assert is_eager or held(memory, "net/huge") >= 2**50


@pytest.mark.parametrize("run", ["recurrent/measured", "skips/graph"])
def test_an_export_keeps_all_of_it(memory_logs, tmp_path, run):
    export = tb_opgraph.to_dict(tb_opgraph.load(memory_logs / run))
    schema = json_export.__file__.replace("json_export.py", "snapshot.schema.json")
    with open(schema, encoding="utf-8") as file:
        jsonschema.validate(export, json.load(file))
    (tmp_path / "export.json").write_text(json.dumps(export))
    assert tb_opgraph.to_dict(tb_opgraph.load(tmp_path / "export.json")) == export


def test_the_summary_marks_an_estimate_and_says_how_to_measure(memory_logs):
    estimated, measured = (
        summary_text(tb_opgraph.load(memory_logs / "plain" / run)) for run in ("graph", "measured")
    )
    for words in ("an estimated", "scratch space", "TF_CPU_ALLOCATOR_USE_BFC"):
        assert words in estimated
        assert words not in measured
    assert "Largest batch" in measured
