"""`tf.custom_gradient` and `tf.recompute_grad`, whose ops have no gradient's name."""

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


@step_kind
def custom_gradients(part):
    """The first layer's gradient, which comes last, has no gradient scope at all."""
    kernel = tf.Variable(normal(4, 4))
    rest = stack(layers.Dense(4, activation="swish"), layers.Dense(2, activation="swish"))

    @tf.custom_gradient
    def project(x, w):
        return tf.matmul(x, w), lambda dy: (dy, 0.5 * tf.matmul(x, dy, transpose_a=True) * w)

    @tf.custom_gradient
    def straight_through(x):
        return tf.round(x), lambda dy: dy * tf.ones_like(x)

    def model(x, training=False):
        with tf.name_scope("first"):
            hidden = project(x, kernel)
        return straight_through(rest(hidden))

    x = normal(2, 4)
    model(x)
    return train(part, model, x, variables=[kernel, *rest.trainable_variables])


@step_kind
def recomputation(part):
    blocks, x = [dense_net("first", 4), dense_net("second", 4), dense_net("third")], normal(2, 4)
    for block in blocks:
        block(x)

    def model(x, training=False):
        return blocks[2](tf.recompute_grad(blocks[1])(tf.recompute_grad(blocks[0])(x)))

    return train(part, model, x, variables=[v for b in blocks for v in b.trainable_variables])


@step_kind
def recomputed_loss(part):
    """Keras 2 gives the recomputed ops the scopes of the first."""
    net, x = stack(layers.Dense(4, activation="relu"), layers.Dense(2)), normal(2, 4)
    net(x)
    whole = tf.recompute_grad(lambda x: squared(net(x)))
    weights = [each.value if KERAS_3 else each for each in net.trainable_variables]
    return train(part, lambda x, training=False: whole(x), x, loss=tf.identity, variables=weights)


@step_kind
def binary_weights(part):
    """The custom gradient comes last, and uses no forward value."""
    first, second = tf.Variable(normal(3, 3)), tf.Variable(normal(3, 3))

    @tf.custom_gradient
    def binarize(weight):
        return tf.sign(weight), lambda dy: tf.clip_by_value(dy, -1.0, 1.0)

    def model(x, training=False):
        with tf.name_scope("binary"):
            return tf.tanh(x @ binarize(tf.convert_to_tensor(first))) @ second

    return train(part, model, normal(2, 3), keras.optimizers.SGD(), variables=[first, second])


def _linear_with_own_gradient():
    kernel, head = tf.Variable(normal(3, 3)), tf.Variable(normal(3, 2))

    @tf.custom_gradient
    def linear(x):
        def gradient(dy, variables):
            return dy @ tf.transpose(kernel), [tf.transpose(x) @ dy]

        return x @ kernel, gradient

    def model(x, training=False):
        with tf.name_scope("linear"):
            x = linear(x)
        with tf.name_scope("head"):
            return x @ head

    return model, [kernel, head]


@step_kind
def custom_gradient_then_clipping(part):
    model, weights = _linear_with_own_gradient()

    def clip(gradients):
        return tf.clip_by_global_norm(gradients, 1.0)[0]

    return train(part, model, normal(2, 3), adjust=clip, variables=weights)


@step_kind
def custom_gradient_then_own_update(part):
    """With a count of the steps since the last overflow, as dynamic loss scaling keeps."""
    (model, weights), x, streak = _linear_with_own_gradient(), normal(2, 3), tf.Variable(0)

    def step():
        with part("forward"), tf.GradientTape() as tape:
            loss = squared(model(x))
        with part("backward"):
            gradients = tape.gradient(loss, weights)
        with part("optimizer"):
            changes = [0.1 * gradient for gradient in gradients]
            is_finite = tf.math.is_finite(tf.linalg.global_norm(changes))
            for weight, change in zip(weights, changes, strict=True):
                weight.assign_sub(tf.where(is_finite, change, 0.0))
            streak.assign(tf.where(is_finite, streak + 1, 0))

    return step


@step_kind
def whole_loss_with_own_gradient(part):
    """No op of this step has a gradient's name."""
    weight, x, optimizer = tf.Variable(normal(3, 1)), normal(4, 3), keras.optimizers.SGD()

    @tf.custom_gradient
    def least_squares(w):
        error = x @ w - 1.0
        return tf.nn.l2_loss(error), lambda dy: dy * tf.matmul(x, error, transpose_a=True)

    def step():
        with part("forward"), tf.GradientTape() as tape, tf.name_scope("fit"):
            loss = least_squares(tf.convert_to_tensor(weight))
        with part("backward"):
            gradients = tape.gradient(loss, [weight])
        with part("optimizer"):
            optimizer.apply_gradients(zip(gradients, [weight], strict=True))

    return step


@step_kind
def whole_model_with_own_gradient(part):
    """The same with a variable inside the function, and a hand-written update."""
    weight, x = tf.Variable(normal(3, 1)), normal(4, 3)

    @tf.custom_gradient
    def least_squares(x):
        def gradient(dy, variables):
            return None, [tf.matmul(x, dy * error, transpose_a=True)]

        error = x @ weight - 1.0
        return tf.nn.l2_loss(error), gradient

    def step():
        with part("forward"), tf.GradientTape() as tape, tf.name_scope("fit"):
            loss = least_squares(x)
        with part("backward"):
            gradient = tape.gradient(loss, weight)
        with part("optimizer"):
            weight.assign_sub(0.1 * gradient)

    return step


def _own_gradient_on_every_weight(part, gradient, adjust=list):
    weights = [tf.Variable(normal(*shape)) for shape in [(3, 3), (3,)] * 2]
    wrapped = tf.custom_gradient(lambda weight: (tf.identity(weight), gradient))

    def model(x, training=False):
        for index in (0, 2):
            with tf.name_scope(f"layer{index}"):
                kernel, bias = (wrapped(tf.convert_to_tensor(w)) for w in weights[index:][:2])
                x = tf.tanh(x @ kernel + bias)
        return x

    optimizer = keras.optimizers.SGD()
    return train(part, model, normal(2, 3), optimizer, adjust=adjust, variables=weights)


@step_kind
def weights_clipped_by_norm(part):
    """The pass ends in two custom gradients, and neither uses a forward value."""
    return _own_gradient_on_every_weight(part, lambda dy: tf.clip_by_norm(dy, 1.0))


@step_kind
def straight_through_then_clipping(part):
    """Here the same ops are the optimizer's: they treat every gradient."""

    def clip(gradients):
        return [tf.clip_by_norm(gradient, 1.0) for gradient in gradients]

    return _own_gradient_on_every_weight(part, lambda dy: dy, clip)
