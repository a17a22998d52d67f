"""Writes the large logdirs that the benchmarks read: `python -m tests.benchmarks.workloads DIR`."""

import sys
from pathlib import Path

import tensorflow as tf

from tests.support import truth

keras, layers = tf.keras, tf.keras.layers


def densenet201():
    return keras.applications.DenseNet201(weights=None, input_shape=(32, 32, 3), classes=10)


def twenty_small_blocks():
    model = keras.Sequential([keras.Input((8, 8, 3)), layers.Flatten()])
    for _ in range(20):
        for layer in (layers.Dense(16), layers.BatchNormalization(), layers.ReLU()):
            model.add(layer)
    model.add(layers.Dense(10, activation="softmax"))
    return model


def log(logdir, make_model, steps):
    keras.backend.clear_session()
    model, adam = make_model(), keras.optimizers.Adam()
    images, labels = tf.random.normal((2, *model.input_shape[1:])), tf.constant([0, 1])
    adam.build(model.trainable_variables)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = keras.losses.SparseCategoricalCrossentropy()(
                labels, model(images, training=True)
            )
        gradients = tape.gradient(loss, model.trainable_variables)
        adam.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        return loss

    truth.trace(logdir, step, "train_step")
    truth.profile(logdir, step, steps)


if __name__ == "__main__":
    for name, make_model, steps in [
        ("densenet201", densenet201, 5),
        ("long", twenty_small_blocks, 144),
        ("long10", twenty_small_blocks, 1440),
    ]:
        if not Path(sys.argv[1], name).exists():
            log(Path(sys.argv[1], name), make_model, steps)
