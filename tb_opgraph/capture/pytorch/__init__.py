"""Captures the steps of PyTorch, also under Keras. No op computes otherwise for it."""
