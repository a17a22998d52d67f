"""Captures a JAX loop, or Keras on JAX. The graph is the compiled program in the profile."""

from tb_opgraph.capture.jax.framework import Jax
from tb_opgraph.capture.protocol import Training


def open_framework(training: Training) -> Jax:
    return Jax(training)
