"""The XSpace format, from bytes to the recording that `readers.profiler` makes sense of."""
