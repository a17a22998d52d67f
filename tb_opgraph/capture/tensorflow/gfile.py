"""TensorFlow's own file systems, for a URL that fsspec has no package for."""

import tensorflow as tf
from fsspec import AbstractFileSystem


def can_open(url: str) -> bool:
    return url.partition("://")[0] in tf.io.gfile.get_registered_schemes()


class FileSystem(AbstractFileSystem):  # type: ignore[misc]
    """As much of one as a `RunFolder` uses."""

    def exists(self, path: str) -> bool:
        return bool(tf.io.gfile.exists(path))

    def ls(self, path: str, detail: bool) -> list[str]:
        return list(tf.io.gfile.listdir(path))

    def makedirs(self, path: str, exist_ok: bool) -> None:
        tf.io.gfile.makedirs(path)

    def pipe_file(self, path: str, value: bytes) -> None:
        with tf.io.gfile.GFile(path, "wb") as file:
            file.write(value)

    def cat_file(self, path: str) -> bytes:
        with tf.io.gfile.GFile(path, "rb") as file:
            return bytes(file.read())

    def mv(self, source: str, target: str) -> None:
        tf.io.gfile.rename(source, target, overwrite=True)

    def rm_file(self, path: str) -> None:
        tf.io.gfile.remove(path)
