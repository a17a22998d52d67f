"""Phases from names, data edges and creation order together. See docs/analysis.md."""
