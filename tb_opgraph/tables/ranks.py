"""What a table says of ranks and of collectives."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from tb_opgraph.model.collectives import Collective
from tb_opgraph.model.device_names import short_device
from tb_opgraph.model.ranks import Rank
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.step_parts import STEP_PARTS, StepPart
from tb_opgraph.tables.measures import Measure, Unit
from tb_opgraph.tables.speed import PARTS

# A delay, or a part of the step, that is less than this share of it sets no rank apart.
NOTABLE_SHARE = 0.01


def is_one_of_several(snapshot: Snapshot) -> bool:
    """Whether it is a single rank of a larger job."""
    return snapshot.rank is not None and (snapshot.rank > 0 or (snapshot.world_size or 1) > 1)


def typical_and_latest(ranks: Sequence[Rank]) -> tuple[Rank, Rank]:
    """By their delay. They differ, unless there is only one."""
    ordered = sorted(ranks, key=lambda rank: rank.delay_us or 0.0)
    return ordered[(len(ordered) - 1) // 2], ordered[-1]


def notable_parts(ranks: Sequence[Rank]) -> list[StepPart]:
    notable = {
        each.part
        for rank in ranks
        for each in rank.step_parts
        if each.us > NOTABLE_SHARE * (rank.step_us or 0.0)
    }
    return [part for part in STEP_PARTS if part in notable]


def _each(value: Callable[[Any], object]) -> Callable[[Sequence[Any]], list[Any]]:
    return lambda rows: list(map(value, rows))


def _field(name: str, label: str, unit: Unit, help: str) -> Measure[Any]:
    return Measure(label, unit, help, _each(attrgetter(name)), field=name)


def _part(part: StepPart) -> Measure[Sequence[Rank]]:
    def time_of(rank: Rank) -> float | None:
        return next((each.us for each in rank.step_parts if each.part == part), None)

    return Measure(PARTS[part][0], "time", PARTS[part][1], _each(time_of), field=f"{part}_us")


RANK_MEASURES: dict[str, Measure[Sequence[Rank]]] = {
    "rank": _field("rank", "Rank", "text", "Its number in the job."),
    "host": _field("host", "Host", "text", "The machine that it ran on."),
    "devices": Measure(
        "Devices", "text", "Those that it used.",
        _each(lambda rank: ", ".join(map(short_device, rank.devices))),
    ),
    "step": _field("step_us", "Step time", "time", "The mean of its profiled steps."),
    "delay": _field(
        "delay_us", "Late by", "time",
        "How much later than the typical rank it came, added up over a step's collectives.",
    ),
    "wait": _field(
        "wait_us", "Waits for others", "time",
        "Per step: how long its collectives waited for the last rank.",
    ),
    **{f"{part}_part": _part(part) for part in STEP_PARTS},
    "flops": _field("step_flops", "FLOPs", "large", "Per step, as far as they are known."),
}  # fmt: skip

COLLECTIVE_MEASURES: dict[str, Measure[Sequence[Collective]]] = {
    "type": _field("type", "Collective", "text", "What it does, whichever library runs it."),
    "count": _field("count", "Calls", "count", "Per step and rank."),
    "bytes": _field("bytes", "Size", "bytes", "Of its tensors, per step and rank."),
    "total": _field("total_us", "Time", "time", "Per step: transfer and waiting together."),
    "transfer": _field(
        "transfer_us", "Transfer", "time", "From the last rank's arrival to the end."
    ),
    "wait": _field("wait_us", "Waiting", "time", "For the last rank to arrive."),
    "exposed": _field("exposed_us", "Not overlapped", "time", "What no compute hides."),
    "bandwidth": _field(
        "bus_bytes_per_second", "Bus bandwidth", "bandwidth",
        "What each link carries in a second of transfer, as NCCL's benchmarks count them.",
    ),
}  # fmt: skip
