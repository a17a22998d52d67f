"""Each step of a whole run, as a capture timed it without a profiler."""

from collections.abc import Sequence
from itertools import accumulate

from msgspec import Struct

from tb_opgraph.model.amounts import Amount, Count
from tb_opgraph.model.capture import Source

# How the name of its file ends, and the newest version of its format.
HISTORY_SUFFIX = ".opgraph-history"
HISTORY_VERSION = 1
_MOST_STEPS = 1 << 48
# Two runs of the same steps can differ by this share on a machine that has other work.
CLOCK_NOISE_SHARE = 0.25
# Memory in use grows by less than this in a sound run too, as its allocators settle.
LEAST_GROWTH_BYTES = 32 << 20


class History(Struct, frozen=True):
    """Columns of equal length. A row is one step, or in a long run a bucket of several."""

    # How many steps the row holds, their mean time, and the time of the slowest.
    steps: Sequence[Count] = ()
    step_us: Sequence[Amount] = ()
    slowest_us: Sequence[Amount] = ()
    # All the time between steps, before and within the row, as for validation at an epoch's end.
    pause_us: Sequence[Amount] = ()
    # In use at the row's end: on the accelerator if there is one, and else by the process.
    memory_bytes: Sequence[Count | None] = ()
    host_memory_bytes: Sequence[Count | None] = ()
    # The steps were a warm-up, or a profiler or the capture's own work slowed them.
    is_profiled: Sequence[bool] = ()
    # Where Python was seen in the row: pairs of an index into `lines` and a time.
    samples: Sequence[Sequence[tuple[Count, Amount]]] = ()
    # The mean time that a step spent on fetching its batches, where a loader was seen.
    fetch_us: Sequence[Amount] = ()
    lines: Sequence[Source] = ()
    # The number of the first row's first step.
    first_step: Count = 0
    # The times are the host's, which ran ahead of its device. Only their sums are then true.
    is_host_ahead: bool = False
    # The steps before which the capture paused the training, so that a loader could get ahead.
    resumed_at: Sequence[Count] = ()
    # The least time in which the host launched a step, of those for which the device took longer.
    launch_us: Amount | None = None

    def __post_init__(self) -> None:
        times = self.step_us, self.slowest_us, self.pause_us, self.fetch_us
        others = self.memory_bytes, self.host_memory_bytes, self.is_profiled, self.samples
        if any(len(column) != len(self.steps) for column in (*times, *others)):
            raise ValueError("the history's columns differ in length")
        if any(line >= len(self.lines) for row in self.samples for line, _ in row):
            raise ValueError("a sample of the history names a line that is not listed")
        if self.first_step + sum(self.steps) >= _MOST_STEPS:
            raise ValueError("the history has more steps than any run")

    @property
    def step_numbers(self) -> list[int]:
        """Of each row's first step."""
        return list(accumulate(self.steps, initial=self.first_step))[:-1]

    @property
    def is_on_accelerator(self) -> bool:
        return tuple(self.memory_bytes) != tuple(self.host_memory_bytes)
