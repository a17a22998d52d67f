"""Keras on JAX, with no TensorFlow: `python demo/keras_on_jax.py`, `tensorboard --logdir logs`."""

import os

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np

import tb_opgraph

model = keras.Sequential(
    [
        keras.Input((28, 28, 1)),
        keras.layers.Conv2D(16, 3, activation="relu", name="stem"),
        keras.layers.BatchNormalization(name="norm"),
        keras.layers.Flatten(name="flat"),
        keras.layers.Dense(128, activation="relu", name="hidden"),
        keras.layers.Dense(10, name="head"),
    ],
    name="net",
)
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))

random = np.random.default_rng(0)
images, labels = random.random((1024, 28, 28, 1), np.float32), random.integers(10, size=1024)
model.fit(images, labels, callbacks=[tb_opgraph.Callback("logs/keras_on_jax")])
