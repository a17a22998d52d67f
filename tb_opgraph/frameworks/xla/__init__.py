"""Compiled programs: all of a JAX step, and what XLA compiled of a TensorFlow step."""
