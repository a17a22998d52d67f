"""Variables, and the ops that read and update them."""
