"""The time of a typical step as it is with no profiler running, by cause and by op."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from tb_opgraph.analysis.diagnosis.advice import Advice
from tb_opgraph.analysis.step_parts import Cause, Stretches
from tb_opgraph.model.arrays import Integers, Times, sums_by, uncovered
from tb_opgraph.model.capture import CaptureNotes, Source
from tb_opgraph.model.graph import Output
from tb_opgraph.model.labels import Labels
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.model.trace import Microseconds
from tb_opgraph.model.wording import rough_time

# However the clocks differ, no less than this share of the profiled work is taken to be real.
_LEAST_REAL_SHARE = 0.1
# Without a plain clock, the profiler is never blamed for more than this share of it.
_MOST_GUESSED_SHARE = 0.5
# An op that is worth a fix is among this many costliest, and decoding shapes takes time.
_COSTLY_OPS = 500


class Saving(NamedTuple):
    code: str
    us: float
    # Its first sentence names the cause, and stands alone as the verdict.
    message: str
    ops: Sequence[Op] = ()


def recurring(by_step: Microseconds) -> float:
    """The mean, with the largest cut down to the next: one warm-up or hiccup is no cause."""
    ordered = np.sort(by_step)
    return float(np.minimum(ordered, ordered[max(len(ordered) - 2, 0)]).mean())


class StepTime:
    def __init__(
        self, snapshot: Snapshot, stretches: Stretches, advice: Advice, notes: CaptureNotes
    ) -> None:
        assert snapshot.timeline is not None
        self.snapshot, self.advice, self.timeline = snapshot, advice, snapshot.timeline
        self.notes = notes
        self.accelerator, self.computing = stretches.accelerator, stretches.computing
        self._by_cause = stretches.by_cause()
        waited = self.measured(lambda cause: cause.part == "input_wait")
        rest = self.measured(lambda _: True) - waited
        self.input_wait_us = max(waited, self._wait_by_the_clock(rest))
        self.profiled_us = profiled = rest + self.input_wait_us
        slowed = self.measured(self._is_slowed)
        if (plain := snapshot.unprofiled_step_us) is not None:
            added = min(profiled - plain, (1 - _LEAST_REAL_SHARE) * slowed)
        else:
            events = len(self.timeline.op) / snapshot.profiled_steps
            added = min(events * advice.event_cost_us, _MOST_GUESSED_SHARE * slowed)
        self.added_us = added = max(added, 0.0)
        # What is left of the time that the profiler slows.
        self.real_share = 1 - added / slowed if slowed else 1.0
        self.step_us = profiled - added if plain is None else plain

    def _wait_by_the_clock(self, rest_us: float) -> float:
        """The profiled steps wait less for input if they are slowed, or if batches were queued.

        A wait counts as far as the clocked step has room for it beside its other work.
        """
        if (plain := self.snapshot.unprofiled_step_us) is None:
            return 0.0
        fetches = np.array(self.notes.unprofiled_fetches_us or [0.0])
        computing = self.measured(lambda cause: cause.part == "compute")
        # With its slowest step, as a loader's workers deliver in bursts.
        waited = (self.snapshot.step_parts or {}).get("input_wait", 0.0)
        return max(min(recurring(fetches), plain - computing), min(waited, plain - rest_us))

    def _is_slowed(self, cause: Cause) -> bool:
        """The profiler slows what it records on the host. A wait lasts as long without it."""
        return cause.part in ("framework", "tracing") or (
            cause.part == "compute" and self.accelerator is None
        )

    def measured(self, applies: Callable[[Cause], bool]) -> float:
        """Per step, as the profile has it."""
        chosen = [by_step for cause, by_step in self._by_cause.items() if applies(cause)]
        return recurring(np.sum(chosen, axis=0)) if chosen else 0.0

    def longest(self, applies: Callable[[Cause], bool]) -> tuple[str, float]:
        """The function or callback with the most such time, and that time."""
        names = {cause.name for cause in self._by_cause if cause.name and applies(cause)}

        def time_of(name: str) -> float:
            return self.measured(lambda cause: applies(cause) and cause.name == name)

        name = max(sorted(names), key=time_of, default="")
        return name, time_of(name) if name else 0.0

    def of_the_step(self, microseconds: float) -> str:
        return f"{rough_time(min(microseconds, self.step_us))} of its {rough_time(self.step_us)}"

    @cached_property
    def op_us(self) -> Times:
        """By op: its self time per step in the events that count as compute."""
        profile, rows = self.timeline.profile, self.computing
        assert profile is not None
        sums = sums_by(self.timeline.op[rows], profile.self_us[rows], len(self.snapshot.ops))
        return sums / self.snapshot.profiled_steps

    def costliest(self, applies: Callable[[int], bool]) -> list[int]:
        """Of the costliest ops, those for which it holds, in that order."""
        order = np.argsort(-self.op_us, kind="stable")[:_COSTLY_OPS].tolist()
        return [index for index in order if self.op_us[index] and applies(index)]

    @property
    def is_fused(self) -> bool:
        """Whether a compiler made the step: a host's instructions, and fusions, say so."""
        profile = self.timeline.profile
        labels = Labels.of(profile.labels if profile else ()).unnamed.distinct()
        return any(label.members or (label.kernel and label.kind == "op") for label in labels)

    def tensors_around(self, index: int) -> list[Output]:
        """An op's outputs and its inputs, as far as they are logged."""
        ops, edges = self.snapshot.ops, self.snapshot.edges
        inputs = zip(edges.sources[index], edges.ports[index], strict=True)
        taken = (o for source, port in inputs for o in (ops[source].outputs or ())[port : port + 1])
        return [*(ops[index].outputs or ()), *taken]

    def ops_at(self, indices: Sequence[int]) -> list[Op]:
        return [self.snapshot.ops[index] for index in indices]

    def wall_us(self, ops: Sequence[int] | Integers, *, alone: bool = False) -> float:
        """The wall time per step that these ops take, as the profile has it.

        Ops that run at once share that time. With `alone`, it counts only while no other op runs.
        """
        if not len(ops):
            return 0.0
        is_chosen = np.zeros(len(self.snapshot.ops), np.bool_)
        is_chosen[ops] = True
        timeline, rows = self.timeline, self._running
        chosen = is_chosen[timeline.op[rows]]
        if alone:
            return recurring(self._busy_us(rows) - self._busy_us(rows[~chosen]))
        steps = self.snapshot.profiled_steps
        return recurring(sums_by(timeline.step[rows], self._shared_us * chosen, steps))

    @cached_property
    def _running(self) -> Integers:
        """An event that mostly holds others, such as a compiled program's, runs beside none."""
        timeline, rows = self.timeline, self.computing
        assert timeline.profile is not None
        rows = rows[2 * timeline.profile.self_us[rows] >= timeline.duration_us[rows]]
        return rows[np.argsort(timeline.start_us[rows], kind="stable")].astype(np.int32)

    def _busy_us(self, rows: Integers) -> Microseconds:
        """By step, for events in order of their start."""
        start = self.timeline.start_us[rows]
        busy = uncovered(start, start + self.timeline.duration_us[rows])
        return sums_by(self.timeline.step[rows], busy, self.snapshot.profiled_steps)

    @cached_property
    def _shared_us(self) -> Times:
        """Each running event's time, by a clock that goes at 1/n of its pace while n events run."""
        rows, count = self._running, len(self._running)
        # Two arrays take turns, as a profile can have ten million events.
        clock = np.tile(self.timeline.start_us[rows], 2)
        clock[count:] += self.timeline.duration_us[rows]
        order = np.argsort(clock, kind="stable").astype(np.int32)
        moments = clock[order]
        np.subtract(moments[1:], moments[:-1], out=clock[1:])
        running = np.cumsum((order[:-1] < count).view(np.int8) * 2 - 1, dtype=np.int32)
        clock[1:] /= np.maximum(running, 1, out=running)
        moments[order] = np.cumsum(clock, out=clock)
        return moments[count:] - moments[:count]


def at(source: Source | None) -> str:
    """To follow a name: the user's line, if it is known."""
    return f" ({PurePath(source.file).name}:{source.line})" if source else ""


def located(op: Op) -> str:
    return op.name + at(op.source)
