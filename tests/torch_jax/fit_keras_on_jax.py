"""Trains the models of test_jax_keras.py into a folder. A process has only one Keras backend."""

import json
import pathlib
import sys

import keras
import numpy as np
from keras import layers

import tb_opgraph


def sequence_model():
    tokens = keras.Input((6,), dtype="int32")
    x = layers.Embedding(50, 16, name="embed")(tokens)
    x = layers.MultiHeadAttention(2, 8, name="attend")(x, x)
    x = layers.LSTM(16, name="lstm")(x)
    shared = layers.Dense(16, name="dense")
    x = layers.Dense(4, name="dense_1")(shared(shared(x)))
    return keras.Model(tokens, x, name="net"), np.ones((128, 6), "int32"), {}


class Images(keras.Model):
    def __init__(self):
        super().__init__(name="net")
        stem = [layers.Conv2D(8, 3, name="conv"), layers.BatchNormalization(name="norm")]
        self.stem = keras.Sequential(stem, name="stem")
        self.frozen = layers.Dense(8, name="frozen", trainable=False)
        self.cut = layers.Dense(4, name="cut")
        self.drop, self.head = layers.Dropout(0.5, name="drop"), layers.Dense(4, name="head")

    def call(self, x, training=False):
        x = self.frozen(self.stem(x, training=training).mean((1, 2)))
        y = self.head(self.drop(x, training=training))
        return y + keras.ops.stop_gradient(self.cut(x))


def image_model():
    x = np.random.default_rng(0).random((48, 8, 8, 3), "f")
    return Images(), x, {"steps_per_execution": 2}


def reshaping_model():
    images = keras.Input((8, 8, 1))
    x = layers.Conv2D(4, 3, name="second")(layers.Conv2D(4, 3, name="first")(images))
    x = layers.Reshape((16, 4), name="rows")(x)
    x = layers.Dense(4, name="head")(layers.Flatten(name="flat")(layers.ReLU(name="relu")(x)))
    return keras.Model(images, x, name="net"), np.ones((48, 8, 8, 1), "f"), {}


def fit(build, callbacks):
    keras.utils.set_random_seed(0)
    model, x, options = build()
    model.compile(keras.optimizers.AdamW(name="adam"), "mse", **options)
    model.fit(x, np.ones((len(x), 4), "f"), batch_size=8, epochs=4, verbose=0, callbacks=callbacks)
    return model


def main(folder):
    facts = {}
    for build in (reshaping_model, sequence_model, image_model):
        model = fit(build, [tb_opgraph.Callback(folder / build.__name__)])
        facts[build.__name__] = {
            f"net/{layer.name}": layer.count_params() for layer in model.layers
        }
    plain = fit(image_model, []).get_weights()
    facts["same_weights"] = all(map(np.array_equal, model.get_weights(), plain))
    (folder / "facts.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
