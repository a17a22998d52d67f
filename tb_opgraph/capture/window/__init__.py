"""Which steps are recorded for the graph, profiled, and timed without the profiler."""
