"""Captures a step of TensorFlow."""
