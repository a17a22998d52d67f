"""Kinds of model, under a plain training step."""

import tensorflow as tf

from tests.support.steps.parts import (
    dense_net,
    keras,
    layers,
    normal,
    stack,
    step_kind,
    train,
)


@step_kind
def convolutions(part):
    x = inputs = keras.Input((8, 8, 3))
    x = layers.BatchNormalization(name="norm")(layers.Conv2D(4, 3, padding="same", name="conv")(x))
    x = x + layers.DepthwiseConv2D(3, padding="same", activation="relu", name="depthwise")(x)
    x = layers.Conv2DTranspose(4, 2, strides=2, name="up")(layers.MaxPooling2D()(x))
    x = layers.Concatenate()([x, layers.SeparableConv2D(2, 1, name="separable")(x)])
    x = layers.Dense(3, name="head")(layers.Dropout(0.1)(layers.Flatten()(x)))
    labels, loss = tf.one_hot([0, 1], 3), keras.losses.CategoricalCrossentropy(from_logits=True)
    model = keras.Model(inputs, x, name="net")
    return train(part, model, normal(2, 8, 8, 3), loss=lambda y: loss(labels, y))


@step_kind
def transformer(part):
    inputs = keras.Input((5,), dtype="int32")
    x = layers.Embedding(20, 8)(inputs)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4, dropout=0.1)(x, x))
    x = layers.Dense(3, activation="softmax")(layers.Dense(8, activation="gelu")(x))
    labels, loss = tf.zeros((2, 5), tf.int32), keras.losses.SparseCategoricalCrossentropy()
    schedule = keras.optimizers.schedules.CosineDecay(0.01, 100)
    optimizer = keras.optimizers.AdamW(schedule, clipnorm=1.0, use_ema=True)
    model = keras.Model(inputs, x, name="net")
    return train(part, model, tf.ones((2, 5), tf.int32), optimizer, lambda y: loss(labels, y))


@step_kind
def sparse_gradients(part):
    inputs = keras.Input((4,), dtype="int32")
    embed = layers.Embedding(20, 4)
    x = layers.Dense(2)(embed(inputs) * embed(inputs + 1))
    model = keras.Model(inputs, x, name="net")
    return train(part, model, tf.ones((2, 4), tf.int32), keras.optimizers.Adagrad())


@step_kind
def tied_embedding(part):
    """One variable gets a sparse and a dense gradient."""
    table, ids = tf.Variable(normal(10, 4)), tf.constant([1, 2, 3])

    def model(ids, training=False):
        with tf.name_scope("embed"):
            hidden = tf.gather(table, ids)
        with tf.name_scope("head"):
            return tf.matmul(hidden, table, transpose_b=True)

    return train(part, model, ids, keras.optimizers.SGD(), variables=[table])


@step_kind
def misleading_names(part):
    names = ["gradient_tape", "adam", "dense_grad", "optimizer", "metrics", "input", "save"]
    alone = layers.Dense(4, name="gradient_tape")
    rest = stack(*(layers.Dense(4, activation="relu", name=n) for n in names), name="gradients")

    def model(x, training=False):
        return rest(alone(x))

    x = normal(2, 4)
    model(x)
    return train(part, model, x, variables=alone.trainable_variables + rest.trainable_variables)


@step_kind
def misleading_scopes(part):
    """Unlike the layers of `misleading_names`, these hold no variable."""
    weights = [tf.Variable(normal(3, 3)) for _ in range(2)]

    def model(x, training=False):
        with tf.name_scope("encoder"):
            x = x @ weights[0]
        with tf.name_scope("gradient_tape"):
            x = tf.nn.relu(x) * 2.0
        with tf.name_scope("gradients"), tf.name_scope("dense_grad"):
            x = tf.tanh(x)
        with tf.name_scope("decoder"):
            return x @ weights[1]

    return train(part, model, normal(2, 3), variables=weights)


@step_kind
def unscoped_arithmetic(part):
    """Nothing but edges and types tells these ops apart."""
    a, b = tf.Variable(normal(3, 4)), tf.Variable(normal(4))

    def model(x, training=False):
        y = tf.exp(-tf.abs(a * x + b)) / tf.sqrt(tf.reduce_sum(a * a, axis=1, keepdims=True) + 1)
        y = tf.concat([tf.maximum(y, 0.1), tf.transpose(tf.reshape(y - b, (4, 3)))], axis=0)
        return tf.math.log(tf.nn.softmax(y[1:]) + 1.0) * tf.reduce_max(y) ** 2

    return train(part, model, normal(3, 4), keras.optimizers.SGD(), variables=[a, b])


@step_kind
def cut_and_frozen(part):
    frozen, cut, head = (layers.Dense(4, name=name) for name in ("frozen", "cut", "head"))
    part.truth.without_gradient = 4

    def model(x, training=False):
        return head(frozen(x) + tf.stop_gradient(cut(x)))

    x = normal(2, 4)
    model(x)
    return train(part, model, x, variables=cut.trainable_variables + head.trainable_variables)


@step_kind
def fine_tuning(part):
    """Of a frozen normalization, only gamma and beta could have had a gradient."""
    conv, norm = layers.Conv2D(2, 3, name="conv"), layers.BatchNormalization(name="norm")
    model, x = stack(conv, norm, layers.Flatten(), layers.Dense(2, name="head")), normal(2, 4, 4, 1)
    model(x)
    conv.trainable = norm.trainable = False
    part.truth.without_gradient = 4
    return train(part, model, x)


@step_kind
def input_and_early_metrics(part):
    data = tf.data.Dataset.from_tensors((tf.ones((2, 4), tf.uint8), tf.constant([0, 1])))
    batches, model, optimizer = iter(data.repeat()), dense_net(), keras.optimizers.SGD()
    mean, accuracy = keras.metrics.Mean(), keras.metrics.SparseCategoricalAccuracy()
    model(normal(2, 4))

    def step():
        with part("input"):
            x, y = next(batches)
            x = tf.cast(x, tf.float32) / 255.0
        with part("forward"), tf.GradientTape() as tape:
            logits = model(x)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))
        with part("other"):
            mean.update_state(loss)
            accuracy.update_state(y, logits)
        with part("backward"):
            gradients = tape.gradient(loss, model.trainable_variables)
        with part("optimizer"):
            optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        with part("other"):
            return mean.result(), accuracy.result()

    return step


@step_kind
def inference(part):
    model = stack(layers.Conv2DTranspose(2, 2, name="gradients"), layers.Dense(2, name="adam"))
    x, loss, metric = normal(1, 4, 4, 2), keras.losses.MeanSquaredError(), keras.metrics.Mean()
    model(x)

    def step():
        with part("forward"):
            value = loss(tf.zeros((1, 5, 5, 2)), model(x))
        with part("other"):
            metric.update_state(value)
            return metric.result()

    return step
