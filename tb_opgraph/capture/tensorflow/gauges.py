"""The memory of TensorFlow's GPU. TensorFlow cannot be asked how far a GPU has come."""

import tensorflow as tf

from tb_opgraph.capture.tensorflow.profiler import has_gpus


class TfGauges:
    def __init__(self) -> None:
        self._has_gpus = has_gpus()

    def mark(self, host_seconds: float) -> None:
        return None

    def memory_bytes(self) -> int | None:
        usage = tf.config.experimental.get_memory_info("GPU:0") if self._has_gpus else {}
        return usage.get("current") or None

    def close(self) -> None:
        pass
