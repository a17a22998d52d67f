"""Train small models on generated data, and log them: `python demo/train.py LOGDIR`."""

import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tb_opgraph

keras, layers = tf.keras, tf.keras.layers
CLASSES, BATCH_SIZE, BATCHES = 4, 32, 40


def striped_images() -> tuple[Any, Any]:
    """Noisy stripes, whose direction is the class."""
    random = np.random.default_rng(0)
    labels = random.integers(CLASSES, size=BATCH_SIZE * BATCHES)
    rows, columns = np.mgrid[:28, :28]
    angles = labels[:, None, None] * np.pi / CLASSES
    stripes = np.sin(rows * np.cos(angles) + columns * np.sin(angles))
    return (stripes + random.normal(size=stripes.shape))[..., None].astype("float32"), labels


def convolutional(width: int) -> Any:
    inputs = keras.Input((28, 28, 1))
    x = layers.Conv2D(16, 3, padding="same", activation="relu", name="stem")(inputs)
    x = layers.MaxPooling2D(name="pool")(x)
    y = layers.Conv2D(width, 3, padding="same", activation="relu", name="expand")(x)
    y = layers.Conv2D(16, 3, padding="same", name="project")(y)
    x = layers.Add(name="skip")([x, layers.BatchNormalization(name="norm")(y)])
    x = layers.Dropout(0.1, name="dropout")(layers.GlobalAveragePooling2D(name="average")(x))
    model = keras.Model(inputs, layers.Dense(CLASSES, name="head")(x), name="cnn")
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def fit_convolutional(logdir: Path, width: int) -> None:
    """Keras' `fit`, with the callback."""
    callbacks = [tb_opgraph.Callback(logdir)]
    convolutional(width).fit(
        *striped_images(), batch_size=BATCH_SIZE, callbacks=callbacks, verbose=0
    )


def fit_from_slow_storage(logdir: Path, parallel_reads: int | None) -> None:
    """Each image takes 2 ms to arrive, as from a network drive. The fix: read several at once."""
    images, labels = striped_images()

    def read(index: int) -> Any:
        time.sleep(0.002)
        return images[index]

    def load(index: Any) -> tuple[Any, Any]:
        image = tf.numpy_function(read, [index], tf.float32)
        return tf.ensure_shape(image, images.shape[1:]), tf.gather(labels, index)

    dataset = tf.data.Dataset.range(len(images)).map(load, num_parallel_calls=parallel_reads)
    dataset = dataset.batch(BATCH_SIZE, drop_remainder=True).prefetch(2)
    options = tf.data.Options()
    # By default there is one thread for each core, though a read only waits.
    options.threading.private_threadpool_size = parallel_reads or 0
    dataset = dataset.with_options(options)
    callbacks = [tb_opgraph.Callback(logdir)]
    convolutional(width=24).fit(dataset, shuffle=False, callbacks=callbacks, verbose=0)


def loop_on_two_devices(logdir: Path) -> None:
    """A hand-written step, with a mistake for the findings to catch: `gate` gets no gradient."""
    with tf.device("CPU:0"):
        encoder, gate = (layers.Dense(128, "tanh", name=name) for name in ("encoder", "gate"))
        hidden = encoder(tf.zeros((1, 28 * 28))) * gate(tf.zeros((1, 28 * 28)))
    with tf.device("CPU:1"):
        decoder = layers.Dense(CLASSES, name="decoder")
        decoder(hidden)
    weights = encoder.trainable_variables + decoder.trainable_variables
    optimizer = keras.optimizers.SGD(0.05)

    def step(images: Any, labels: Any) -> None:
        with tf.GradientTape() as tape:
            with tf.device("CPU:0"):
                pixels = tf.reshape(images, (BATCH_SIZE, -1))
                hidden = encoder(pixels) * tf.stop_gradient(gate(pixels))
            with tf.device("CPU:1"):
                logits = decoder(hidden)
                with tf.name_scope("loss"):
                    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
                    loss = tf.reduce_mean(losses)
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    # Plain TensorFlow, and nothing of this project: a trace of the first call, then a profile.
    compiled = tf.function(step)
    batches = list(tf.data.Dataset.from_tensor_slices(striped_images()).batch(BATCH_SIZE))
    tf.summary.trace_on(graph=True)
    compiled(*batches[0])
    with tf.summary.create_file_writer(str(logdir)).as_default():
        tf.summary.trace_export("train_step", step=0)
    with tf.profiler.experimental.Profile(str(logdir)):
        for number, batch in enumerate(batches[1:11]):
            with tf.profiler.experimental.Trace("train", step_num=number, _r=1):
                compiled(*batch)


def eager_attention(logdir: Path) -> None:
    """An eager loop, with `record`. Each row of an image is a token."""
    inputs = keras.Input((28, 28))
    x = layers.Dense(32, name="embed")(inputs)
    x = layers.LayerNormalization(name="norm")(
        x + layers.MultiHeadAttention(2, 16, name="attention")(x, x)
    )
    x = layers.GlobalAveragePooling1D(name="average")(x)
    model = keras.Model(inputs, layers.Dense(CLASSES, name="head")(x), name="transformer")
    optimizer = keras.optimizers.Adam()
    loss_of = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    dataset = tf.data.Dataset.from_tensor_slices(striped_images()).batch(BATCH_SIZE)
    for images, labels in tb_opgraph.record(dataset, str(logdir)):
        with tf.GradientTape() as tape:
            loss = loss_of(labels, model(images[..., 0], training=True))
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))


def main(logdir: Path) -> None:
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    runs: dict[str, Callable[[Path], None]] = {
        "two_devices": loop_on_two_devices,
        "eager_attention": eager_attention,
        "slow_input_fixed": lambda folder: fit_from_slow_storage(folder, parallel_reads=32),
        "slow_input": lambda folder: fit_from_slow_storage(folder, parallel_reads=None),
        "cnn_wide": lambda folder: fit_convolutional(folder, width=96),
        "cnn": lambda folder: fit_convolutional(folder, width=24),
    }
    for name, train in runs.items():
        shutil.rmtree(logdir / name, ignore_errors=True)
        keras.backend.clear_session()
        keras.utils.set_random_seed(0)
        train(logdir / name)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("logs")))
