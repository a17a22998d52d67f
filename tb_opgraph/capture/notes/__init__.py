"""What a capture learns from the user's objects, with no framework imported."""
