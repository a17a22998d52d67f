"""The errors that a user is meant to read."""


class LogError(Exception):
    """Input that cannot be used. The message names the file or the run, and the cause."""


class NotFoundError(LogError):
    """A run, snapshot, step or op that is not there."""


class UnsupportedError(LogError):
    """A kind of log that is recognized, and not read."""


class LimitError(LogError):
    """Input past one of the limits."""
