"""Splits each step's wall time into parts that add up to it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tb_opgraph.model.arrays import Integers, Mask, Times, sums_by
from tb_opgraph.model.columns import Categories
from tb_opgraph.model.device_names import host_of, is_accelerator
from tb_opgraph.model.kinds import OpKind
from tb_opgraph.model.labels import Labels
from tb_opgraph.model.snapshot import Snapshot, Timeline
from tb_opgraph.model.spans import Spans, merged
from tb_opgraph.model.step_parts import STEP_PARTS, StepPart
from tb_opgraph.model.trace import MANY_EAGER_OPS, Activity, ActivityKind, Microseconds, Trace

# Between two eager ops, Python runs the layers' and the optimizer's code for less than this.
# A longer gap is the user's own work.
_EAGER_GAP_US = 2000.0
# A pause of up to this long that few steps have is the system's or the garbage collector's.
_HICCUP_US = 25_000.0
# An accelerator pauses up to this long between two kernels that are both in its queue. The host
# is far ahead by then, so what it does is not the reason.
_KERNEL_GAP_US = 20.0


class Cause(NamedTuple):
    """Why a stretch of a step passed."""

    part: StepPart
    # None for the ops themselves, and for time of which the profile says nothing.
    # While an accelerator idles, also an op that calls "python", or a kernel that is "queued".
    activity: ActivityKind | Literal["python", "queued"] | None = None
    # The function or the callback.
    name: str = ""


@dataclass(frozen=True, slots=True)
class Stretches:
    """The steps, cut wherever the cause changes. Columns of equal length, in order of time."""

    causes: Sequence[Cause]
    cause: Integers
    step: Integers
    start_us: Microseconds
    duration_us: Microseconds
    step_count: int
    # The accelerator whose time this is, or None if the host computes.
    accelerator: str | None
    # The timeline's events that count as compute.
    computing: Integers

    def by_cause(self) -> dict[Cause, Microseconds]:
        """An entry for each step."""
        size = len(self.causes) * self.step_count
        cell = self.cause * self.step_count + self.step
        sums = sums_by(cell, self.duration_us, size).reshape(-1, self.step_count)
        totals: dict[Cause, Microseconds] = {}
        for cause, row in zip(self.causes, sums, strict=True):
            totals[cause] = totals[cause] + row if cause in totals else row
        return totals

    def by_part(self) -> dict[StepPart, Microseconds]:
        parts = {part: np.zeros(self.step_count) for part in STEP_PARTS}
        for cause, by_step in self.by_cause().items():
            parts[cause.part] += by_step
        return parts


# A cause, with the starts and the ends of the spans in which it applies.
_Claim = tuple[Cause, Times, Times]


def find_stretches(snapshot: Snapshot) -> Stretches | None:
    """None without a timeline, or where the steps have no place on its clock."""
    timeline = snapshot.timeline
    bounds = np.array([(s.start_us, s.wall_us) for s in snapshot.steps], np.float64).reshape(-1, 2)
    if timeline is None or timeline.profile is None or not len(bounds) or np.isnan(bounds).any():
        return None
    events = _Events(snapshot, timeline, timeline.profile)
    causes, edges, cause = _paint(events.claims(bounds[:, 0]))
    step, start, duration, piece = _cut(edges, bounds[:, 0], bounds[:, 0] + bounds[:, 1])
    computing = np.flatnonzero(events.computes)
    return Stretches(
        causes, cause[piece], step, start, duration, len(bounds), events.accelerator, computing
    )


def _paint(claims: Iterable[_Claim]) -> tuple[list[Cause], Times, Integers]:
    """Each piece between two edges goes to the first claim that covers it, or else to the host."""
    sides = [(cause, np.column_stack(merged(start, end)).ravel()) for cause, start, end in claims]
    edges = np.concatenate([[-np.inf, np.inf], *(own for _, own in sides)])
    # Each is in order already, which a stable sort makes use of.
    edges.sort(kind="stable")
    owner = np.full(len(edges) - 1, len(sides), np.int32)
    for number, (_, own) in reversed(list(enumerate(sides))):
        if len(own):
            turns = np.zeros(len(edges), np.bool_)
            turns[np.searchsorted(edges, own)] = True
            owner[np.logical_xor.accumulate(turns[:-1])] = number
    changes = np.flatnonzero(np.append(True, owner[1:] != owner[:-1]))
    causes = [*(cause for cause, _ in sides), Cause("host")]
    return causes, np.append(edges[changes], np.inf), owner[changes]


def _cut(edges: Times, start: Times, end: Times) -> tuple[Integers, Times, Times, Integers]:
    """The pieces within each step: their step, start, duration and number."""
    first = np.searchsorted(edges, start, "right") - 1
    counts = np.maximum(np.searchsorted(edges, end) - first, 0)
    step = np.repeat(np.arange(len(start), dtype=np.int32), counts)
    piece = np.arange(len(step)) + (first - np.cumsum(counts) + counts)[step]
    begins = np.maximum(edges[piece], start[step])
    return step, begins, np.minimum(edges[piece + 1], end[step]) - begins, piece


class _Events:
    """What the events of the device that sets the pace, and of its host, are spent on."""

    def __init__(self, snapshot: Snapshot, timeline: Timeline, profile: Trace) -> None:
        self._timeline, self._profile = timeline, profile
        self._op_kinds = _kinds(snapshot)
        self._is_input = snapshot.phases.among("input")[timeline.op]
        self._is_backward = snapshot.phases.among("backward")
        labels = Labels.of(profile.labels)
        self._in_dataset = labels.where(lambda label: label.in_dataset)[profile.label]
        self._of_step = ~self._in_dataset & ~self._of_kind("data_source")
        self._communicates = self._of_kind("collective")
        is_routed = labels.where(lambda label: label.route is not None)
        is_kernel = labels.where(lambda label: label.kernel is not None)
        self._is_kernel = is_kernel[profile.label]
        self._copies = is_routed[profile.label] | self._of_kind("copy", "wait")
        works = self._of_step & ~timeline.is_launch & ~self._communicates & ~self._copies
        device = self._pacing_device(works)
        self.accelerator = device if is_accelerator(device) else None
        self._host = host_of(device)
        self._on_host = self._on([host_of(each.device) == self._host for each in timeline.lanes])
        self._on_device = self._on_host
        if self.accelerator:
            self._on_device = self._on([each.device == device for each in timeline.lanes])
        self._on_device = self._on_device & ~timeline.is_launch
        self.computes = works & self._on_device & ~self._run_by_callbacks()

    def claims(self, step_starts: Times) -> Iterator[_Claim]:
        """In the order in which they apply."""
        # Ops that prepare a batch while the step waits for it are a part of that wait.
        prepares = self._is_input & ~self._is_kernel
        yield self._claim(Cause("compute"), self.computes & ~prepares)
        yield self._claim(Cause("communication"), self._communicates & self._on_device)
        yield self._claim(Cause("transfer"), self._copies & self._on_device)
        if self.accelerator:
            cause, start, end = self._claim(Cause("framework", "queued"), self._on_device)
            yield cause, *_bridged(start, end, _KERNEL_GAP_US, step_starts[:0])
        yield from self._activities("communication", "collective")
        yield from self._activities("input_wait", "input_wait")
        yield self._claim(Cause("input_wait"), self._waits_for_input())
        yield self._claim(Cause("compute"), self.computes & prepares)
        yield from self._activities("tracing", "compiling", "tracing")
        yield from self._activities("framework", "running")
        yield from self._activities("host", "callback")
        yield self._claim(Cause("host", "python"), self._of_step & self._of_kind("python"))
        for cause, start, end in self._activities("framework", "eager"):
            yield cause, *_bridged(start, end, _EAGER_GAP_US, step_starts)
            if len(start) >= MANY_EAGER_OPS * len(step_starts):
                yield Cause("framework"), *self._pauses_of_eager_steps(len(step_starts))
        yield from self._activities("framework", "dispatch")
        # Launches, and the host's own ops while an accelerator idles.
        yield self._claim(Cause("framework"), self._of_step & self._on_host & ~self.computes)

    def _of_kind(self, *kinds: OpKind) -> Mask:
        return self._op_kinds.among(*kinds).take(self._timeline.op)

    def _on(self, lanes: Sequence[bool]) -> Mask:
        return np.array(lanes, np.bool_)[self._timeline.lane]

    def _pacing_device(self, works: Mask) -> str:
        """The accelerator with the most to compute, for which the others wait; else a host."""
        lanes = self._timeline.lanes
        by_lane = np.bincount(self._timeline.lane, self._profile.self_us * works, len(lanes))
        busy: dict[str, float] = {}
        for lane, time in zip(lanes, by_lane.tolist(), strict=True):
            busy[lane.device] = busy.get(lane.device, 0.0) + time
        return max(busy, key=lambda d: (is_accelerator(d) and busy[d] > 0, busy[d]), default="")

    def _waits_for_input(self) -> Mask:
        """Where a format has no activities, the op that hands out the batch holds its wait."""
        if self._profile.activities:
            return np.zeros(len(self._of_step), np.bool_)
        return self._of_kind("data_source") & self._on_host & ~self._in_dataset

    def _run_by_callbacks(self) -> Mask:
        """A callback's own ops are none of the step. A kernel may still be, as it runs behind."""
        inside = np.zeros(len(self._of_step), np.bool_)
        for _, start, end in self._activities("host", "callback"):
            spans = Spans.outermost(start, end, np.arange(len(start)))
            inside |= spans.index_at(self._timeline.start_us) >= 0
        return inside & ~self._is_kernel

    def _pauses_of_eager_steps(self, step_count: int) -> tuple[Times, Times]:
        """Longer pauses between two ops of a step that are still not the user's Python."""
        timeline = self._timeline
        on_threads = timeline.is_launch | ~self._on(
            [is_accelerator(x.device) for x in timeline.lanes]
        )
        rows = np.flatnonzero(self._of_step & self._on_host & on_threads)
        rows = rows[np.argsort(timeline.start_us[rows], kind="stable")]
        start, step, op = timeline.start_us[rows], timeline.step[rows], timeline.op[rows]
        end = np.maximum.accumulate(start + timeline.duration_us[rows])[:-1]
        pause, before = start[1:] - end, op[:-1]
        is_long = (pause >= _EAGER_GAP_US) & (step[:-1] == step[1:])
        is_regular = 2 * np.bincount(before, is_long)[before] > step_count
        in_backward = self._is_backward[before] & self._is_backward[op[1:]]
        chosen = is_long & (in_backward | (~is_regular & (pause < _HICCUP_US)))
        return end[chosen], start[1:][chosen]

    def _claim(self, cause: Cause, chosen: Mask) -> _Claim:
        start = self._timeline.start_us[chosen]
        return cause, start, start + self._timeline.duration_us[chosen]

    def _activities(self, part: StepPart, *kinds: ActivityKind) -> Iterator[_Claim]:
        by_cause: dict[Cause, list[Activity]] = {}
        for kind in kinds:
            for each in self._profile.activities:
                if each.kind == kind and each.host == self._host:
                    name = "" if part == "framework" else each.name
                    by_cause.setdefault(Cause(part, kind, name), []).append(each)
        for cause, alike in by_cause.items():
            start = np.concatenate([each.start_us for each in alike])
            yield cause, start, start + np.concatenate([each.duration_us for each in alike])


def _kinds(snapshot: Snapshot) -> Categories[OpKind]:
    """To wait for a collective is communication too."""
    kinds = Categories(snapshot.kinds.values, snapshot.kinds.codes.copy())
    if {"wait", "collective"} <= set(kinds.values):
        follows = snapshot.edges.sources.has_any(kinds.among("collective"))
        kinds[kinds.among("wait") & follows] = "collective"
    return kinds


def _bridged(start: Times, end: Times, gap_us: float, cuts: Times) -> tuple[Times, Times]:
    """Each span lasts until the next one, if that follows soon and no cut lies between them."""
    start, end = merged(start, end)
    section = np.searchsorted(np.sort(cuts), start, "right")
    is_soon = (start[1:] - end[:-1] < gap_us) & (section[1:] == section[:-1])
    return start, np.append(np.where(is_soon, start[1:], end[:-1]), end[-1:])
