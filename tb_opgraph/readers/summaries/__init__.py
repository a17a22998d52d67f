"""The summaries in an event file that describe a model."""
