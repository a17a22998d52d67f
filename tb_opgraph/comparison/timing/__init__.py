"""Whether a time changed: one statistical test, and the samples that it is given."""
