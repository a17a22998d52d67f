"""What a whole run shows, and a few profiled steps do not: stalls, a slowdown, growing memory."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from msgspec import Struct

from tb_opgraph.model.arrays import Integers, Mask, Times, sums_by
from tb_opgraph.model.capture import LoaderNote, Source
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.history import CLOCK_NOISE_SHARE, LEAST_GROWTH_BYTES, History
from tb_opgraph.model.wording import counted, function_at, rough_size, rough_time

# Less than this share of the run's time is not worth a change.
_NOTABLE_SHARE = 0.1
# A stall takes this many times as long as the steps around it, and is more than a busy machine's.
_STALL_FACTOR, _SHORTEST_STALL_US, _STEPS_AROUND = 2.0, 20_000.0, 15
# Stalls that are closer together than this are in any few profiled steps, as a loader's bursts are.
_SHORTEST_PERIOD = 10
# A slowdown is by this factor, and for this long before and after: other work comes and goes too.
_SLOWER, _FEWEST_STEPS, _SHORTEST_SLOWDOWN_US = 1.25, 20, 1e6
# Memory is compared between this many parts of the run.
_PARTS = 6

_STALL_FIX = """Make that work faster, do it less often, or do it in another process \
while training goes on. A checkpoint, for one, can be copied to the CPU and written in the \
background."""
_EPOCH_END_FIX = """Look at what runs between two epochs. If that is validation or a checkpoint, \
do it less often, or validate on fewer batches. Keras' fit takes \
validation_freq and validation_steps, and Lightning's Trainer check_val_every_n_epoch and \
limit_val_batches. Early stopping and schedulers then see other results."""
_RESTART_FIX = """The loader starts its workers anew in each epoch. Give your DataLoader \
persistent_workers=True. Random augmentation then draws other numbers, and a change to the dataset \
between epochs no longer reaches the workers."""
_REFILL_FIX = """The loader begins anew there, opens another file, or fills its shuffle buffer. \
Have it read further ahead, or run on across epochs."""
_SLOWDOWN_FIX = """Look for what changes at that step: a list that grows, longer inputs, a cache \
that is full, layers that are unfrozen, or another job on the machine. If training went on for \
long enough, a second profile was taken after the slowdown: compare it with the first."""
_GROWTH_FIX = """Look for a list or a dict that gets an entry in each step. A tensor that is kept \
also keeps all that it was computed from, so keep numbers instead:
    losses.append(float(loss))"""


class Slowdown(Struct, frozen=True):
    # The first slow row, and the usual step at the run's start and at its end.
    row: int
    before_us: float
    after_us: float


class Stalls(Struct, frozen=True):
    rows: Integers
    period: float
    each_us: float
    # Spread over all steps.
    per_step_us: float
    # They lie between steps, as at an epoch's end.
    is_pause: bool


class RunTimes:
    """The rows of a history that count for the step time, which are those that nothing slowed."""

    def __init__(self, history: History) -> None:
        self.history = history
        steps = np.array(history.steps, np.int64)
        self.step_number = np.array(history.step_numbers, np.int64)
        self.counts: Mask = ~np.array(history.is_profiled, np.bool_) & (steps > 0)
        self.step_us = np.array(history.step_us, np.float64)
        self._leave_out_queued_batches()
        self.steps = steps * self.counts
        self.usual_us = _usual(self.step_us, self.counts)
        slowest = np.array(history.slowest_us, np.float64)
        self._late_us = np.where(self.counts, np.maximum(slowest - self.usual_us, 0.0), 0.0)
        self._is_stall = self._late_us > np.maximum(
            (_STALL_FACTOR - 1) * self.usual_us, _SHORTEST_STALL_US
        )
        # A pause belongs to all steps of its epoch, also the profiled ones.
        self._pause_us = _recurring(np.array(history.pause_us, np.float64))
        self._all_steps = max(int(steps.sum()), 1)
        self._leave_out_warm_up()

    @cached_property
    def samples_us(self) -> list[float]:
        """Step times of equal weight, in order, each with the pause before it."""
        if not (total := int(self.steps.sum())):
            return []
        rows = np.flatnonzero(self.steps)
        after = rows[np.minimum(np.searchsorted(rows, np.arange(len(self.steps))), len(rows) - 1)]
        pause_us = sums_by(after, self._pause_us * total / self._all_steps, len(self.steps))[rows]
        row_us = self.step_us[rows] * self.steps[rows] + pause_us
        if len(rows) == total:
            return [round(us, 1) for us in row_us.tolist()]
        bounds = np.linspace(0, total, max(total // int(self.steps.max()), 1) + 1)
        passed_us = np.interp(bounds, np.cumsum([0, *self.steps[rows]]), np.cumsum([0, *row_us]))
        return [round(us, 1) for us in (np.diff(passed_us) / np.diff(bounds)).tolist()]

    @property
    def mean_us(self) -> float | None:
        """The step time. None if no step ran unprofiled."""
        return float(np.mean(self.samples_us)) if self.samples_us else None

    @property
    def steady_us(self) -> float:
        """The mean of the steps that are like the first profiled ones."""
        end = self.slowdown.row if self.slowdown else len(self.steps)
        steps, step_us = self.steps[:end], self.step_us[:end]
        if not self.history.is_host_ahead:
            # A slow stretch that is too short to be called a slowdown, as at a killed run's end.
            usual_us = self.usual_us[:end][steps > 0]
            level_us = max(np.median(usual_us), usual_us[0])
            step_us = np.where(self.usual_us[:end] > _STALL_FACTOR * level_us, level_us, step_us)
        if self.stalls is not None and not self.stalls.is_pause:
            mean_us = float(np.average(step_us, weights=steps))
            return max(mean_us - self.stalls.per_step_us, float(step_us[steps > 0].min()))
        is_rare = 2 * _SHORTEST_PERIOD * self._is_stall.sum() < steps.sum()
        if is_rare and not self.history.is_host_ahead:
            usual_us = np.minimum(step_us, self.usual_us[:end])
            step_us = np.where(self._is_stall[:end], usual_us, step_us)
        return float(np.average(step_us, weights=steps))

    @cached_property
    def stalls(self) -> Stalls | None:
        """In a long run a bucket holds several, so its last single steps tell their period."""
        lost_us = np.where(self._is_stall, (self.step_us - self.usual_us) * self.steps, 0.0)
        lost_us = np.maximum(lost_us, self._late_us * self._is_stall)
        lost_us *= not self.history.is_host_ahead
        lost_us += self._pause_us * (self._pause_us > _SHORTEST_STALL_US)
        single = np.flatnonzero(self.steps > 1).max(initial=-1) + 1
        for first in dict.fromkeys((single, 0)):
            if found := self._periodic(lost_us, first):
                return found
        return None

    @cached_property
    def slowdown(self) -> Slowdown | None:
        rows = np.flatnonzero(self.steps)
        if self.steps.sum() < 2 * _FEWEST_STEPS or len(rows) < 4:
            return None
        steps, usual = self.steps[rows], np.log(np.maximum(self.usual_us[rows], 1e-3))
        done = np.cumsum(steps)
        # The row at which the run is best told apart into a faster and a slower part.
        excess = np.cumsum(steps * (usual - np.average(usual, weights=steps)))
        is_inside = (done >= _FEWEST_STEPS) & (done[-1] - done >= _FEWEST_STEPS)
        if not is_inside.any():
            return None
        split = int(np.where(is_inside, excess, np.inf).argmin()) + 1
        before, after = self.usual_us[rows[:split]], self.usual_us[rows[split:]]
        is_slower = np.quantile(after, 0.1) > max(np.quantile(before, 0.9), 0) and (
            np.median(after) > _SLOWER * np.median(before)
        )
        lost_us = ((after - np.median(before)) * steps[split:]).sum()
        if not is_slower or lost_us < _SHORTEST_SLOWDOWN_US:
            return None
        ends = before[: max(len(before) // 2, 1)], after[len(after) // 2 :]
        return Slowdown(int(rows[split]), *(float(np.median(each)) for each in ends))

    def line_behind(self, rows: Integers, others: Integers) -> Source | None:
        """The line with most of the time that a step of these rows takes beyond the others'."""
        by_function: dict[tuple[str, str | None], Counter[Source]] = {}
        longer_us = 0.0
        for some, sign in ((rows, 1), (others, -1)):
            share = sign / max(sum(self.history.steps[row] for row in some.tolist()), 1)
            for row in some.tolist():
                for index, us in self.history.samples[row]:
                    line = self.history.lines[index]
                    lines = by_function.setdefault((line.file, line.function), Counter())
                    lines[line] += round(share * us * 1e3)
                    longer_us += share * us
        most = max(by_function.values(), key=Counter.total, default=Counter())
        return most.most_common(1)[0][0] if most.total() > 1e3 * longer_us / 3 > 0 else None

    def _leave_out_queued_batches(self) -> None:
        """A slow loader fills its queue while the capture pauses, and a few steps are then fast."""
        if not self.counts.any():
            return
        is_fast = self.step_us < (1 - CLOCK_NOISE_SHARE) * np.median(self.step_us[self.counts])
        for row in np.searchsorted(self.step_number, self.history.resumed_at).tolist():
            fast = int(np.append(is_fast[row : row + _FEWEST_STEPS], False).argmin())
            # More are a run that slows down later.
            self.counts[row : row + fast * (fast < _FEWEST_STEPS)] = False

    def _leave_out_warm_up(self) -> None:
        """A stall in the first tenth that nothing later comes near, as a second compilation is."""
        is_early = np.cumsum(self.steps) <= max(self.steps.sum() / 10, _FEWEST_STEPS)
        is_early &= np.cumsum(self.steps) <= self.steps.sum() / 2
        later_us = self._late_us[~is_early].max(initial=0.0)
        is_one_off = is_early & self._is_stall & (self.steps == 1) & (self._late_us > 2 * later_us)
        self.steps[is_one_off], self._is_stall[is_one_off] = 0, False

    def _periodic(self, lost_us: Times, first: int) -> Stalls | None:
        """The long ones of the stalls from this row on, if they come at even distances."""
        longest = np.sort(lost_us[first:])[-2:]
        rows = first + np.flatnonzero(lost_us[first:] > longest[:1].sum() / 3)
        if len(rows) < 2 or not longest[0]:
            return None
        gaps = np.diff(self.step_number[rows])
        period, each_us = float(np.median(gaps)), float(np.median(lost_us[rows]))
        # A checkpoint by the clock drifts.
        is_even = np.mean(np.abs(gaps - period) <= period / 4) >= 0.75
        is_pause = bool(self._pause_us[rows].all())
        # Two are a rhythm only if the run is as long before the first one.
        is_rhythm = len(rows) > 2 or abs(self.step_number[rows[0]] - period) <= period / 4
        if not (is_even and is_rhythm) or (period < _SHORTEST_PERIOD and not is_pause):
            return None
        steps = sum(self.history.steps[first:]) if is_pause else self.steps[first:].sum()
        recurring_us = np.minimum(lost_us[rows], longest[0]).sum()
        return Stalls(rows, period, each_us, float(recurring_us / max(steps, 1)), is_pause)


def _usual(step_us: Times, counts: Mask) -> Times:
    """The median of the rows around each."""
    usual, own = step_us.copy(), step_us[counts]
    if len(own):
        padded = np.pad(own, _STEPS_AROUND // 2, mode="reflect" if len(own) > 1 else "edge")
        around = np.lib.stride_tricks.sliding_window_view(padded, _STEPS_AROUND)
        usual[counts] = np.median(around, axis=1)
    return usual


def _recurring(pause_us: Times) -> Times:
    """The first validation also compiles, so the longest pause counts as the second longest."""
    return np.minimum(pause_us, np.sort(pause_us)[-2] if len(pause_us) > 1 else 0.0)


def find_slowdown(history: History) -> Slowdown | None:
    return RunTimes(history).slowdown


def history_findings(times: RunTimes, loader: LoaderNote | None = None) -> Iterator[Finding]:
    yield from _periodic_stall(times, loader)
    yield from _slows_down(times)
    yield from _memory_grows(times)


def _in(line: Source | None) -> str:
    return f", in {function_at(line)}" if line else ""


def _periodic_stall(times: RunTimes, loader: LoaderNote | None) -> Iterator[Finding]:
    stalls, mean_us = times.stalls, times.mean_us
    if stalls is None or mean_us is None or stalls.per_step_us < _NOTABLE_SHARE * mean_us:
        return
    others = np.setdiff1d(np.flatnonzero(times.steps), stalls.rows)
    saves_us = min(stalls.per_step_us, max(mean_us - times.steady_us, 0.0))
    line, fetch_us = times.line_behind(stalls.rows, others), np.array(times.history.fetch_us)
    longer_us = (fetch_us[stalls.rows] - np.median(fetch_us)) * times.steps[stalls.rows]
    if 2 * np.median(longer_us) > stalls.each_us:
        restarts = loader is not None and loader.workers and loader.keeps_workers is False
        what, fix = "waits for its loader", _RESTART_FIX if restarts else _REFILL_FIX
    elif stalls.is_pause:
        what, fix = "pauses between epochs", _EPOCH_END_FIX
    else:
        what, fix = "stalls", _STALL_FIX
    yield Finding(
        "periodic_stall",
        f"Every {counted(round(stalls.period), 'step')} training {what} for "
        f"{rough_time(stalls.each_us)}{_in(line)}, which added {rough_time(saves_us)} to the "
        "mean step of this run.",
        fix,
        saves_us=round(saves_us, 1),
    )


def _slows_down(times: RunTimes) -> Iterator[Finding]:
    if (slowdown := times.slowdown) is None or (mean_us := times.mean_us) is None:
        return
    rows = np.flatnonzero(times.steps)
    line = times.line_behind(rows[rows >= slowdown.row], rows[rows < slowdown.row])
    stalled_us = times.stalls.per_step_us if times.stalls else 0.0
    saves_us = max(mean_us - stalled_us - times.steady_us, 0.0)
    yield Finding(
        "slows_down",
        f"The step slows down from {rough_time(slowdown.before_us)} to "
        f"{rough_time(slowdown.after_us)} around step {times.step_number[slowdown.row]:,}"
        f"{_in(line)}, which adds {rough_time(saves_us)} to the mean step.",
        _SLOWDOWN_FIX,
        saves_us=round(saves_us, 1) if saves_us >= _NOTABLE_SHARE * mean_us else None,
    )


def _memory_grows(times: RunTimes) -> Iterator[Finding]:
    history, mean_us = times.history, times.mean_us
    columns = [("The accelerator's memory", history.memory_bytes)] * history.is_on_accelerator
    for subject, column in (*columns, ("The process's memory", history.host_memory_bytes)):
        used = np.array([np.nan if size is None else size for size in column], np.float64)
        rows = np.flatnonzero(times.counts & np.isfinite(used))
        if mean_us and (rate := _growth(times.step_number[rows], used[rows])):
            yield Finding(
                "memory_grows",
                f"{subject} grows by {rough_size(round(rate))} in each step, or "
                f"{rough_size(round(rate * 3.6e9 / mean_us))} in an hour. It has reached "
                f"{rough_size(round(used[rows[-1]]))}. The figures under Memory are from the "
                "profiled steps, and leave out what it has grown since.",
                _GROWTH_FIX,
            )


def _growth(step: Integers, used: Times) -> float | None:
    """In bytes for each step, if the least that is in use keeps rising until the run's end.

    So a cache that fills, a single jump, and what is freed in each epoch are no leak.
    """
    if len(step) < _PARTS * 5:
        return None
    bounds = np.searchsorted(step, np.linspace(step[0], step[-1], _PARTS + 1)[1:-1])
    parts = [part for part in np.split(np.arange(len(step)), bounds) if len(part)]
    least = np.array([used[part].min() for part in parts])
    rates = np.diff(least) / np.diff([step[part[0]] for part in parts])
    rate = float(np.median(rates[-3:]))
    is_rising = len(rates) > 2 and rates[-2:].min() > rate / 3
    return rate if is_rising and rate * (step[-1] - step[0]) >= LEAST_GROWTH_BYTES else None
