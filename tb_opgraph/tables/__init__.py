"""Measures, filters and totals of a snapshot, for the page, the terminal and the CSV."""
