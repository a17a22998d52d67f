"""The checks behind `--fail-if-slower` and `--fail-if-memory-grows`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from typing import Literal, NamedTuple

import numpy as np

from tb_opgraph.comparison.headline.causes import hardware_of
from tb_opgraph.comparison.headline.caveats import unlike_peaks
from tb_opgraph.comparison.matching.levels import RECORD_BOTH
from tb_opgraph.comparison.timing.interval import (
    BATCHES,
    repeats_interval,
    samples_needed,
    step_interval,
)
from tb_opgraph.comparison.timing.whole_step import (
    allow_for_overhead,
    has_whole_steps,
    how_to_time_alike,
    profiler_overhead,
    timed_differently,
)
from tb_opgraph.model.comparison import Comparison
from tb_opgraph.model.device_names import is_accelerator
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.history import LEAST_GROWTH_BYTES, History
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.wording import listed, rough_size
from tb_opgraph.tables.comparison.wording import interval_text, signed_percent
from tb_opgraph.tables.formats import format_value

# Beyond this many, more steps are no advice.
_MANY = 100_000


class Ruling(NamedTuple):
    outcome: Literal["passes", "fails", "undecided"]
    message: str = ""


PASSED = Ruling("passes")


def check_whole(letter: str, snapshot: Snapshot, is_one_rank: bool) -> None:
    if snapshot.lost_data:
        raise LogError(f"cannot check {letter}: {' '.join(snapshot.lost_data)}")
    if snapshot.missing_ranks and not is_one_rank:
        raise LogError(
            f"cannot check {letter}: it has no trace of these ranks: "
            f"{listed(list(map(str, snapshot.missing_ranks)))}. To check one rank, use --rank."
        )


def check_timed(letter: str, snapshot: Snapshot, where: str) -> None:
    if not snapshot.step_us:
        warnings = "".join(f"{f.message} " for f in snapshot.findings if f.severity == "warning")
        reason = f"has no timing ({where}). {warnings}{RECORD_BOTH}"
    elif not has_whole_steps(snapshot):
        reason = (
            f"is an export of the first release ({where}), whose steps end at their last op and "
            "leave out callbacks and Python. Record it again."
        )
    else:
        return
    raise LogError(f"cannot tell whether B is slower: {letter} {reason}")


def repeated_step_times(newest: Snapshot, older: Iterable[Snapshot]) -> Iterable[float]:
    """Those of the run's captures, the newest first, for as long as they are of the same step."""

    def step_of(each: Snapshot) -> tuple[object, ...]:
        # Which cheap ops a profile alone holds is chance.
        ops = Counter((x.type, x.flops) for x in each.ops if x.origin == "graph" or x.flops)
        setup = hardware_of(each), len(each.ranks), each.execution, profiler_overhead(each)
        return ops, setup, bool(each.step_us), bool(each.lost_data)

    step = step_of(newest)
    yield newest.step_us or 0.0
    alike = takewhile(lambda each: step_of(each) == step, islice(older, BATCHES - 1))
    yield from (each.step_us or 0.0 for each in alike)


def check_time(
    comparison: Comparison,
    a: Snapshot,
    b: Snapshot,
    percent: float,
    repeats: Iterable[tuple[float, float]] = (),
) -> Ruling:
    """`repeats` are pairs of step times. Several take the place of the steps of `a` and `b`."""
    pairs, limit = list(repeats), 1 + percent / 100
    is_repeated = len(pairs) > 1
    series = zip(*pairs, strict=True) if is_repeated else (a.step_samples_us, b.step_samples_us)
    one, other = (
        np.array(us) / ((side.examples_per_step or 1) if comparison.per_example else 1)
        for us, side in zip(series, (comparison.a, comparison.b), strict=True)
    )
    test = repeats_interval if is_repeated else step_interval
    interval = allow_for_overhead(test(one, other), a, b)
    figures = (
        f"{f'Over the newest {len(pairs)} captures of each run, the' if is_repeated else 'The'} "
        f"time per {'example' if comparison.per_example else 'step'} went from "
        f"{format_value('time', one.mean())} to {format_value('time', other.mean())} "
        f"({signed_percent(other.mean() / one.mean())}). {interval_text(interval)}"
    ).rstrip()
    allowed = f"the {percent:g}% allowed"
    if interval.high <= limit:
        return Ruling("passes", f"B is within {allowed}. {figures}") if is_repeated else PASSED
    if interval.low > limit:
        return Ruling("fails", f"B is slower than {allowed}. {figures}{_doubt(comparison)}")
    if reason := timed_differently(a, b):
        advice = f"{reason} {how_to_time_alike(a, b)}"
    elif is_repeated and len(pairs) < BATCHES:
        advice = f"It needs more captures on each side, made in turns. The newest {BATCHES} count."
    elif is_repeated or (needed := samples_needed(one, other, limit)) > _MANY:
        advice = "That is too close to the limit for times that vary so much."
    else:
        has = f"A has {len(one):,} and B has {len(other):,}"
        advice = f"It needs about {needed:,} timed steps on each side; {has}."
    if is_repeated:
        advice += " If older captures are of other code, name the newest with --snapshot-b."
    return Ruling("undecided", f"cannot tell whether B is within {allowed}. {figures} {advice}")


def _doubt(comparison: Comparison) -> str:
    a, b = comparison.a.examples_per_step, comparison.b.examples_per_step
    if a and b and b > a and not comparison.per_example:
        return f" B's steps hold {b:,} examples and A's {a:,}: --per-example allows for that."
    return ""


def check_memory(comparison: Comparison, a: Snapshot, b: Snapshot, percent: float) -> Ruling:
    """Of the fullest device, and of every accelerator: a host's small pools come and go."""
    if b.out_of_memory:
        return Ruling("fails", "B ran out of memory.")
    if ruling := _later_growth(a, b, percent):
        return ruling
    peaks = [row for row in comparison.memory if row.kind == "peak"]
    for letter in "AB":
        if not any(getattr(row, letter.lower()) for row in peaks):
            return Ruling(
                "undecided",
                f"cannot tell whether memory grew: {letter} has no figures for it. That takes a "
                f"graph with shapes, or a profile with an allocator's events. {RECORD_BOTH}",
            )
    paired = [row for row in peaks if row.a and row.b]
    for row in paired[:1] + [row for row in paired[1:] if is_accelerator(row.b or "")]:
        size = row.size
        if size.delta_bytes is None:
            return Ruling("undecided", f"cannot tell whether memory grew. {unlike_peaks(row)}")
        if size.delta_bytes > (size.a_bytes or 0) * percent / 100:
            return Ruling(
                "fails",
                f"B's {'' if row.b_measured else 'estimated '}peak memory on {row.b} grew from "
                f"{rough_size(size.a_bytes or 0)} to {rough_size(size.b_bytes or 0)}, "
                f"more than the {percent:g}% allowed.",
            )
    return PASSED


def _later_growth(a: Snapshot, b: Snapshot, percent: float) -> Ruling | None:
    """A leak, or a cache that fills, shows only after the profiled steps.

    Any run's allocators settle a little. Without A's history to tell how far, only a leak counts.
    """
    if not (a.history.steps or any(each.code == "memory_grows" for each in b.findings)):
        return None
    for one, other in zip(_in_use(a.history), _in_use(b.history), strict=True):
        if not other:
            continue
        one = one or other[:1]
        # What B had more from the start, such as a compiler, is not the run's growth.
        more = max(other) - max(one) - max(other[0] - one[0], 0)
        if more > max(max(one) * percent / 100, LEAST_GROWTH_BYTES):
            return Ruling(
                "fails",
                f"B's memory in use grew from {rough_size(other[0])} to {rough_size(max(other))} "
                f"after its profiled steps, which is more than the {percent:g}% allowed.",
            )
    return None


def _in_use(history: History) -> Iterator[list[int]]:
    for column in (history.memory_bytes, history.host_memory_bytes):
        yield [
            size for size, own in zip(column, history.is_profiled, strict=True) if size and not own
        ]
