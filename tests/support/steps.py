"""Training steps of every kind that the analysis must understand. See `truth.log_step`."""

import tensorflow as tf

from tests.support.training import mirrored_strategy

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
def recurrent(part):
    model = stack(
        layers.Bidirectional(layers.GRU(3, return_sequences=True)),
        layers.LSTM(4, return_sequences=True),
        layers.SimpleRNN(2),
    )
    return train(part, model, normal(2, 4, 3), keras.optimizers.SGD(momentum=0.9))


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
def misleading_names(part):
    names = ["gradient_tape", "adam", "dense_grad", "optimizer", "metrics", "input", "save"]
    alone = layers.Dense(4, name="gradient_tape")
    rest = stack(*(layers.Dense(4, activation="relu", name=n) for n in names), name="gradients")

    def model(x, training=False):
        return rest(alone(x))

    x = normal(2, 4)
    model(x)
    return train(part, model, x, variables=alone.trainable_variables + rest.trainable_variables)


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


@step_kind
def stacked_recurrent(part):
    """In Keras 2 the two layers' ops have the very same names in the profile."""
    model = stack(
        layers.LSTM(3, return_sequences=True, name="long"),
        layers.Lambda(lambda x: x[:, :2]),
        layers.LSTM(3, name="short"),
    )
    return train(part, model, normal(2, 5, 3), keras.optimizers.SGD())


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
def physics_informed(part):
    """The first gradient's matmuls are differentiated by two later passes."""
    return _loss_on_second_derivative(part, lambda y, slope, curvature: curvature + y * slope)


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
def recomputed_loss(part):
    """Keras 2 gives the recomputed ops the scopes of the first."""
    net, x = stack(layers.Dense(4, activation="relu"), layers.Dense(2)), normal(2, 4)
    net(x)
    whole = tf.recompute_grad(lambda x: squared(net(x)))
    weights = [each.value if KERAS_3 else each for each in net.trainable_variables]
    return train(part, lambda x, training=False: whole(x), x, loss=tf.identity, variables=weights)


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
