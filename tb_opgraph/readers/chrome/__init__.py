"""The Chrome traces of TensorFlow and JAX."""
