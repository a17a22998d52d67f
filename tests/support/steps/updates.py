"""Ways to get from gradients to new weights."""

import tensorflow as tf

from tests.support.steps.parts import (
    KERAS_3,
    dense_net,
    keras,
    layers,
    normal,
    squared,
    stack,
    step_kind,
    train,
)
from tests.support.training import mirrored_strategy


@step_kind
def clipping(part):
    def clip(gradients):
        return tf.clip_by_global_norm([tf.clip_by_value(g, -1, 1) for g in gradients], 1.0)[0]

    return train(part, dense_net(), normal(2, 4), keras.optimizers.Nadam(), adjust=clip)


@step_kind
def loss_scaling(part):
    optimizer = keras.mixed_precision.LossScaleOptimizer(keras.optimizers.Adam())
    model = stack(layers.Dense(4, dtype="mixed_float16"), layers.Dense(2, dtype="float32"))
    x = normal(2, 4)
    model(x)
    if KERAS_3:
        optimizer.build(model.trainable_variables)
        return train(part, model, x, optimizer, lambda y: optimizer.scale_loss(squared(y)))

    def scaled(y):
        return optimizer.get_scaled_loss(squared(y))

    return train(part, model, x, optimizer, scaled, optimizer.get_unscaled_gradients)


@step_kind
def mirrored(part):
    strategy = mirrored_strategy(tf)
    with strategy.scope():
        model, x, optimizer = dense_net(), normal(2, 4), keras.optimizers.Adam()
        model(x)
        optimizer.build(model.trainable_variables)

    def replica():
        with part("forward"), tf.GradientTape() as tape:
            loss = squared(model(x))
        with part("backward"):
            gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        return loss

    def step():
        with part("optimizer"):
            losses = strategy.run(replica)
        with part("other"):
            return strategy.reduce("SUM", losses, axis=None)

    return step


@step_kind
def mean_teacher(part):
    student, teacher, x = dense_net("student"), dense_net("teacher"), normal(2, 4)
    teacher(x)
    learn = train(part, student, x, loss=lambda y: squared(y - teacher(x)))

    def step():
        learn()
        with part("optimizer"):
            for slow, fast in zip(teacher.weights, student.weights, strict=True):
                slow.assign(0.99 * slow + 0.01 * fast)

    return step


def _adversaries():
    generator = stack(layers.Dense(4), layers.BatchNormalization(), name="generator")
    critic = stack(layers.Dense(4), layers.Dropout(0.1), layers.Dense(1), name="critic")
    critic(generator(normal(2, 3)))
    entropy = keras.losses.BinaryCrossentropy(from_logits=True)
    real = normal(2, 4)

    def losses():
        fake = critic(generator(normal(2, 3), training=True), training=True)
        judged = critic(real, training=True)
        fooled = entropy(tf.ones_like(fake), fake)
        return entropy(tf.ones_like(judged), judged) + entropy(tf.zeros_like(fake), fake), fooled

    return losses, [(critic, keras.optimizers.Adam()), (generator, keras.optimizers.SGD())]


@step_kind
def two_rounds(part):
    losses, players = _adversaries()
    metric = keras.metrics.Mean()

    def step():
        for index, (model, optimizer) in enumerate(players):
            with part("forward"), tf.GradientTape() as tape:
                loss = losses()[index]
            with part("backward"):
                gradients = tape.gradient(loss, model.trainable_variables)
            with part("optimizer"):
                optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
            with part("other"):
                metric.update_state(loss)

    return step


@step_kind
def two_tapes(part):
    losses, players = _adversaries()

    def step():
        with part("forward"), tf.GradientTape(persistent=True) as tape:
            values = losses()
        with part("backward"):
            gradients = [
                tape.gradient(value, model.trainable_variables)
                for value, (model, _) in zip(values, players, strict=True)
            ]
        with part("optimizer"):
            for own, (model, optimizer) in zip(gradients, players, strict=True):
                optimizer.apply_gradients(zip(own, model.trainable_variables, strict=True))
        return values

    return step


def _plain_net():
    weights = [tf.Variable(normal(4, 4)), tf.Variable(tf.zeros(4)), tf.Variable(normal(4, 2))]
    x = normal(3, 4)

    def loss():
        with tf.name_scope("hidden"):
            hidden = tf.sigmoid(x @ weights[0] + weights[1])
        with tf.name_scope("out"):
            return squared(hidden @ weights[2]) + 0.01 * tf.nn.l2_loss(weights[0])

    return weights, loss


@step_kind
def symbolic_gradients(part):
    weights, loss = _plain_net()
    velocities = [tf.Variable(tf.zeros_like(w)) for w in weights]
    counter, norm = tf.Variable(0), keras.metrics.Mean()

    def step():
        with part("forward"):
            value = loss()
        with part("backward"):
            gradients = tf.gradients(value, weights)
        with part("optimizer"):
            rate = 0.1 / (1.0 + tf.cast(counter, tf.float32))
            for weight, velocity, gradient in zip(weights, velocities, gradients, strict=True):
                velocity.assign(0.9 * velocity + gradient)
                weight.assign(weight - rate * velocity)
            counter.assign_add(1)
        with part("other"):
            norm.update_state(tf.linalg.global_norm(gradients))
        return value

    return step


@step_kind
def v1_optimizer(part):
    weights, loss = _plain_net()
    optimizer, counter = tf.compat.v1.train.AdamOptimizer(), tf.Variable(0, dtype=tf.int64)

    def step():
        with part("forward"):
            value = loss()
        with part("backward"):
            pairs = optimizer.compute_gradients(value, weights)
        with part("optimizer"):
            optimizer.apply_gradients(pairs, counter)
        return value

    return step


@step_kind
def accumulation(part):
    weights, loss = _plain_net()
    sums = [tf.Variable(tf.zeros_like(w)) for w in weights]

    def step():
        for _ in range(2):
            with part("forward"), tf.GradientTape() as tape:
                value = loss()
            with part("backward"):
                gradients = tape.gradient(value, weights)
            with part("optimizer"):
                for total, gradient in zip(sums, gradients, strict=True):
                    total.assign_add(gradient)
        with part("optimizer"):
            for weight, total in zip(weights, sums, strict=True):
                weight.assign_sub(0.01 * total)
                total.assign(tf.zeros_like(total))

    return step


@step_kind
def scaled_by_hand(part):
    """Loss scaling, weight decay, a skipped update and a moving average, all hand-written."""
    weights, loss = _plain_net()
    averages = [tf.Variable(w) for w in weights]

    def step():
        with part("forward"), tf.GradientTape() as tape:
            value = loss()
            scaled = value * 128.0
        with part("backward"):
            gradients = tape.gradient(scaled, weights)
        with part("optimizer"):
            gradients = [g / 128.0 for g in gradients]
            finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(g)) for g in gradients])
            for weight, average, gradient in zip(weights, averages, gradients, strict=True):
                weight.assign(weight * 0.999)
                weight.assign_sub(0.1 * tf.where(finite, gradient, tf.zeros_like(gradient)))
                average.assign(0.9 * average + 0.1 * weight)
        with part("other"):
            return value, tf.norm(weights[0]), tf.reduce_max(tf.abs(gradients[0]))

    return step
