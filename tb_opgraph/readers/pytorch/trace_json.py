"""The fields that are read of the events in a PyTorch trace."""

from collections.abc import Iterator
from typing import BinaryIO

import msgspec
from msgspec import Raw, field

from tb_opgraph.model.errors import LimitError
from tb_opgraph.readers.json.trace_events import TraceEvents

_RECORD_LESS = (
    "Or record less: a few steps, as with schedule=torch.profiler.schedule(wait=1, warmup=1, "
    "active=3, repeat=1), and without with_stack=True."
)


class Args(msgspec.Struct, gc=False):
    """Numbers are floats, so that none can overflow a column."""

    sequence: float = field(default=-1, name="Sequence number")
    forward_thread: float = field(default=0, name="Fwd thread id")
    shapes: Raw = field(default=Raw(), name="Input Dims")
    types: Raw = field(default=Raw(), name="Input type")
    values: Raw = field(default=Raw(), name="Concrete Inputs")
    # An op's own number; for a kernel, that of the op that launched it.
    external: float = field(default=-1, name="External id")
    external_2021: float = field(default=-1, name="external id")
    # A kernel shares it with the runtime's call that launched it.
    correlation: float = -1
    device: float = -1
    copied: float = field(default=-1, name="bytes")
    grid: Raw = Raw()
    block: Raw = Raw()
    registers: Raw = field(default=Raw(), name="registers per thread")
    shared_memory: Raw = field(default=Raw(), name="shared memory")
    collective: Raw = field(default=Raw(), name="Collective name")
    group: Raw = field(default=Raw(), name="Process Group Name")
    group_size: Raw = field(default=Raw(), name="Group size")
    elements_in: Raw = field(default=Raw(), name="In msg nelems")
    elements_out: Raw = field(default=Raw(), name="Out msg nelems")
    dtype: Raw = Raw()
    allocated: float = field(default=0, name="Bytes")
    address: float = field(default=-1, name="Addr")
    total_allocated: float = field(default=-1, name="Total Allocated")
    memory_type: float = field(default=0, name="Device Type")
    memory_device: float = field(default=-1, name="Device Id")


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0
    dur: float = 0
    args: Args = field(default_factory=Args)


class TraceJson(TraceEvents[Event]):
    def __init__(self, path: str, stream: BinaryIO) -> None:
        super().__init__(path, stream, Event)

    def batches(self) -> Iterator[list[Event]]:
        try:
            yield from super().batches()
        except LimitError as error:
            raise LimitError(f"{error} {_RECORD_LESS}") from None
