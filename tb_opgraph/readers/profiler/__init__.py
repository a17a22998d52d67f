"""What the profiler of TensorFlow 2 and JAX records, whether saved as XSpace or as trace JSON.

A format's reader yields a `Recording` for each host, of which `table.py` makes a `Trace`.
"""
