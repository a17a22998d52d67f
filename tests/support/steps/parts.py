"""What the steps are made of."""

import tensorflow as tf

keras, layers = tf.keras, tf.keras.layers
KERAS_3 = hasattr(keras, "ops")
STEPS = {}


def step_kind(function):
    STEPS[function.__name__] = function
    return function


def stack(*items, name="net"):
    return keras.Sequential(list(items), name=name)


def dense_net(name="net", outputs=3):
    return stack(layers.Dense(8, activation="tanh"), layers.Dense(outputs), name=name)


def squared(y):
    return tf.reduce_mean(tf.square(y))


def train(part, model, x, optimizer=None, loss=squared, adjust=list, variables=None):
    """Forward, backward, update, and then a metric."""
    model(x)
    optimizer, metric = optimizer or keras.optimizers.Adam(), keras.metrics.Mean()

    def step():
        weights = variables or model.trainable_variables
        with part("forward"), tf.GradientTape() as tape:
            value = loss(model(x, training=True))
        with part("backward"):
            gradients = tape.gradient(value, weights)
        with part("optimizer"):
            pairs = [
                (g, w) for g, w in zip(adjust(gradients), weights, strict=True) if g is not None
            ]
            optimizer.apply_gradients(pairs)
        with part("other"):
            metric.update_state(value)
        return value

    return step


def normal(*shape):
    return tf.random.normal(shape)
