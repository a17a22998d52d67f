"""Each way in which TensorFlow logs gives the right snapshots, or the right explanation."""

import shutil

import numpy as np
import pytest

import tb_opgraph
from tb_opgraph.logdir import Logdir
from tb_opgraph.model.errors import LogError
from tests.support.event_files import write_events


@pytest.fixture
def truth(tf):
    from tests.support import truth

    truth.forget_earlier_graphs()
    return truth


def shown(path, run="."):
    return [info for info in Logdir.at(str(path)).listing(run).snapshots if not info.trivial]


def codes(snapshot):
    return {finding.code for finding in snapshot.findings}


def timed(snapshot, origin="graph"):
    return {op.name for op in snapshot.ops if op.timing and op.origin == origin}


def make_step(tf, model="net", layers=("hidden", "head")):
    weights = {layer: tf.Variable(tf.ones((4, 4))) for layer in layers}
    x = tf.random.normal((2, 4))

    def step(scale=1.0):
        with tf.GradientTape() as tape, tf.name_scope(model):
            y = x
            for layer, weight in weights.items():
                with tf.name_scope(layer):
                    y = tf.tanh(tf.linalg.matmul(y, weight))
            loss = tf.reduce_sum(y) * scale
        for layer, gradient in tape.gradient(loss, weights).items():
            weights[layer].assign_sub(0.01 * gradient)
        return loss

    return step


def traced(tf, *arguments, **options):
    return tf.function(make_step(tf, *arguments, **options), autograph=False)


def profile_as(truth, folder, name, function):
    """Two profiles of one second would share a folder."""
    truth.profile(folder / "scratch", function)
    (session,) = (folder / "scratch/plugins/profile").iterdir()
    shutil.move(session, folder / "plugins/profile" / f"{session.name}_{name}")
    shutil.rmtree(folder / "scratch")


def test_a_trace_opens_at_the_step_and_folds_the_set_up_away(tf, truth, tmp_path):
    truth.trace(tmp_path, lambda: traced(tf)())
    listing = Logdir.at(str(tmp_path)).listing(".")
    assert [info.name for info in listing.snapshots if not info.trivial] == ["step"]
    assert listing.default.has_backward and not listing.default.has_timing
    folded = listing.snapshots[-1]
    assert folded.trivial
    assert tb_opgraph.load(tmp_path, snapshot=folded.name).ops
    assert "no_timing" in codes(tb_opgraph.load(tmp_path))


def test_a_trace_that_starts_too_late(tf, truth, tmp_path):
    step = traced(tf)
    step()
    truth.forget_earlier_graphs()
    truth.trace(tmp_path, step)
    with pytest.raises(LogError, match=r"(?s)(too late|had already run).*trace_on"):
        tb_opgraph.load(tmp_path)
    truth.profile(tmp_path, step)
    snapshot = tb_opgraph.load(tmp_path)
    assert "no_graph" in codes(snapshot)
    assert snapshot.profiled_steps == truth.STEPS


def test_a_trace_of_an_eager_step(tf, truth, tmp_path):
    def step():
        images, kernel = tf.ones((1, 5, 5, 2)), tf.Variable(tf.ones((2, 2, 2, 3)))
        for batch in tf.data.Dataset.from_tensors(images).map(tf.tanh):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.nn.conv2d(batch, kernel, 1, "SAME")[:, 1:])
            kernel.assign_sub(tape.gradient(loss, kernel))

    truth.trace(tmp_path, step)
    with pytest.raises(LogError, match=r"(?s)one-op graphs.*ran eagerly.*tb_opgraph\.record"):
        tb_opgraph.load(tmp_path)
    truth.profile(tmp_path, step)
    assert [info.has_graph for info in shown(tmp_path)] == [False]


def test_an_eager_step_around_a_traced_call_has_two_graphs(tf, truth, tmp_path):
    weight, x = tf.Variable(tf.ones((4, 4))), tf.ones((2, 4))
    call = tf.function(lambda: tf.tanh(tf.linalg.matmul(x, weight)), autograph=False)

    def step():
        with tf.GradientTape() as tape:
            y = call()
        tape.gradient(y, weight)

    truth.trace(tmp_path, step)
    truth.profile(tmp_path, step)
    found = [(info.has_graph, info.has_timing) for info in shown(tmp_path)]
    assert found == [(True, True)] * 2
    graphs = [timed(tb_opgraph.load(tmp_path, snapshot=info.name)) for info in shown(tmp_path)]
    assert any("TanhGrad" in name for name in graphs[0])
    assert "Tanh" in graphs[1]


def test_a_compiled_step_is_shown_or_its_absence_explained(tf, truth, tmp_path):
    truth.trace(tmp_path, tf.function(make_step(tf), jit_compile=True, autograph=False))
    listing = Logdir.at(str(tmp_path)).listing(".")
    if listing.default:
        assert listing.default.has_backward
    else:
        assert "jit_compile=True" in listing.findings[0].message


def test_two_functions_of_one_trace_share_its_profile(tf, truth, tmp_path):
    steps = traced(tf, "generator"), traced(tf, "critic", ["a", "b", "c"])
    truth.trace(tmp_path, lambda: [step() for step in steps])
    truth.profile(tmp_path, lambda: [step() for step in steps])
    first, second = (tb_opgraph.load(tmp_path, snapshot=info.name) for info in shown(tmp_path))
    assert "critic/a/MatMul" in timed(first)
    assert "generator/head/MatMul" in timed(second)


def test_two_functions_that_train_two_heads_of_one_model(tf, truth, tmp_path):
    steps = traced(tf, layers=["trunk", "left"]), traced(tf, layers=["trunk", "right"])
    truth.trace(tmp_path, lambda: [step() for step in steps])
    truth.profile(tmp_path, lambda: [step() for step in steps])
    assert [(info.has_graph, info.has_timing) for info in shown(tmp_path)] == [(True, True)] * 2


@pytest.mark.parametrize(
    ("model", "layers"),
    [
        ("other", ["first", "second"]),
        ("net", ["conv", "dense", "dense_1", "dense_2"]),
        ("net", ["dense", "dense_1"]),
    ],
    ids=["unrelated", "one layer more", "one layer less"],
)
def test_a_profile_of_another_model_is_not_paired(tf, truth, tmp_path, model, layers):
    truth.trace(tmp_path, traced(tf, layers=["dense", "dense_1", "dense_2"]))
    other = traced(tf, model, layers)
    other()
    truth.profile(tmp_path, other)
    found = [(info.has_graph, info.has_timing) for info in shown(tmp_path)]
    assert found == [(False, True), (True, False)]


@pytest.mark.parametrize("scope", ["", "net"])
def test_frozen_layers_and_unused_heads_do_not_hide_a_graphs_own_profile(
    tf, truth, tmp_path, scope
):
    names = ["frozen", "also_frozen", "head", "unused", "also_unused"]
    frozen, also_frozen, head, *unused = (tf.keras.layers.Dense(4, name=name) for name in names)
    x = tf.random.normal((2, 4))
    for layer in (frozen, also_frozen, head, *unused):
        layer(x)

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape, tf.name_scope(scope):
            features = also_frozen(frozen(x))
            loss, *_ = (tf.reduce_sum(layer(features)) for layer in (head, *unused))
        head.kernel.assign_sub(tape.gradient(loss, head.trainable_variables)[0])

    truth.trace(tmp_path, step)
    truth.profile(tmp_path, step)
    assert [(info.has_graph, info.has_timing) for info in shown(tmp_path)] == [(True, True)]


def test_two_trainings_in_one_run_keep_their_profiles_and_their_names(tf, truth, tmp_path):
    (tmp_path / "plugins/profile").mkdir(parents=True)
    logdir, names = Logdir.at(str(tmp_path)), []
    for training in ("first", "second"):
        step = traced(tf)
        truth.trace(tmp_path, step)
        logdir.refresh()
        names.append(logdir.listing(".").snapshots[len(names)].name)
        profile_as(truth, tmp_path, training, step)
    logdir.refresh()
    assert names == ["step", "step (2)"]
    assert logdir.snapshot(".", "step").name.endswith("_first")
    assert logdir.snapshot(".", "step (2)").name.endswith("_second")
    assert logdir.snapshot(".") is logdir.snapshot(".", "step (2)")
    assert len(shown(tmp_path)) == 2


def test_the_default_is_a_training_step_before_a_newer_forward_pass(tf, truth, tmp_path):
    truth.trace(tmp_path, traced(tf), "train")
    x = tf.ones((2, 2))
    infer = tf.function(lambda: tf.nn.softmax(x @ x, name="scores"), autograph=False)
    truth.trace(tmp_path, infer, "infer")
    assert [info.name for info in shown(tmp_path)] == ["train", "infer"]


def test_a_function_that_was_traced_many_times(tf, truth, tmp_path):
    step = traced(tf)
    truth.trace(tmp_path, lambda: [step(float(scale)) for scale in range(2, 8)])
    assert len({info.name for info in shown(tmp_path)}) == 6
    (finding,) = (f for f in tb_opgraph.load(tmp_path).findings if f.code == "retraced")
    assert "6 times" in finding.message


def test_a_profile_under_the_parent_folder(tf, truth, tmp_path):
    step = traced(tf)
    truth.trace(tmp_path / "train", step)
    truth.trace(tmp_path / "validation", traced(tf, "other", ["only"]))
    truth.profile(tmp_path, step)
    for snapshot in (tb_opgraph.load(tmp_path, "train"), tb_opgraph.load(tmp_path / "train")):
        assert "net/head/MatMul" in timed(snapshot)
    assert not shown(tmp_path, "validation")[0].has_timing
    with pytest.raises(LogError, match="belong to the run 'train'"):
        tb_opgraph.load(tmp_path, ".")


def test_graphs_that_differ_only_in_their_shapes_are_two_snapshots(tf, tmp_path):
    function = tf.function(lambda x: tf.tanh(x @ x), autograph=False)
    with tf.summary.create_file_writer(str(tmp_path)).as_default():
        for size in (2, 3, 3):
            tf.summary.graph(function.get_concrete_function(tf.TensorSpec((size, size))).graph)
        tf.summary.flush()
    assert [info.name for info in shown(tmp_path)] == ["graph (2)", "graph"]
    assert tb_opgraph.load(tmp_path).ops_by_name["x"].outputs[0].shape == (3, 3)


def test_a_graph_without_ops(tf, tmp_path):
    with tf.summary.create_file_writer(str(tmp_path)).as_default():
        tf.summary.graph(tf.Graph())
        tf.summary.flush()
    with pytest.raises(LogError, match="has no ops"):
        tb_opgraph.load(tmp_path)


@pytest.fixture
def session_graph(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        with tf.name_scope("dense"):
            y = tf.linalg.matmul(tf.random.normal((8, 4)), v1.Variable(tf.ones((4, 4))))
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(tf.tanh(y)), name="train")
        yield graph


def test_step_stats_of_one_graph_are_the_steps_of_one_snapshot(tf, session_graph, tmp_path):
    v1 = tf.compat.v1
    writer = v1.summary.FileWriter(str(tmp_path), session_graph)
    with v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        session.run(v1.global_variables_initializer())
        for step in range(3):
            metadata, options = v1.RunMetadata(), v1.RunOptions(trace_level="FULL_TRACE")
            session.run("train", options=options, run_metadata=metadata)
            writer.add_run_metadata(metadata, f"step{step}")
    writer.close()
    assert [info.name for info in shown(tmp_path)] == ["graph + step stats"]
    snapshot = tb_opgraph.load(tmp_path)
    assert [step.name for step in snapshot.steps] == ["step0", "step1", "step2"]
    matmul = snapshot.ops_by_name["dense/MatMul"]
    assert (matmul.timing.count, matmul.device[-5:]) == (3, "CPU:0")


def test_a_meta_graph_alone_and_a_text_graph(tf, session_graph, tmp_path):
    meta_graph = tf.compat.v1.train.export_meta_graph(graph=session_graph)
    writer = tf.compat.v1.summary.FileWriter(str(tmp_path / "meta"))
    writer.add_meta_graph(meta_graph)
    writer.close()
    tf.io.write_graph(session_graph, str(tmp_path / "text"), "graph.pbtxt")
    text = (tmp_path / "text/graph.pbtxt").read_text()
    (tmp_path / "windows.pbtxt").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    for path in ("meta", "text", "text/graph.pbtxt", "windows.pbtxt"):
        snapshot = tb_opgraph.load(tmp_path / path)
        assert set(snapshot.ops_by_name) == {node.name for node in meta_graph.graph_def.node}
        assert snapshot.ops_by_name["gradients/Tanh_grad/TanhGrad"].phase == "backward"


def fit(tf, model, logdir, run_eagerly=False, **options):
    from tests.support.truth import forget_earlier_graphs

    forget_earlier_graphs()
    model.compile("sgd", "mse", jit_compile=False, run_eagerly=run_eagerly)
    callback = tf.keras.callbacks.TensorBoard(str(logdir), **options)
    x, y = np.ones((48, 5), np.float32), np.ones((48, 2), np.float32)
    model.fit(x, y, batch_size=8, validation_split=0.1, callbacks=[callback], verbose=0)


def test_keras_callback(tf, tmp_path):
    from tests.support.training import sequential

    fit(tf, sequential(tf), tmp_path)
    snapshot = tb_opgraph.load(tmp_path)
    assert (snapshot.run, snapshot.name, snapshot.profiled_steps) == ("train", "keras layers", 0)
    assert "keras_layers_only" in codes(snapshot)
    assert "net/head" in {layer.path for layer in snapshot.keras_layers}


def test_keras_callback_with_a_subclassed_model(tf, tmp_path):
    from tests.support.training import subclassed

    fit(tf, subclassed(tf), tmp_path)
    with pytest.raises(LogError, match=r"(?s)subclassed model.*tb_opgraph\.Callback"):
        tb_opgraph.load(tmp_path)


def test_keras_callback_with_profile_batch(tf, tmp_path):
    from tests.support.training import sequential

    fit(tf, sequential(tf), tmp_path, profile_batch=(2, 4))
    snapshot = tb_opgraph.load(tmp_path)
    assert (snapshot.run, snapshot.profiled_steps) == ("train", 3)
    is_keras_3 = hasattr(tf.keras, "ops")
    assert is_keras_3 or "no_graph" not in codes(snapshot)
    backward = {op.name for op in snapshot.ops if op.phase == "backward"}
    assert backward & (timed(snapshot, "profile") | timed(snapshot))


def test_keras_callback_with_profile_batch_in_an_eager_fit(tf, tmp_path):
    from tests.support.training import sequential

    fit(tf, sequential(tf), tmp_path, run_eagerly=True, profile_batch=(2, 3))
    snapshot = tb_opgraph.load(tmp_path)
    assert snapshot.run == "train" and "no_graph" in codes(snapshot)
    assert any("MatMul" in op.type for op in snapshot.ops if op.timing)


def test_a_run_of_scalars_and_an_empty_folder(page_logs, tmp_path):
    with pytest.raises(LogError, match=r"(?s)has 2 events, and no graph.*tb_opgraph\.Callback"):
        tb_opgraph.load(page_logs / "scalars")
    for run in (None, "train"):
        with pytest.raises(LogError, match="holds no event file"):
            tb_opgraph.load(tmp_path, run)
    write_events(tmp_path)
    with pytest.raises(LogError, match="has 1 event,"):
        tb_opgraph.load(tmp_path)


def test_each_training_of_tensorflow_2_3_has_its_own_profile(real_logs):
    names = [info.name for info in shown(real_logs / "tf23-keras-cpu", "train")]
    assert names == ["graph (2) + 2020_10_31_17_54_47", "graph + 2020_10_31_17_05_32"]


def test_an_estimator_run(real_logs):
    listing = Logdir.at(str(real_logs / "tf1-estimator")).listing(".")
    assert sorted(info.node_count for info in listing.snapshots) == [1365] * 2 + [1474] * 3
    (finding,) = listing.findings
    assert "1560537424.host ends in the middle of a record" in finding.message


def test_gradient_functions_that_nothing_calls_are_no_backward_pass(real_logs):
    listing = Logdir.at(str(real_logs / "tf21-keras-functions")).listing("train")
    assert (listing.default.node_count, listing.default.has_backward) == (119, False)
    assert "local.trace" in listing.findings[0].message


def test_a_saved_model_opens_as_a_graph_unless_it_lies_beside_logs(tf, run, tmp_path):
    model = tf.Module()
    model.weight = tf.Variable(tf.ones((4, 4)))
    signature = [tf.TensorSpec((2, 4))]
    model.serve = tf.function(lambda x: tf.tanh(x @ model.weight), input_signature=signature)
    saved = run / "checkpoints" / "last"
    tf.saved_model.save(model, str(saved))
    for path in (saved.parent, saved, saved / "saved_model.pb"):
        snapshot = tb_opgraph.load(path)
        assert snapshot.name == "saved_model.pb"
        assert [op.flops for op in snapshot.ops if op.type == "MatMul"] == [64]
    assert Logdir.at(str(tmp_path)).runs() == ["run"]
    (saved / "saved_model.pb").write_bytes(b"")
    with pytest.raises(LogError, match=r"saved_model\.pb is empty"):
        tb_opgraph.load(saved)


def test_profiles_that_are_not_read_are_named_in_one_finding(run):
    for number in range(16):
        path = run / "plugins" / "profile" / f"session{number:02}" / "host.xplane.riegeli"
        path.parent.mkdir()
        path.write_bytes(b"\x83\xaf\x70\xd1")
    (finding,) = (f for f in tb_opgraph.load(run).findings if f.code == "unsupported_file")
    assert "session00/host.xplane.riegeli is a profile in the Riegeli format" in finding.message
    assert "session01" in finding.message and "10 more" in finding.message
    with pytest.raises(LogError, match="Riegeli format, which is not read"):
        tb_opgraph.load(path)


def test_another_frameworks_summaries_get_no_word_about_keras_callback(tmp_path):
    write_events(tmp_path)
    with pytest.raises(LogError, match=r"Writing summaries logs neither\.\nStart the script"):
        tb_opgraph.load(tmp_path)
