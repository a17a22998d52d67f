"""The logdir that the plugin and browser tests look at, written by real TensorFlow."""

import shutil

import pytest

STEPS = 4
ODD_RUN = "lr=1e-3, größe [a] #1 100%"
MARKUP = "<img src=x onerror=alert(1)>&amp;\"'"
# Of `write_model`: Dense layers of 64x128, twice 128x256 and 256x128, and 128x10, with biases.
PARAMETERS = 65 * 128 + 2 * (129 * 256 + 257 * 128) + 129 * 10


@pytest.fixture(scope="session")
def page_logs(request, tmp_path_factory):
    """Runs: model, two_devices, graph_only, profile_only, markup, scalars and ODD_RUN."""
    logs = tmp_path_factory.getbasetemp() / "page_logs"
    if not logs.exists():
        tf = request.getfixturevalue("tf")
        write_two_devices(tf, logs / "two_devices")
        write_graphs(tf, logs)
        write_scalars(tf, logs / "scalars")
        write_model(tf, logs / "model")
        shutil.copytree(logs / "two_devices", logs / ODD_RUN)
        shutil.copytree(logs / "model" / "plugins", logs / "profile_only" / "plugins")
    return logs


def trace(tf, step, folder):
    from tests.support import truth

    function = tf.function(step, autograph=False)
    # The pickers fold a graph of one op away. An eager op would leave one on its first run only.
    one_op = tf.function(lambda x: x, autograph=False)
    truth.trace(folder, lambda: (one_op(tf.constant(1.0)), function()))
    truth.profile(folder, function, STEPS)


def write_model(tf, folder):
    """A subclassed model: net/{embed, block1/{up, down}, block2/{up, down}, head}, with Adam."""
    keras = tf.keras

    class Block(keras.layers.Layer):
        def __init__(self, name):
            super().__init__(name=name)
            self.up = keras.layers.Dense(256, activation="tanh", name="up")
            self.down = keras.layers.Dense(128, name="down")

        def call(self, x):
            return x + self.down(self.up(x))

    class Net(keras.Model):
        def __init__(self):
            super().__init__(name="net")
            self.embed = keras.layers.Dense(128, activation="relu", name="embed")
            self.block1, self.block2 = Block("block1"), Block("block2")
            self.head = keras.layers.Dense(10, name="head")

        def call(self, x):
            return self.head(self.block2(self.block1(self.embed(x))))

    model, optimizer, batch = Net(), keras.optimizers.Adam(), tf.random.normal((256, 64))
    model(batch)
    optimizer.build(model.trainable_variables)

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(batch)))
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        return loss

    trace(tf, step, folder)


def write_two_devices(tf, folder):
    """decoder/project runs on CPU:1, and no gradient reaches the variable of encoder/side."""
    with tf.device("/cpu:0"):
        first, cut_off = (tf.Variable(tf.random.normal((64, 64))) for _ in range(2))
    with tf.device("/cpu:1"):
        second = tf.Variable(tf.random.normal((64, 8)))
    x = tf.random.normal((32, 64))

    def step():
        with tf.GradientTape() as tape:
            with tf.device("/cpu:0"), tf.name_scope("encoder"):
                hidden = tf.tanh(tf.matmul(x, first, name="project"))
                hidden += tf.stop_gradient(tf.matmul(x, cut_off, name="side"))
            with tf.device("/cpu:1"), tf.name_scope("decoder"):
                loss = tf.reduce_mean(tf.square(tf.matmul(hidden, second, name="project")))
        weights = [first, second]
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(0.01 * gradient)
        return loss

    trace(tf, step, folder)


def write_graphs(tf, logs):
    """A graph without timing, and its copy with markup in every name, which TensorFlow refuses."""

    @tf.function(autograph=False)
    def infer(x):
        with tf.name_scope("scale"):
            return tf.tanh(x * tf.cast(tf.constant(2**62 + 1, tf.int64, name="huge"), tf.float32))

    graph = infer.get_concrete_function(tf.TensorSpec((8, 3))).graph.as_graph_def()
    write_graph(tf, graph, logs / "graph_only")
    for node in graph.node:
        node.name = MARKUP + node.name
        node.input[:] = [MARKUP + tensor for tensor in node.input]
        node.attr["note"].s = MARKUP.encode()
    write_graph(tf, graph, logs / "markup")


def write_graph(tf, graph, folder):
    writer = tf.summary.create_file_writer(str(folder))
    with writer.as_default():
        tf.summary.graph(graph)
    writer.close()


def write_scalars(tf, folder):
    writer = tf.summary.create_file_writer(str(folder))
    with writer.as_default():
        tf.summary.scalar("loss", 1.0, step=0)
    writer.close()
