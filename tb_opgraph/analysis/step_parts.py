"""Splits each step's wall time into parts that add up to it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct

from tb_opgraph.analysis.replay import DISPATCH_US
from tb_opgraph.analysis.steps import host_bounds, step_bounds
from tb_opgraph.model.arrays import Integers, Mask, Times, count_up_to, looked_up, sums_by
from tb_opgraph.model.columns import Categories
from tb_opgraph.model.device_names import is_accelerator
from tb_opgraph.model.kinds import OpKind
from tb_opgraph.model.labels import Labels
from tb_opgraph.model.runtime_calls import PROMPT_US, CallKind, RuntimeCalls, slow_launches
from tb_opgraph.model.snapshot import Snapshot, Timeline
from tb_opgraph.model.spans import Spans, merged
from tb_opgraph.model.step_parts import BLOCKED, Cause, StepPart
from tb_opgraph.model.trace import (
    MANY_EAGER_OPS,
    Activity,
    ActivityKind,
    Label,
    Microseconds,
    Step,
)

# Between two eager ops, Python runs the layers' and the optimizer's code for less than this.
# A longer gap is the user's own work.
_EAGER_GAP_US = 2000.0
# A pause of up to this long that few steps have is the system's or the garbage collector's.
_HICCUP_US = 25_000.0
# A launch that takes this many times as long as the median one loads or compiles its kernel.
_LOADING_FACTOR = 100


class Stretches(Struct, frozen=True):
    """Time, cut wherever the cause changes: stretch n lies between edges n and n + 1."""

    causes: Sequence[Cause]
    edges: Times
    cause: Integers

    def at(self, moments: Times | Sequence[float]) -> Integers:
        """Each moment's index into `causes`."""
        return self.cause[np.searchsorted(self.edges, moments, "right") - 1]

    def by_cause(self, steps: Sequence[Step]) -> dict[Cause, Microseconds]:
        """An entry for each step."""
        start, end = step_bounds(steps)
        firsts = np.searchsorted(self.edges, start, "right")
        stops = np.maximum(np.searchsorted(self.edges, end), firsts)
        sums = np.empty((len(self.causes), len(steps)))
        for step, (first, stop) in enumerate(zip(firsts.tolist(), stops.tolist(), strict=True)):
            edges = self.edges[first - 1 : stop + 1].clip(start[step], end[step])
            sums[:, step] = sums_by(self.cause[first - 1 : stop], edges[1:] - edges[:-1], len(sums))
        totals: dict[Cause, Microseconds] = {}
        for cause, row in zip(self.causes, sums, strict=True):
            totals[cause] = totals[cause] + row if cause in totals else row
        return totals


# A cause, with the starts and the ends of the spans in which it applies.
_Claim = tuple[Cause, Times, Times]


def paint(claims: Iterable[_Claim]) -> Stretches:
    """Each piece between two edges goes to the first claim that covers it, or else to the host."""
    sides = [
        (cause, np.column_stack(merged(start, end)).ravel() if len(start) else start)
        for cause, start, end in claims
    ]
    # Where each piece begins. The first claim has the most spans by far, and is painted last.
    edges, owner = np.array([-np.inf]), np.array([len(sides)], np.int32)
    for number, (_, own) in reversed(list(enumerate(sides))):
        if not len(own):
            continue
        place = np.searchsorted(own, edges)
        stays = (place % 2 == 0) & (np.append(own, np.inf)[place] != edges)
        after = np.full(len(own), number, np.int32)
        after[1::2] = owner[count_up_to(edges, own[1::2]) - 1]
        edges = np.insert(own, place[stays], edges[stays])
        owner = np.insert(after, place[stays], owner[stays])
    changes = np.append(True, owner[1:] != owner[:-1])
    causes = [*(cause for cause, _ in sides), Cause("host")]
    return Stretches(causes, np.append(edges[changes], np.inf), owner[changes])


class StepWork:
    """What the events of the device that sets the pace, and of its host, are spent on."""

    def __init__(self, snapshot: Snapshot, timeline: Timeline) -> None:
        self.ops, self.edges = snapshot.ops, snapshot.edges
        self.timeline, self.trace = timeline, timeline.trace
        trace, self.labels = self.trace, Labels.of(self.trace.labels)
        self._op_kinds = _kinds(snapshot)
        is_input = looked_up(snapshot.phases.among("input"), timeline.op)
        self._is_backward = snapshot.phases.among("backward")
        self._in_dataset = self._labelled(lambda label: label.in_dataset)
        self.of_step = ~self._in_dataset & ~self._of_kind("data_source")
        self.exchanges = self._labelled(lambda label: label.collective)
        self.communicates = self._of_kind("collective") | self.exchanges
        self._is_kernel = self._labelled(lambda label: label.kernel is not None)
        self.copies = self._labelled(lambda label: label.route) | self._of_kind("copy", "wait")
        works = self.of_step & ~timeline.is_launch & ~self.communicates & ~self.copies
        # The accelerator whose time the parts are, or None if the host computes.
        self.accelerator = self._pacing_accelerator(works)
        self.on_device = ~timeline.is_launch
        if self.accelerator:
            self.on_device &= self._on([each.device == self.accelerator for each in trace.lanes])
        self.computes = works & self.on_device & ~self._run_by_callbacks()
        # Ops that prepare a batch while the step waits for it are a part of that wait.
        self.prepares = is_input & ~self._is_kernel
        self._step_starts = host_bounds(trace)[0]

    def claims(self) -> Iterator[_Claim]:
        """In the order in which they apply."""
        yield self._claim(Cause("compute"), self.computes & ~self.prepares)
        yield self._claim(Cause("communication"), self.communicates & self.on_device)
        yield self._claim(Cause("transfer"), self.copies & self.on_device)
        if self.accelerator:
            # Between two kernels that are both in the queue, what the host does is not the reason.
            cause, start, end = self._claim(Cause("framework", "queued"), self.on_device)
            yield cause, *_bridged(start, end, PROMPT_US, self._step_starts[:0])
        yield from self.host_claims()

    def host_claims(self) -> Iterator[_Claim]:
        """What the host does, whether or not a device is at work meanwhile."""
        step_starts = self._step_starts
        if self.trace.calls is not None:
            yield from self._runtime_calls(self.trace.calls)
        yield from self._activities("communication", "collective")
        yield from self._activities("input_wait", "input_wait")
        yield self._claim(Cause("input_wait"), self._waits_for_input())
        yield self._claim(Cause("compute"), self.computes & self.prepares)
        yield from self._activities("transfer", "staging")
        yield from self._activities("tracing", "compiling", "tracing")
        yield from self._activities("framework", "running")
        yield from self._activities("host", "callback")
        yield self._claim(Cause("host", "python"), self.of_step & self._of_kind("python"))
        # No call of an op takes that long: the host computes in it, or waits unrecorded.
        is_long = self.timeline.is_launch & (self.trace.self_us > _EAGER_GAP_US)
        yield self._claim(
            Cause("framework", "op"), is_long & ~self._of_kind("call", "loop", "branch")
        )
        for cause, start, end in self._activities("framework", "eager"):
            yield cause, *_bridged(start, end, _EAGER_GAP_US, step_starts)
            if len(start) >= MANY_EAGER_OPS * len(step_starts):
                yield Cause("framework"), *self._pauses_of_eager_steps(len(step_starts))
        yield from self._activities("framework", "dispatch")
        # Launches, and the host's own ops while an accelerator idles.
        yield self._claim(Cause("framework"), self.of_step & self.on_threads & ~self.computes)

    @cached_property
    def dispatch_share(self) -> float:
        """Of the time of the ops that compute: what starting them can have taken, on a CPU."""
        us = self.trace.self_us[self.computes]
        return float(np.minimum(us, DISPATCH_US).sum() / us.sum()) if us.any() else 1.0

    @cached_property
    def on_threads(self) -> Mask:
        return self.timeline.is_launch | ~self._on(
            [is_accelerator(x.device) for x in self.trace.lanes]
        )

    def _runtime_calls(self, calls: RuntimeCalls) -> Iterator[_Claim]:
        """A launch of the usual length is a part of calling its op."""
        resumed, end = calls.start_us + calls.blocked_us, calls.start_us + calls.duration_us
        yield BLOCKED, calls.start_us, resumed
        is_slow, own = slow_launches(calls), end - resumed
        usual = float(np.median(calls.duration_us[calls.kind == CallKind.LAUNCH]))
        loads = is_slow & (own > _LOADING_FACTOR * max(usual, PROMPT_US / 2))
        # What recurs in later steps is no one-off.
        loads &= not (loads & (calls.start_us >= np.append(self._step_starts, np.inf)[1])).any()
        is_own = (is_slow & (calls.blocked_us == 0)) | (calls.kind == CallKind.OTHER)
        for number in np.unique(calls.name[is_own | loads]).tolist():
            rows, name = calls.name == number, calls.names[number]
            yield Cause("tracing", "loading", name), resumed[rows & loads], end[rows & loads]
            yield Cause("framework", "runtime", name), resumed[rows & is_own], end[rows & is_own]

    def _of_kind(self, *kinds: OpKind) -> Mask:
        return looked_up(self._op_kinds.among(*kinds), self.timeline.op)

    def _labelled(self, test: Callable[[Label], object]) -> Mask:
        return looked_up(self.labels.where(test), self.trace.label)

    def _on(self, lanes: Sequence[bool]) -> Mask:
        return looked_up(np.array(lanes, np.bool_), self.trace.lane)

    def _pacing_accelerator(self, works: Mask) -> str | None:
        """The one with the most to compute, for which the others wait."""
        lanes, rows = self.trace.lanes, works & ~self.on_threads
        by_lane = sums_by(self.trace.lane[rows], self.trace.self_us[rows], len(lanes))
        busy: dict[str, float] = {}
        for lane, time in zip(lanes, by_lane.tolist(), strict=True):
            busy[lane.device] = busy.get(lane.device, 0.0) + time
        return max(busy, key=busy.__getitem__) if by_lane.any() else None

    def _waits_for_input(self) -> Mask:
        """Where a format has no activities, the op that hands out the batch holds its wait."""
        if self.trace.activities:
            return np.zeros(len(self.of_step), np.bool_)
        return self._of_kind("data_source") & ~self._in_dataset

    def _run_by_callbacks(self) -> Mask:
        """A callback's own ops are none of the step. A kernel may still be, as it runs behind."""
        inside = np.zeros(len(self.of_step), np.bool_)
        for _, start, end in self._activities("host", "callback"):
            spans = Spans.outermost(start, end, np.arange(len(start)))
            inside |= spans.index_at(self.trace.start_us) >= 0
        return inside & ~self._is_kernel

    def _pauses_of_eager_steps(self, step_count: int) -> tuple[Times, Times]:
        """Longer pauses between two ops of a step that are still not the user's Python."""
        timeline = self.timeline
        rows = np.flatnonzero(self.of_step & self.on_threads)
        rows = rows[np.argsort(timeline.trace.start_us[rows], kind="stable")]
        start, step, op = (
            timeline.trace.start_us[rows],
            timeline.trace.step[rows],
            timeline.op[rows],
        )
        end = np.maximum.accumulate(start + timeline.trace.duration_us[rows])[:-1]
        pause, before = start[1:] - end, op[:-1]
        is_long = (pause >= _EAGER_GAP_US) & (step[:-1] == step[1:])
        is_regular = 2 * np.bincount(before, is_long)[before] > step_count
        in_backward = self._is_backward[before] & self._is_backward[op[1:]]
        chosen = is_long & (in_backward | (~is_regular & (pause < _HICCUP_US)))
        return end[chosen], start[1:][chosen]

    def _claim(self, cause: Cause, chosen: Mask) -> _Claim:
        start = self.trace.start_us[chosen]
        return cause, start, start + self.trace.duration_us[chosen]

    def _activities(self, part: StepPart, *kinds: ActivityKind) -> Iterator[_Claim]:
        by_cause: dict[Cause, list[Activity]] = {}
        for kind in kinds:
            for each in self.trace.activities:
                if each.kind == kind:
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
