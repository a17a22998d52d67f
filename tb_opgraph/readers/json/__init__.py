"""JSON as files hold it, for the readers of every format that is written in it."""
