"""The checks behind `--fail-if-slower` and `--fail-if-memory-grows`.

Each raises `LogError` rather than pass on what it cannot judge.
"""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from tb_opgraph.comparison import noise
from tb_opgraph.comparison.caveats import unlike_peaks
from tb_opgraph.comparison.headline import drift_sentence
from tb_opgraph.comparison.levels import RECORD_BOTH
from tb_opgraph.comparison.whole_step import step_change
from tb_opgraph.comparison.witnesses import WANDER, is_slower_throughout
from tb_opgraph.comparison.wording import GAUGE_NAMES
from tb_opgraph.model.comparison import Comparison, StepSamples
from tb_opgraph.model.device_names import is_accelerator
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.wording import rough_size, rough_time

# The snapshot is not the one that the user means, or a part of it is missing.
_NOT_WHOLE = ("newest_unusable", "unread_profile_file")
# Files that could not be read, and so why a snapshot may lack its timing.
DAMAGE = ("damaged_file", "cut_file", "unreadable_file", "unsupported_file", "over_limit")
_UNCONFIRMED = (
    "That passes as the machine's noise: the profile shows no cause, and not all steps agree."
)


class Ruling(NamedTuple):
    fails: bool
    # Why; also for a pass that the figures seem to contradict.
    message: str = ""


PASSED = Ruling(False)


def check_whole(letter: str, snapshot: Snapshot, is_named: bool) -> None:
    """A snapshot that the user named is meant, even if it is not the newest."""
    codes = _NOT_WHOLE[is_named:] + (() if snapshot.steps else DAMAGE)
    if faults := _messages(snapshot, codes):
        raise LogError(f"cannot check {letter}: {faults}")


def check_timed(letter: str, snapshot: Snapshot, where: str) -> None:
    if not any(op.timing for op in snapshot.ops):
        raise LogError(
            f"cannot tell whether B is slower: {letter} has no timing ({where}). {RECORD_BOTH}"
        )


def _messages(snapshot: Snapshot, codes: Container[str]) -> str:
    return " ".join(finding.message for finding in snapshot.findings if finding.code in codes)


def check_time(comparison: Comparison, percent: float) -> Ruling:
    if comparison.a.filtered != comparison.b.filtered:
        raise LogError(
            f"cannot tell whether B is slower: {'A' if comparison.a.filtered else 'B'} is an "
            "export of only some ops. Export the whole snapshot."
        )
    allowed = noise.Tolerance(noise.WHOLE_STEP.faster, 1 + percent / 100)
    scale = noise.Scale.of(comparison.a, comparison.b) if comparison.per_example else noise.PER_STEP
    beyond, ruling = f"more than the {percent:g}% allowed.", PASSED
    for samples in comparison.samples:
        time = step_change(samples, allowed, scale)
        # With too few steps the figures alone decide: a check that cannot fail is none.
        change = 0 if time.verdict == "noise" else time.percent or 0
        if change > percent:
            slower = (
                f"B is {change:.1f}% slower {GAUGE_NAMES[samples.gauge]} "
                f"({rough_time(time.a_us or 0)} to {rough_time(time.b_us or 0)} per "
                f"{'example' if comparison.per_example else 'step'})"
            )
            if time.verdict == "too_few_steps":
                return Ruling(
                    True, f"{slower}, {beyond} There are too few steps to rule out noise."
                )
            if _is_confirmed(comparison, samples, 1 + change / 100, allowed.slower, scale):
                return Ruling(True, f"{slower}, {beyond} {_doubt(comparison) or ''}".rstrip())
            ruling = Ruling(False, f"{slower}. {_UNCONFIRMED}")
        elif _is_hidden(comparison, samples, allowed.slower, scale):
            return Ruling(
                True,
                f"B's profile shows new work or waits for {comparison.explained_share:.0%} of a "
                f"step, {beyond} The plain clock is too unsteady to rule that out.",
            )
        elif 1 + change / 100 < allowed.faster:
            # A step that ends sooner is no slowdown, even if more threads worked on it.
            break
    return ruling


def _is_confirmed(
    comparison: Comparison, samples: StepSamples, factor: float, allowed: float, scale: noise.Scale
) -> bool:
    if comparison.explained_share > (allowed - 1) / 2 or factor > WANDER:
        return True
    if noise.stalls_recur(samples.b_us, samples.a_us):
        return True
    if comparison.profiled is None and samples.gauge == "op_time":
        # Tracing every op also makes each a little slower.
        return False
    second = comparison.profiled if samples.gauge == "plain_clock" else None
    return is_slower_throughout([samples, second] if second else [samples], allowed, scale)


def _is_hidden(
    comparison: Comparison, samples: StepSamples, allowed: float, scale: noise.Scale
) -> bool:
    """The machine can also have been slow for A's clock, or fast for B's."""
    has_cause = comparison.drift_factor is not None and comparison.explained_share > allowed - 1
    may_be = np.median(samples.b_us) / scale.b > allowed * samples.a_us.min() / scale.a
    return samples.gauge == "plain_clock" and has_cause and bool(may_be)


def _doubt(comparison: Comparison) -> str | None:
    a, b = comparison.a.examples_per_step, comparison.b.examples_per_step
    if a and b and b > a and not comparison.per_example:
        return f"Its steps hold {b:,} examples and A's {a:,}: --per-example allows for that."
    return drift_sentence(comparison)


def check_memory(comparison: Comparison, b: Snapshot, percent: float) -> Ruling:
    """Of the fullest device, and of every accelerator: a host's small pools come and go."""
    if b.out_of_memory:
        return Ruling(True, f"B ran out of memory. {_messages(b, ['out_of_memory'])}")
    peaks = [row for row in comparison.memory if row.kind == "peak"]
    for letter in "AB":
        if not any(getattr(row, letter.lower()) for row in peaks):
            raise LogError(
                f"cannot tell whether memory grew: {letter} has no figures for it. That takes a "
                f"graph with shapes, or a profile with an allocator's events. {RECORD_BOTH}"
            )
    paired = [row for row in peaks if row.a and row.b]
    for row in paired[:1] + [row for row in paired[1:] if is_accelerator(row.b or "")]:
        size = row.size
        if size.delta_bytes is None:
            raise LogError(f"cannot tell whether memory grew. {unlike_peaks(row)}")
        if size.delta_bytes > (size.a_bytes or 0) * percent / 100:
            return Ruling(
                True,
                f"B's {'' if row.b_measured else 'estimated '}peak memory on {row.b} grew from "
                f"{rough_size(size.a_bytes or 0)} to {rough_size(size.b_bytes or 0)}, "
                f"more than the {percent:g}% allowed.",
            )
    return PASSED
