"""From a profile to its export: other people's logdirs, and Keras' `profile_batch`."""

import json
from collections import Counter

import numpy as np
import pytest
from google.protobuf import empty_pb2, unknown_fields

import tb_opgraph
from tb_opgraph.cli import main


@pytest.fixture
def export(tmp_path):
    def run(path, *options):
        output = tmp_path / "export.json"
        assert not main(["export", str(path), *options, "-o", str(output)])
        return json.loads(output.read_text())

    return run


def time_by(document, key, field="self_us"):
    times = Counter()
    for op in document["ops"]:
        if op["timing"]:
            times[key(op)] += op["timing"][field] or 0
    return times


def time_by_device(document):
    return time_by(document, lambda op: op["device"].rpartition("device:")[2])


def test_several_gpus(real_logs, export):
    document = export(real_logs / "tf2-multi-gpu")
    times = time_by_device(document)
    gpus = {name: round(time, 1) for name, time in times.items() if "GPU" in name}
    assert gpus == {"GPU:1": 33.8, "GPU:4": 15023.8, "GPU:6": 15104.5}


def test_jax(real_logs, export):
    document = export(real_logs / "jax-attention-gpu")
    assert time_by_device(document) == pytest.approx({"GPU:0": 12133.6}, abs=0.05)
    assert document["profiled_steps"] == 5
    for op in document["ops"]:
        phase = "backward" if "transpose(jvp(" in op["name"] else "forward"
        assert op["phase"] == phase or (op["type"], op["phase"]) == ("parameter", "input")


def test_a_tf1_timeline(real_logs, export):
    document = export(real_logs / "tf1-timeline-cpu-gpu/GPU/timeline_02_step_1.json")
    times = time_by(document, lambda op: (op["device"][-5:], op["type"].startswith("MEMCPY")))
    assert (times["GPU:0", False], times["GPU:0", True]) == (698, 59)
    assert time_by(document, lambda op: None, "launch_us")[None] == 733
    phases = time_by(document, lambda op: op["phase"])
    assert all(phases[phase] for phase in ("forward", "backward", "optimizer"))


def test_a_merged_tf1_timeline_whose_runs_number_their_devices_differently(real_logs, export):
    document = export(real_logs / "tf1-timeline-cpu-gpu/GPU/timeline_03_merged_5_runs.json")
    (matmul,) = (op for op in document["ops"] if op["name"] == "layer_1/fully_connected/MatMul")
    assert (document["profiled_steps"], matmul["timing"]["count"]) == (5, 5)
    assert not [op["name"] for op in document["ops"] if "@" in op["name"]]


def test_trace_json_alone(real_logs, export):
    document = export(real_logs / "tf2-trace-json-only")
    assert {op["origin"] for op in document["ops"]} == {"profile"}
    phases = time_by(document, lambda op: op["phase"])
    assert all(phases[phase] for phase in ("input", "forward", "backward", "optimizer"))


@pytest.mark.parametrize("folder", ["tf21-keras-functions", "tf21-trace-export"])
def test_local_trace_is_named(real_logs, export, folder):
    document = export(real_logs / folder)
    assert document["profiled_steps"] == 0
    assert any("local.trace" in finding["message"] for finding in document["findings"])


def fields(data):
    return [
        (field.field_number, field.data)
        for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data))
    ]


def tensorflows_own_table(path):
    """Type and total time by op, from a TfStatsDatabase, whose schema TensorBoard lacks."""
    table = dict(fields(path.read_bytes()))[5]
    records = [dict(fields(data)) for number, data in fields(table) if number == 1]
    return {
        record[4].decode(): (record[3].decode(), np.uint64(record.get(6, 0)).view(np.float64))
        for record in records
    }


@pytest.mark.parametrize("session", ["2020_10_31_17_05_32", "2020_10_31_17_54_47"])
def test_times_agree_with_tensorflows_own_table(real_logs, session):
    folder = real_logs / "tf23-keras-cpu/train/plugins/profile" / session
    snapshot = tb_opgraph.load(folder / "host.xplane.pb")
    table = tensorflows_own_table(folder / "host.tensorflow_stats.pb")
    # That table loses events of tf.data stages, and merges a dataset's Cast with the step's.
    compared = {
        name: time for name, (kind, time) in table.items() if kind != "Dataset" and name != "Cast"
    }
    assert len(compared) > 440
    assert {name: snapshot.ops_by_name[name].timing.total_us for name in compared} == pytest.approx(
        compared
    )
    decode = snapshot.ops_by_name["DecodeJpeg"]
    assert (decode.phase, decode.timing.count) == ("input", 32)


def test_a_forward_only_graph_is_joined_to_a_training_profile(real_logs, export):
    document = export(real_logs / "tf23-keras-cpu", "--run", "train")
    times = time_by(document, lambda op: (op["origin"], op["phase"]))
    assert times["graph", "forward"] > 100 * times["profile", "forward"]
    assert times["profile", "backward"] and times["profile", "optimizer"]


def fit_with_profile_batch(tf, logdir, **options):
    keras, layers = tf.keras, tf.keras.layers
    model = keras.Sequential(
        [
            keras.Input((8, 8, 3)),
            layers.Conv2D(8, 3, activation="relu", name="conv"),
            layers.Flatten(),
            layers.Dense(32, activation="relu", name="hidden"),
            layers.Dense(4, name="head"),
        ],
        name="net",
    )
    model.compile("adam", "mse", **options)
    random = np.random.default_rng(0)
    x, y = random.random((128, 8, 8, 3), np.float32), random.random((128, 4), np.float32)
    callback = keras.callbacks.TensorBoard(str(logdir), profile_batch=(3, 6))
    model.fit(x, y, batch_size=16, verbose=0, callbacks=[callback])
    return tb_opgraph.load(logdir)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_profile_batch_gives_time_by_phase_and_layer(tf, tmp_path, jit_compile):
    snapshot = fit_with_profile_batch(tf, tmp_path, jit_compile=jit_compile)
    assert snapshot.profiled_steps == 4
    if jit_compile and tf.__version__.startswith("2.15."):
        assert "xla_cluster_only" in [finding.code for finding in snapshot.findings]
        return
    timed = [op for op in snapshot.ops if op.timing]
    places = {(op.phase, op.layer) for op in timed}
    for layer in ("net/conv", "net/hidden", "net/head"):
        assert {("forward", layer), ("backward", layer)} <= places
    assert {"input", "optimizer"} <= {op.phase for op in timed}
    if jit_compile:
        compiled = [op for op in timed if op.timing.kernels]
        named = sum(op.timing.self_us for op in compiled if op.type != "XlaInstruction")
        assert named >= 0.95 * sum(op.timing.self_us for op in compiled)
        kernels = [(op.phase, kernel.name) for op in compiled for kernel in op.timing.kernels]
        assert not [
            name for phase, name in kernels if phase == "optimizer" and "convolution" in name
        ]
        assert any(op.type == "Conv2DBackpropFilter" for op in compiled)
        fused = [op for op in snapshot.ops if op.fused_into]
        assert fused
        assert all(snapshot.ops_by_name[op.fused_into].timing for op in fused)
