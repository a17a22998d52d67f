"""Gradients of gradients."""

import tensorflow as tf

from tests.support.steps.parts import (
    dense_net,
    keras,
    layers,
    normal,
    squared,
    stack,
    step_kind,
)


@step_kind
def second_order(part):
    critic, x, optimizer = dense_net(outputs=1), normal(2, 4), keras.optimizers.RMSprop()
    critic(x)

    def step():
        with tf.GradientTape() as outer:
            with part("forward"), tf.GradientTape() as inner:
                inner.watch(x)
                score = critic(x)
            with part("backward"):
                slope = inner.gradient(score, x)
            with part("forward"):
                penalty = tf.reduce_mean((tf.norm(slope, axis=1) - 1.0) ** 2)
                loss = tf.reduce_mean(score) + 10.0 * penalty
        with part("backward"):
            gradients = outer.gradient(loss, critic.trainable_variables)
        with part("optimizer"):
            optimizer.apply_gradients(zip(gradients, critic.trainable_variables, strict=True))
        return loss

    return step


@step_kind
def symbolic_second_order(part):
    model, x = stack(layers.SimpleRNN(3), layers.Dense(1)), normal(2, 3, 2)
    critic, optimizer = dense_net("critic", 1), keras.optimizers.Adam()
    critic(model(x))

    def step():
        with tf.name_scope("train"):
            with part("forward"):
                hidden = model(x)
                score = critic(hidden)
            with part("backward"):
                (slope,) = tf.gradients(score, hidden)
            with part("forward"):
                loss = squared(slope) + squared(score)
            weights = model.trainable_variables + critic.trainable_variables
            with part("backward"):
                gradients = tf.gradients(loss, weights)
            with part("optimizer"):
                optimizer.apply_gradients(zip(gradients, weights, strict=True))

    return step


def _loss_on_second_derivative(part, residual, activation=lambda y: y):
    model = stack(layers.Dense(4, activation="tanh"), layers.Dense(1))
    x, optimizer = normal(4, 1), keras.optimizers.SGD()
    model(x)

    def step():
        with tf.GradientTape() as outer:
            with tf.GradientTape() as second:
                second.watch(x)
                with part("forward"), tf.GradientTape() as first:
                    first.watch(x)
                    value = activation(model(x))
                with part("backward"):
                    slope = first.gradient(value, x)
            with part("backward"):
                curvature = second.gradient(slope, x)
            with part("forward"):
                loss = squared(residual(value, slope, curvature))
        with part("backward"):
            gradients = outer.gradient(loss, model.trainable_variables)
        with part("optimizer"):
            optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))

    return step


@step_kind
def third_order(part):
    """A loss on a second derivative, through an activation with a custom gradient at its end."""
    return _loss_on_second_derivative(part, lambda y, _, curvature: curvature + y, tf.nn.swish)


@step_kind
def physics_informed(part):
    """The first gradient's matmuls are differentiated by two later passes."""
    return _loss_on_second_derivative(part, lambda y, slope, curvature: curvature + y * slope)


@step_kind
def hessian_vector_product(part):
    model, x = dense_net(), normal(2, 4)
    model(x)
    weights = model.trainable_variables
    directions = [normal(*weight.shape) for weight in weights]

    def step():
        with tf.GradientTape() as outer:
            with part("forward"), tf.GradientTape() as inner:
                loss = squared(model(x))
            with part("backward"):
                gradients = inner.gradient(loss, weights)
        with part("backward"):
            products = outer.gradient(gradients, weights, output_gradients=directions)
        with part("optimizer"):
            for weight, product in zip(weights, products, strict=True):
                weight.assign_sub(0.1 * product)

    return step
