"""What the profiler of TensorFlow 2 and JAX records, whether saved as XSpace or as trace JSON.

A format's reader yields a `Trace` per host (trace.py), and `table.profile_of` makes the event
table of them.
"""
