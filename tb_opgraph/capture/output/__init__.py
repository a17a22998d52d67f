"""The files and the messages that a capture writes."""
