"""Loops, branches and calls."""

import tensorflow as tf

from tests.support.steps.parts import (
    dense_net,
    keras,
    layers,
    normal,
    squared,
    stack,
    step_kind,
    train,
)


@step_kind
def recurrent(part):
    model = stack(
        layers.Bidirectional(layers.GRU(3, return_sequences=True)),
        layers.LSTM(4, return_sequences=True),
        layers.SimpleRNN(2),
    )
    return train(part, model, normal(2, 4, 3), keras.optimizers.SGD(momentum=0.9))


@step_kind
def stacked_recurrent(part):
    """In Keras 2 the two layers' ops have the very same names in the profile."""
    model = stack(
        layers.LSTM(3, return_sequences=True, name="long"),
        layers.Lambda(lambda x: x[:, :2]),
        layers.LSTM(3, name="short"),
    )
    return train(part, model, normal(2, 5, 3), keras.optimizers.SGD())


@step_kind
def dynamic_batch(part):
    """With an unknown batch size the tape starts from `ones_like`, after the delayed loop."""
    size = tf.Variable(3)
    inner = stack(layers.Embedding(9, 4), layers.LSTM(3), layers.Dense(2))
    inner(tf.ones((2, 5), tf.int32))

    def model(x, training=False):
        return inner(tf.ones((size, 5), tf.int32))

    def per_example(y):
        return tf.reduce_sum(y * y, axis=1)

    return train(part, model, None, loss=per_example, variables=inner.trainable_variables)


@step_kind
def two_rounds_with_loops(part):
    model = stack(layers.GRU(3, dropout=0.2), layers.Dense(2, activation="swish"))
    x, optimizer = normal(2, 4, 3), keras.optimizers.SGD()
    model(x)

    def step():
        for _ in range(2):
            with part("forward"), tf.GradientTape() as tape:
                loss = tf.reduce_sum(model(x, training=True))
            with part("backward"):
                gradients = tape.gradient(loss, model.trainable_variables)
            with part("optimizer"):
                optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))

    return step


@step_kind
def loops_branches_and_calls(part):
    first, second, third = (tf.Variable(normal(4, 4)) for _ in range(3))

    @tf.function(autograph=False)
    def block(x):
        with tf.name_scope("block"):
            return tf.tanh(x @ third)

    def body(index, x):
        with tf.name_scope("choice"):
            return index + 1, tf.cond(index > 0, lambda: x @ first, lambda: block(x @ second))

    def model(x, training=False):
        with tf.name_scope("loop"):
            x = tf.while_loop(lambda index, _: index < 3, body, (0, x))[1]
        with tf.name_scope("twice"):
            return block(block(x))

    return train(part, model, normal(2, 4), variables=[first, second, third])


@step_kind
def compiled_parts(part):
    """The loss with its gradients, and the update, are functions of their own."""
    model, x, optimizer = dense_net(), normal(2, 4), keras.optimizers.SGD(momentum=0.5)
    model(x)
    optimizer.build(model.trainable_variables)

    @tf.function(autograph=False)
    def loss():
        return squared(model(x))

    @tf.function(autograph=False)
    def update(gradients):
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))

    def step():
        with part("forward"), tf.GradientTape() as tape:
            value = loss()
        with part("backward"):
            gradients = tape.gradient(value, model.trainable_variables)
        with part("optimizer"):
            update(gradients)
        return value

    return step
