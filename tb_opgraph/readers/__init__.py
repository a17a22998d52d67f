"""Bytes to a raw graph or to op events: one file per format. Knows formats, not phases."""
