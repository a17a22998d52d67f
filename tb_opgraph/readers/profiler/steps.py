"""Where the steps of one host begin and end: by markers, else by function runs."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
from msgspec import Struct

from tb_opgraph.model.arrays import Integers, Mask, Numbering, Times, count_up_to, distinct_rows
from tb_opgraph.model.spans import Spans
from tb_opgraph.model.trace import Indices
from tb_opgraph.readers.profiler.events import Events, Marker, NamedSpans

# Only used to tell the training step from a validation step; phases are decided elsewhere.
_GRADIENT_NAME = re.compile(r"gradient_tape/|(?:^|/)gradients(?:_\d+)?/|transpose\(jvp\(")
# The share of a step's ops that an unmarked stretch must repeat to be a step too.
_ALIKE = 0.9
_TRACE_NUMBER = re.compile(r"(_\d+)+$")


class HostSteps(Struct, eq=False):
    source: Literal["markers", "functions", "none"]
    # The marker's or the function's name.
    title: str
    # Empty where a step has no number.
    numbers: list[str]
    start: Times
    end: Times
    # Each event's step.
    of_event: Indices
    # The share of op time in functions that ran between steps, such as validation.
    outside_share: float = 0.0
    # How many training batches one step holds.
    batches: int = 1
    trains: bool = False


def find_steps(
    events: Events, calls: NamedSpans, markers: Sequence[Marker], interruptions: Times
) -> HostSteps:
    work = _Work(events)
    runs = _main_runs(work, calls)
    if markers:
        steps = _from_markers(work, markers, runs)
    elif len(runs):
        start, end = _with_surrounding_calls(runs, _top_level(events, calls))
        steps = _steps(events, "functions", calls.names[runs.item[0]], [""] * len(runs), start, end)
    else:
        start, end = (
            events.start.min(keepdims=True),
            (events.start + events.duration).max(keepdims=True),
        )
        return _steps(events, "none", "", [""], start, end)
    strays = calls.spans.take(np.flatnonzero(_lie_between(steps, calls.spans.start)))
    others = np.array([marker.start for marker in markers if marker.name != steps.title])
    pauses = np.concatenate((interruptions, others, _irregular(steps, strays)))
    goes_on = _follows_at_once(steps, pauses[_lie_between(steps, pauses)])
    steps.end = np.where(goes_on, np.append(steps.start[1:], 0), steps.end)
    strays = strays.take(np.flatnonzero(_lie_between(steps, strays.start)))
    if len(strays) and (total := work.time.sum()):
        steps.outside_share = float(work.within(strays)[0].sum() / total)
    steps.trains = work.trains
    steps.batches = work.batches_per_step(len(steps.start))
    return steps


def _lie_between(steps: HostSteps, moments: Times) -> Mask:
    step = step_at(steps.start, moments)
    return (moments < steps.start[step]) | (moments >= steps.end[step])


def _irregular(steps: HostSteps, calls: Spans) -> Times:
    """A function that runs after every step is a part of the loop; any other is validation."""
    gap_count, gap = len(steps.start) - 1, step_at(steps.start, calls.start)
    inner = np.flatnonzero((calls.start >= steps.start[0]) & (gap < gap_count))
    once, _ = distinct_rows(calls.item[inner], gap[inner])
    gaps_of_function = np.bincount(calls.item[inner[once]])[calls.item[inner]]
    return calls.start[inner[gaps_of_function < max(gap_count, 2)]]


def _follows_at_once(steps: HostSteps, pauses: Times) -> Mask:
    """Which steps last until the next one begins, with callbacks and all other Python between."""
    # Keras counts from 0 again in each epoch.
    restarts = [
        a.isdecimal() and b.isdecimal() and float(b) < float(a) for a, b in pairwise(steps.numbers)
    ]
    goes_on = ~np.array([*restarts, True], np.bool_)
    goes_on[step_at(steps.start, pauses[pauses >= steps.start[0]])] = False
    return goes_on


def _is_gradient_name(name: str) -> object:
    return ("gradient" in name or "jvp(" in name) and _GRADIENT_NAME.search(name)


class _Work:
    """The op time of the model, to weigh the candidates for a step by."""

    def __init__(self, events: Events) -> None:
        self.events = events
        self.time = events.own * events.where(lambda label: not label.in_dataset)
        self._is_gradient = events.labels.names.where(_is_gradient_name).take(events.label)
        self._gradients = events.issued[self._is_gradient]
        self.trains = bool(len(self._gradients))

    def batches_per_step(self, step_count: int) -> int:
        """A loop in the model repeats some gradient ops; a loop over batches repeats all."""
        is_whole_op = self.events.where(lambda label: label.kernel is None and not label.eager)
        counts = np.bincount(self.events.label[self._is_gradient & is_whole_op])
        batches, rest = divmod(int(np.gcd.reduce(counts)), step_count)
        return batches if batches and not rest else 1

    def within(self, spans: Spans) -> tuple[Times, Mask]:
        """For each span its op time, and whether it computes gradients."""
        size = len(spans) + 1
        time = np.bincount(spans.index_at(self.events.issued) + 1, self.time, size)[1:]
        trains = np.bincount(spans.index_at(self._gradients) + 1, minlength=size)[1:] > 0
        return time.astype(np.float64), trains


def _main_runs(work: _Work, calls: NamedSpans) -> Spans:
    """The runs of the function that trains, or else of the one that does the most work."""
    time, trains = work.within(calls.spans)
    item = calls.spans.item
    function_trains = np.bincount(item, trains, len(calls.names)) > 0
    # Retracing, as for a last and smaller batch, only changes the number in a function's name.
    families: Numbering[tuple[bool, str]] = Numbering()
    pairs = zip(function_trains.tolist(), calls.names, strict=True)
    family = np.array([families((t, _TRACE_NUMBER.sub("", name))) for t, name in pairs], int)[item]
    totals = np.bincount(family, time, len(families.items()))
    ranks = [(key[0], total) for key, total in zip(families.items(), totals, strict=True)]
    # In an eager step, small functions run many times: Keras 2 has one for each variable's update.
    is_mostly_eager = 2 * work.time[work.events.where(lambda x: x.eager)].sum() > work.time.sum()
    if not ranks or (is_mostly_eager and not max(ranks)[0]):
        return calls.spans.take(np.empty(0, np.intp))
    return calls.spans.take(np.flatnonzero(family == ranks.index(max(ranks))))


def _from_markers(work: _Work, markers: Sequence[Marker], runs: Spans) -> HostSteps:
    """Of several kinds of markers, those that train count; of nested ones, the inner."""
    kinds: dict[str, list[int]] = {}
    for index, marker in enumerate(markers):
        kinds.setdefault(marker.name, []).append(index)
    starts, ends = np.array([(marker.start, marker.end) for marker in markers]).T
    options = [Spans.outermost(starts[rows], ends[rows], np.array(rows)) for rows in kinds.values()]

    def rank(spans: Spans) -> tuple[bool, int, float]:
        time, trains = work.within(spans)
        return bool(trains.any()), int(trains.sum()), float(time.sum())

    marked = max(options, key=rank) if len(options) > 1 else options[0]
    unmarked = _unmarked_steps(work.events, marked, runs)
    start, end = np.append(marked.start, unmarked.start), np.append(marked.end, unmarked.end)
    numbers = [markers[index].number for index in marked.item.tolist()] + [""] * len(unmarked)
    order = np.argsort(start, kind="stable")
    numbers = _fill_in_numbers([numbers[index] for index in order.tolist()])
    title = markers[marked.item[0]].name
    return _steps(work.events, "markers", title, numbers, start[order], end[order])


def _unmarked_steps(events: Events, marked: Spans, runs: Spans) -> Spans:
    """Keras 2 starts and stops the profiler inside a marker, which so goes unrecorded."""
    holder = marked.index_at(runs.start)
    if np.bincount(holder[holder >= 0]).max(initial=0) == 1:
        return runs.take(np.flatnonzero(holder < 0))
    # Without one function per step: whatever lies before or after the markers and is like a step.
    size = len(events.labels)
    in_first = (events.issued >= marked.start[0]) & (events.issued <= marked.end[0])
    is_model = events.where(lambda label: not label.in_dataset)
    pattern = np.bincount(events.label[in_first & is_model], minlength=size)
    bounds = []
    for outside in (events.issued < marked.start[0], events.issued > marked.end[-1]):
        rows = np.flatnonzero(outside & is_model)
        shared = np.minimum(pattern, np.bincount(events.label[rows], minlength=size))
        if shared.sum() > _ALIKE * pattern.sum():
            bounds.append(
                (events.issued[rows].min(), (events.issued + events.duration)[rows].max())
            )
    start, end = np.array(bounds).reshape(-1, 2).T
    return Spans(start, end, np.arange(len(bounds)))


def _fill_in_numbers(numbers: list[str]) -> list[str]:
    """An unmarked first or last step continues the count of the marked ones."""
    known = [int(number) for number in numbers if re.fullmatch(r"[0-9]{1,18}", number)]
    if len(known) > 1 and known[1] > known[0]:
        stride = known[1] - known[0]
    elif len(known) == 1:
        stride = 1
    else:
        return numbers
    if not numbers[0] and numbers[1] and known[0] >= stride:
        numbers[0] = str(known[0] - stride)
    if not numbers[-1] and numbers[-2]:
        numbers[-1] = str(known[-1] + stride)
    return numbers


def _top_level(events: Events, calls: NamedSpans) -> Spans:
    """What the user's program asked for, in order: function calls and eager ops."""
    eager = np.flatnonzero(
        events.where(lambda label: label.eager and not label.in_dataset and not label.kernel)
    )
    return Spans.outermost(
        np.concatenate((calls.spans.start, events.start[eager])),
        np.concatenate((calls.spans.end, events.start[eager] + events.duration[eager])),
        np.concatenate((calls.spans.item, events.label[eager] + len(calls.names))),
    )


def _with_surrounding_calls(runs: Spans, calls: Spans) -> tuple[Times, Times]:
    """A step is a run of the main function with the calls that always precede and follow it."""
    start, end = runs.start.copy(), runs.end.copy()
    at = calls.index_at(runs.start)
    if len(runs) < 2 or (np.diff(at) < 1).any():
        return start, end
    gaps = [calls.item[a + 1 : b] for a, b in zip([-1, *at], [*at, len(calls)], strict=True)]
    before = min(_common_start(gaps[0][::-1], gap[::-1]) for gap in gaps[1:-1])
    after = min(_common_start(gaps[-1], gap[: len(gap) - before]) for gap in gaps[1:-1])
    return calls.start[at - before], calls.end[at + after]


def _common_start(first: Integers, second: Integers) -> int:
    size = min(len(first), len(second))
    return int(np.append(first[:size] != second[:size], True).argmax())


def _steps(
    events: Events,
    source: Literal["markers", "functions", "none"],
    title: str,
    numbers: list[str],
    start: Times,
    end: Times,
) -> HostSteps:
    return HostSteps(source, title, numbers, start, end, step_at(start, events.issued))


def step_at(step_start: Times, moments: Times) -> Indices:
    """A moment between two steps counts to the earlier one, so that no time is dropped."""
    return count_up_to(step_start[1:], moments).astype(np.int32)
