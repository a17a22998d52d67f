"""Cuts out of an XSpace what is no part of a whole training step. The profiler cannot pause."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tb_opgraph.capture.protocol import Ending
from tb_opgraph.capture.xplane import HIDDEN_SPAN
from tb_opgraph.capture.xplane.programs import redact_programs
from tb_opgraph.capture.xplane.xspace import (
    ParsedEvent,
    RawLine,
    RawPlane,
    Span,
    index_at,
    parse_space,
)
from tb_opgraph.model.capture import CALLBACK_SPAN, STEP_SPAN, WAIT_SPAN
from tb_opgraph.readers.xla.names import JAX_CALL

# What the loop's thread asks of TensorFlow or JAX. A function's trace has a number.
_REQUEST = re.compile(r"(?:EagerLocalExecute: |PjitFunction)(.*)")
_TRACE_NUMBER = re.compile(r"(_\d+)+$")
_FUNCTION_CALL = re.compile(r"EagerLocalExecute: __(inference|forward|backward)_")
OP_EVENT = re.compile(r"([^: ]+):(\w+)")
# Full tracing adds these to each op. Nothing reads them, and they would double the file.
_BOOKKEEPING = ("ExecutorPropagateOutputs", "ExecutorState::ScheduleReady", HIDDEN_SPAN)
_EAGER_CALL = ("Eager", "TFE_", "ValidateInput", "KernelAndDevice", "Executor")
_ALLOCATOR = ("MemoryAllocation", "MemoryDeallocation")


def is_input_thread(line: RawLine) -> bool:
    return line.name.startswith("tf_data")


class TrimmedProfile:
    """A `StepsProfile`."""

    suffix = ".xplane.pb"
    is_cut_short = False

    def __init__(self, data: bytes, endings: Sequence[Ending], *, keep_sources: bool) -> None:
        self._space = parse_space(data)
        planes = self._space.planes
        self.host = RawPlane(next(plane for plane in planes if plane.name == b"/host:CPU"))
        markers = sorted(self.host.events(STEP_SPAN.__eq__), key=lambda marker: marker.span)
        self._loop_threads = {marker.line for marker in markers}
        ended = list(zip((marker.span for marker in markers), endings, strict=True))
        if markers:
            self._add_unfinished_call(markers[-1])
        # TensorFlow waits for a GPU by running an op.
        waits = self.host.events(WAIT_SPAN.__eq__)
        self._cut_requests_within(_merged([each.span for each in waits]))
        self.steps = [span for span, ending in ended if ending != "cancelled"]
        if endings and endings[-1] == "broken" and not self._is_last_step_whole():
            del self.steps[-1], self.requests[-1], ended[-1]
        self.has_kernels = _has_kernels(planes)
        launches = self._cut_host(ended, self.has_kernels)
        for plane in planes:
            if launches and plane.name.startswith(b"/device:"):
                _cut_kernels(RawPlane(plane), launches)
            _drop_options(plane)
        redact_programs(planes, keep_sources=keep_sources)

    @property
    def step_count(self) -> int:
        return len(self.steps)

    @property
    def do_steps_vary(self) -> bool:
        return len({tuple(map(without_trace_number, step)) for step in self.requests}) > 1

    def serialize(self) -> bytes:
        return bytes(self._space.SerializeToString())

    @functools.cached_property
    def requests(self) -> list[list[str]]:
        """For each step: the types of its eager ops and the names of its functions, in order."""
        ids = self.host.ids(_REQUEST.match)
        names = {key: _REQUEST.sub(r"\1", self.host.event_names[key]) for key in ids.tolist()}
        requests: list[list[str]] = [[] for _ in self.steps]
        for line in self._loop_threads:
            steps = index_at(self.steps, line.starts)
            rows = np.isin(line.ids, ids) & (steps >= 0)
            for step, key in zip(steps[rows].tolist(), line.ids[rows].tolist(), strict=True):
                requests[step].append(names[key])
        return requests

    def first_runs(self, is_wanted: Callable[[str], object]) -> Iterator[tuple[int, RawLine, int]]:
        """The step, line and row of each name's first event in each step and thread."""
        ids = self.host.ids(is_wanted)
        for line in (line for line in self.host.lines if not is_input_thread(line)):
            steps = index_at(self.steps, line.starts)
            rows = np.flatnonzero(np.isin(line.ids, ids) & (steps >= 0))
            keys = line.ids[rows] * len(self.steps) + steps[rows]
            rows = rows[np.unique(keys, return_index=True)[1]]
            yield from (
                (step, line, row)
                for step, row in zip(steps[rows].tolist(), rows.tolist(), strict=True)
            )

    def _add_unfinished_call(self, last_step: ParsedEvent) -> None:
        """`watch` learns of JAX's call, and stops the profiler, just before the call returns.

        Its event is then missing, though the first one inside it is there. Every step ends with a
        call of the same function.
        """
        line = last_step.line
        calls = [each for each in self.host.events(JAX_CALL.fullmatch) if each.line is line]
        begun = np.flatnonzero(np.isin(line.ids, self.host.ids("ParseArguments".__eq__)))
        if not calls or not len(begun):
            return
        row = int(begun[line.starts[begun].argmax()])
        if max(each.span[1] for each in calls) < line.starts[row] < last_step.span[1]:
            crossing = (each for each in calls if each.span[0] < last_step.span[0] <= each.span[1])
            if (previous := next(crossing, None)) is not None:
                waits = (each.span[0] for each in self.host.events(WAIT_SPAN.__eq__))
                end = max(int(line.starts[row]), *waits)
                line.insert_before(row, int(self.host.ids(previous.name.__eq__)[0]), end)

    def _cut_requests_within(self, waits: Sequence[Span]) -> None:
        own = self.host.ids(lambda name: "SyncDevice" in name)
        eager = self.host.ids(lambda name: name.startswith(_EAGER_CALL))
        for line in self.host.lines if len(own) else ():
            is_ours = np.isin(line.ids, own)
            is_ours |= np.isin(line.ids, eager) & (line in self._loop_threads)
            line.keep(~is_ours | (index_at(waits, line.starts) < 0))

    def _is_last_step_whole(self) -> bool:
        """As after a `break` at the end of the loop's body. A function may also raise midway."""
        *others, last = [list(map(without_trace_number, step)) for step in self.requests]
        if last not in others:
            return False
        ops: list[set[int]] = [set() for _ in self.steps]
        for step, line, row in self.first_runs(OP_EVENT.fullmatch):
            ops[step].add(int(line.ids[row]))
        return set.intersection(*ops[:-1]) <= ops[-1]

    def _cut_host(self, ended: Sequence[tuple[Span, Ending]], has_kernels: bool) -> set[int]:
        """Returns the ids of the kernels that the dropped events launched."""
        host = self.host
        callbacks = list(host.events(CALLBACK_SPAN.__eq__))
        stretches = _stretches(ended)
        calls = self._calls_within(
            [event.span for event in callbacks if event.line in self._loop_threads]
            + [span for span, ending in ended if ending == "cancelled"]
        )
        never = np.concatenate([host.ids(_BOOKKEEPING.__contains__), self._other_step_markers()])
        # Memory that a callback frees was taken by the step.
        spared = host.ids((*_ALLOCATOR, CALLBACK_SPAN).__contains__)
        launches: set[int] = set()
        for line in host.lines:
            spans = self.steps if line in self._loop_threads else stretches
            aside = _merged([event.span for event in callbacks if event.line is line])
            if not aside and line not in self._loop_threads and not is_input_thread(line):
                aside = calls
            is_aside = (index_at(aside, line.starts) >= 0) & ~np.isin(line.ids, spared)
            is_cut = (index_at(spans, line.starts) < 0) | is_aside
            for row in np.flatnonzero(is_cut) if has_kernels else ():
                launches.add(host.event(line, row).stats.get("correlation_id", -1))
            line.keep(~is_cut & ~np.isin(line.ids, never))
        return launches - {-1}

    def _calls_within(self, asides: Sequence[Span]) -> list[Span]:
        """Their ops run in other threads, under the very names of the step's.

        Such as those of a callback that predicts, or of a function that then finds no batch.
        """
        spans = _merged(asides)
        calls = list(self.host.events(_FUNCTION_CALL.match)) if spans else []
        inside = index_at(spans, np.array([call.span[0] for call in calls], np.int64)) >= 0
        return _merged([call.span for call, is_in in zip(calls, inside, strict=True) if is_in])

    def _other_step_markers(self) -> Any:
        """Keras 2, and some loops, mark steps too. Each step must count once."""
        samples = (
            (int(line.ids[row]), self.host.event(line, row))
            for line in self._loop_threads
            for row in np.unique(line.ids, return_index=True)[1]
        )
        ids = [key for key, e in samples if "step_num" in e.stats and e.name != STEP_SPAN]
        return np.array(ids, np.int64)


def without_trace_number(request: str) -> str:
    return _TRACE_NUMBER.sub("", request)


def _stretches(ended: Sequence[tuple[Span, Ending]]) -> list[Span]:
    """Runs of steps with nothing between them. A device catches up in a cancelled step."""
    stretches: list[Span] = []
    goes_on = False
    for span, ending in ended:
        if goes_on:
            stretches[-1] = (stretches[-1][0], span[1])
        elif ending != "cancelled":
            stretches.append(span)
        goes_on = ending == "whole"
    return stretches


def _merged(spans: Sequence[Span]) -> list[Span]:
    """In order, and without those inside another."""
    outer: list[Span] = []
    for span in sorted(spans):
        if not outer or span[0] >= outer[-1][1]:
            outer.append(span)
    return outer


def _has_kernels(planes: Any) -> bool:
    return any(plane.name.startswith(b"/device:") and plane.lines for plane in planes)


def _cut_kernels(device: RawPlane, launches: set[int]) -> None:
    """By their launch, not by time: an accelerator lags behind the host."""
    for line in device.lines:
        events = (device.event(line, row) for row in range(len(line.ids)))
        line.keep(np.array([e.stats.get("correlation_id") not in launches for e in events], bool))


def _drop_options(plane: Any) -> None:
    """They name the temporary folder that the profile was first written to."""
    if plane.stats:
        options = {e.key for e in plane.stat_metadata if e.value.name == b"profile_options"}
        for stat in [stat for stat in plane.stats if stat.metadata_id in options]:
            plane.stats.remove(stat)
