"""A capture over its whole run: every step's time and memory, and when to profile again."""
