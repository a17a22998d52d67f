"""Captures a JAX loop, or Keras on JAX. The graph is the compiled program in the profile."""
