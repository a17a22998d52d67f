"""See every op of a TensorFlow training step."""
