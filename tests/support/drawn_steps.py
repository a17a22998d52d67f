"""Logs with shapes that matter to a drawing: nested layers, loops, depth, hostile names."""

import tensorflow as tf

from tests.support.truth import profile, trace

keras, layers = tf.keras, tf.keras.layers


class Block(layers.Layer):
    def __init__(self, name):
        super().__init__(name=name)
        self.expand = layers.Dense(16, activation="relu", name="expand")
        self.project = layers.Dense(8, name="project")

    def call(self, x):
        return x + self.project(self.expand(x))


class Net(keras.Model):
    def __init__(self):
        super().__init__(name="net")
        self.stem = layers.Dense(8, name="stem")
        self.first, self.second = Block("first"), Block("second")
        self.head = layers.Dense(3, name="head")

    def call(self, x):
        return self.head(self.second(self.first(self.stem(x))))


def log_training(logdir, model, shape):
    x, optimizer = tf.ones(shape), keras.optimizers.SGD()
    model(x)

    @tf.function(autograph=False)
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(x, training=True), name="loss")
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return loss

    trace(logdir, lambda: step(x))
    profile(logdir, lambda: step(x))


def log_function(logdir, function, shape=(2, 4)):
    concrete = tf.function(function, autograph=False).get_concrete_function(
        tf.TensorSpec(shape, name="x")
    )
    writer = tf.summary.create_file_writer(str(logdir))
    with writer.as_default():
        tf.summary.graph(concrete.graph.as_graph_def(add_shapes=True))
    writer.close()


def log_keras_json(logdir, model):
    """What Keras' own callback writes."""
    callback = keras.callbacks.TensorBoard(str(logdir))
    callback.set_model(model)
    callback.on_train_end()


def branching_model():
    x = keras.Input((4,), name="x")
    left, right = layers.Dense(5, name="left")(x), layers.Dense(6, name="right")(x)
    joined = layers.Concatenate(name="join")([left, right])
    return keras.Model(x, layers.Dense(1, name="out")(joined), name="net")


def residual_stack(names):
    """A function with one layer for each name, and a skip edge around every fourth."""

    def function(x):
        with tf.name_scope("net"):
            skipped = x
            for number, name in enumerate(names, 1):
                with tf.name_scope(name):
                    x = tf.matmul(x, tf.ones((4, 4)))
                    if number % 4 == 0:
                        skipped = x = x + skipped
        return x

    return function
