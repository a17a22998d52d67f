"""A logged graph, opened into one list of ops with their real edges."""
