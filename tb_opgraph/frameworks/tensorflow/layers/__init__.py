"""The layer that each op serves."""
