"""A finding comes once for each cause, and its advice fits the log."""

import tensorflow as tf

import tb_opgraph
from tests.support import event_files, training, truth

keras, layers = tf.keras, tf.keras.layers
X = tf.TensorSpec((2, 4))


def found(snapshot, code):
    return [finding for finding in snapshot.findings if finding.code == code]


def plain_graph(folder, function, *specs):
    """As `tf.summary.graph` logs it."""
    graph = tf.function(function, autograph=False).get_concrete_function(*specs).graph
    event_files.write_events(folder, event_files.graph_event(graph.as_graph_def()))
    return tb_opgraph.load(folder)


def descend(loss, weights):
    with tf.GradientTape() as tape:
        value = loss()
    for weight, gradient in zip(weights, tape.gradient(value, weights), strict=True):
        weight.assign_sub(gradient)


def test_many_cuts_of_one_kind_are_one_finding(tmp_path):
    cut, head = [layers.Dense(4) for _ in range(16)], tf.Variable(tf.eye(4))

    def step(x):
        descend(lambda: sum(tf.stop_gradient(layer(x)) for layer in cut) @ head, [head])

    (finding,) = found(plain_graph(tmp_path, step, X), "no_gradient")
    assert sum(name.startswith("StopGradient") for name in finding.ops) == 16


def test_ops_that_moved_from_many_devices_are_one_finding(tmp_path):
    @tf.function(autograph=False)
    def step(x):
        for number in range(4):
            with tf.device(f"/GPU:{number}"):
                x = tf.tanh(x @ x)
        return x

    truth.trace(tmp_path, lambda: step(tf.eye(4)))
    (finding,) = found(tb_opgraph.load(tmp_path), "placed_elsewhere")
    assert len(finding.ops) == 8


def test_statistics_that_nothing_moves_lack_no_gradient(tmp_path):
    norms = [
        layers.BatchNormalization(),
        layers.BatchNormalization(scale=False, center=False),
        layers.BatchNormalization(dtype="mixed_float16"),
        layers.BatchNormalization(axis=1, dtype="float32"),
    ]
    images = keras.Sequential([keras.Input((2, 2, 4)), *norms, layers.Flatten()])
    model = keras.Sequential([keras.Input((2, 2, 4)), images, layers.BatchNormalization()])
    weights, mean, variance = model.trainable_variables, tf.Variable(0.0), tf.Variable(1.0)

    def step(x):
        with tf.name_scope("standardize"):
            x = (x - mean) / tf.sqrt(variance + 1e-3)
        descend(lambda: model(x, training=False), weights)

    statuses = [
        v.status for v in plain_graph(tmp_path, step, tf.TensorSpec((2, 2, 2, 4))).variables
    ]
    assert (statuses.count("updated"), statuses.count("no_gradient")) == (len(weights), 0)


def test_a_variable_that_one_of_two_functions_trains_is_updated(tmp_path):
    first, second = layers.Dense(4, name="first"), layers.Dense(4, name="second")
    model, x = keras.Sequential([keras.Input((4,)), first, second]), tf.ones((2, 4))

    def training_of(weights):
        return tf.function(lambda: descend(lambda: model(x), weights), autograph=False)

    steps = [training_of(layer.weights) for layer in (first, second)]
    for _ in tb_opgraph.record(range(5), tmp_path, **training.WINDOW):
        for layer, step in zip((first, second), steps, strict=True):
            layer.trainable = True
            step()
            layer.trainable = False
    assert [variable.status for variable in tb_opgraph.load(tmp_path).variables] == ["updated"] * 4


def test_an_eager_sum_of_gradients_has_a_layer_and_no_pair(tmp_path):
    inputs = keras.Input((4,))
    stem = layers.Dense(4, name="stem")(inputs)
    ends = [layers.Dense(4, name=name)(stem) for name in ("left", "right")]
    model = keras.Model(inputs, layers.Multiply(name="gate")(ends), name="net")
    for x in tb_opgraph.record([tf.ones((2, 4))] * 5, tmp_path, **training.WINDOW):
        descend(lambda x=x: model(x), model.trainable_variables)
    sums = [op for op in tb_opgraph.load(tmp_path).ops if op.type == "AddN"]
    assert [(op.forward_op, op.layer) for op in sums] == [(None, "net/stem")]


def test_a_capture_is_never_told_to_capture(tmp_path):
    model = training.sequential(tf)
    infer = tf.function(model)
    for x, _ in tb_opgraph.record(training.dataset(tf), tmp_path, **training.WINDOW):
        infer(x)
    with_times = tb_opgraph.load(tmp_path)
    for profile in tmp_path.rglob("*.xplane.pb"):
        profile.unlink()
    without = tb_opgraph.load(tmp_path)
    assert found(with_times, "no_backward_pass")
    assert found(without, "no_timing")
    assert not [f for f in (*with_times.findings, *without.findings) if "tb_opgraph." in f.fix]


def test_a_graph_of_pytorch_gets_no_advice_about_tensorflow(real_logs):
    findings = tb_opgraph.load(real_logs / "torch-add-graph").findings
    assert [finding.code for finding in findings] == ["pytorch_graph"]


def test_a_last_custom_gradient_beside_a_plain_update_is_in_doubt(tmp_path):
    first, second = tf.Variable(tf.eye(4)), tf.Variable(tf.eye(4))
    halved = tf.custom_gradient(lambda weight: (tf.sign(weight), lambda dy: dy * 0.5))

    def step(x):
        descend(lambda: x @ halved(tf.convert_to_tensor(first)) @ second, [first, second])

    assert found(plain_graph(tmp_path, step, X), "uncertain_phases")


def test_a_second_gradient_call_without_a_seed_is_in_doubt(tmp_path):
    weight = tf.Variable(tf.eye(4))

    def step(x):
        with tf.GradientTape(persistent=True) as tape:
            hidden = x @ weight
            with tape.stop_recording():
                first = tape.gradient(hidden, weight)
            later = tf.tanh(hidden)
        return first, tape.gradient(later, weight, output_gradients=x)

    (finding,) = found(plain_graph(tmp_path, step, X), "uncertain_phases")
    assert finding.ops == ("Tanh",)


def test_forward_mode_gradients_are_in_doubt(tmp_path):
    weight = tf.Variable(tf.eye(4))

    def step(x):
        with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as accumulator:
            result = tf.tanh(x @ weight)
        return accumulator.jvp(result)

    assert found(plain_graph(tmp_path, step, X), "uncertain_phases")


def test_recomputation_under_tf_gradients_says_what_it_lacks(tmp_path):
    block = keras.Sequential([keras.Input((4,)), layers.Dense(4), layers.Dense(4)], name="block")

    def step(x):
        return tf.gradients(tf.recompute_grad(block)(x), x)

    snapshot = plain_graph(tmp_path, step, X)
    layers_of = {op.layer for op in snapshot.ops if op.kind == "matmul" and op.phase == "forward"}
    lost = [op for op in snapshot.ops if op.kind == "matmul" and op.layer not in layers_of]
    assert [f.ops for f in found(snapshot, "gradients_without_layer")] == [
        tuple(op.name for op in lost)
    ]


def test_logical_cpus_that_a_profile_does_not_tell_apart(tmp_path):
    @tf.function
    def step(x):
        with tf.device("/CPU:1"), tf.name_scope("there"):
            x = x @ x
        with tf.name_scope("anywhere"):
            return x @ x

    x = tf.eye(4)
    plain_graph(tmp_path, step.python_function, tf.TensorSpec((4, 4)))
    step(x)
    truth.profile(tmp_path, lambda: step(x))
    (finding,) = found(tb_opgraph.load(tmp_path), "cpus_not_told_apart")
    assert "anywhere/matmul" in finding.ops
