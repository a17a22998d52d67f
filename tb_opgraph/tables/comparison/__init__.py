"""The tables of a comparison, and its changes in words."""
