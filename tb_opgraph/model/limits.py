"""Bounds on what is read, each adjustable through an environment variable."""

import contextlib
import os
from collections.abc import Iterator

from msgspec import Struct

from tb_opgraph.model.errors import LimitError, LogError

MIB = 1 << 20


class Limit(Struct, frozen=True, dict=True):
    variable: str
    default: int
    what: str
    # Input is measured in bytes or items; the variable counts this many of them.
    scale: int = 1

    @property
    def setting(self) -> int:
        text = os.environ.get(self.variable)
        if not text:
            return self.default
        if not text.isdecimal():
            raise LogError(f"{self.variable} must be a whole number, not {text!r}")
        return int(text)

    @property
    def value(self) -> int:
        return self.setting * self.scale

    def check(self, amount: int, subject: str) -> None:
        if amount > self.value:
            raise LimitError(
                f"{subject}: over the limit of {self.setting:,} {self.what}. "
                f"Set {self.variable} to raise it."
            )


class NoMemoryError(LogError, MemoryError):
    """The machine's own limit, which says nothing about the file and can pass."""


@contextlib.contextmanager
def enough_memory(subject: str) -> Iterator[None]:
    try:
        yield
    except NoMemoryError:
        raise
    except MemoryError as error:
        # Its frames hold all that was built.
        error.__traceback__ = None
        raise NoMemoryError(f"{subject}: out of memory while reading it.") from None


FILE_SIZE = Limit("TB_OPGRAPH_MAX_FILE_MIB", 1024, "MiB for one file or record", MIB)
EXPANDED_SIZE = Limit("TB_OPGRAPH_MAX_EXPANDED_MIB", 512, "MiB of JSON text, once expanded", MIB)
JSON_DEPTH = Limit("TB_OPGRAPH_MAX_JSON_DEPTH", 200, "levels of JSON nesting")
JSON_VALUES = Limit("TB_OPGRAPH_MAX_JSON_VALUES", 25_000_000, "objects and lists in one JSON file")
# A trace of PyTorch's is read in pieces, and only a few numbers are kept of each event.
TRACE_SIZE = Limit(
    "TB_OPGRAPH_MAX_TRACE_MIB", 4096, "MiB for a trace or export, once expanded", MIB
)
TRACE_EVENTS = Limit("TB_OPGRAPH_MAX_TRACE_EVENTS", 10_000_000, "events in a JSON trace")
OP_COUNT = Limit("TB_OPGRAPH_MAX_OPS", 1_000_000, "ops with all calls opened")
CACHE_SIZE = Limit("TB_OPGRAPH_CACHE_MIB", 1024, "MiB of cached snapshots", MIB)
READ_AHEAD = Limit("TB_OPGRAPH_READ_AHEAD_MIB", 64, "MiB of logs read at start-up", MIB)
# Protobuf parses text in Python, at about 1 MiB a second.
TEXT_GRAPH_SIZE = Limit("TB_OPGRAPH_MAX_PBTXT_MIB", 128, "MiB for a graph in text form", MIB)
# Each scope of a name is a layer with a name of its own, so memory grows by the depth's square.
SCOPE_DEPTH = Limit("TB_OPGRAPH_MAX_SCOPE_DEPTH", 2000, "scopes in one op's name")
