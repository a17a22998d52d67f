"""Pure functions from raw graphs and op events to a snapshot. No I/O."""
