"""The one-line recorders. The only part of the project that imports TensorFlow."""

try:
    import tensorflow  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "tensorflow":
        raise
    raise ModuleNotFoundError(
        "tb_opgraph.Callback, record and log_graph need TensorFlow 2.15 or newer, which is not "
        "installed. Viewing does not need it. To add it: pip install 'tb-opgraph[tensorflow]'",
        name="tensorflow",
    ) from None
