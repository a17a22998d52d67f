"""Writers of snapshots and comparisons, and their JSON Schemas."""
