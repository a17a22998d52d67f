"""Which ops compute a gradient, and of which forward op."""
