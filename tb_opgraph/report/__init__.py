"""A snapshot or a comparison as HTML: one file to send, or a notebook's output."""
