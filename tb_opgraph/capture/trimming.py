"""Cuts out of a profile what is no part of a whole training step. The profiler cannot pause."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tb_opgraph.capture import tf_private

STEP_MARKER = "opgraph_step"
# Covers what is to be left out, such as validation.
ASIDE_MARKER = "opgraph_aside"
# The same, after a step that found no batch and is left out too.
CANCELLED_MARKER = "opgraph_cancelled"
# Follows a step that ended in `break` or an exception, at a point that is not known.
UNFINISHED_MARKER = "opgraph_unfinished"

_EAGER_RUN = "EagerLocalExecute: "

# Start and end, in picoseconds.
_Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class TrimmedProfile:
    data: bytes
    # For each step: the types of its eager ops and the names of its functions, in order.
    steps: Sequence[Sequence[str]]
    # The size of each element that tf.data handed out.
    batch_bytes: Sequence[int]


def trim_profile(data: bytes) -> TrimmedProfile:
    space = tf_private.parse_profile(data)
    host = next(plane for plane in space.planes if plane.name == "/host:CPU")
    steps, cuts = _spans(host, STEP_MARKER.__eq__), _spans(host, ASIDE_MARKER.__eq__)
    for cancelled in _spans(host, CANCELLED_MARKER.__eq__):
        cuts += [steps.pop(bisect.bisect_left(steps, cancelled) - 1), cancelled]
    runs = _eager_runs(host, steps)
    if unfinished := _spans(host, UNFINISHED_MARKER.__eq__):
        cuts += unfinished
        # A `break` at the end of the loop's body leaves a step that is whole.
        if not runs[-1] or runs[-1] not in runs[:-1]:
            cuts.append(steps.pop())
            runs.pop()
    launches = _cut(host, sorted(cuts))
    for plane in space.planes:
        if plane is not host and plane.name.startswith("/device:"):
            _cut_kernels(plane, launches)
    fetches = _ids(host.event_metadata, lambda name: name.startswith("IteratorGetNext"))
    size = _ids(host.stat_metadata, "element_size".__eq__)
    events = (event for line in host.lines for event in line.events if event.metadata_id in fetches)
    batch_bytes = [number for event in events for number in _numbers(event, size)]
    return TrimmedProfile(space.SerializeToString(), runs, batch_bytes)


def _ids(metadata: Any, is_wanted: Callable[[str], bool]) -> set[int]:
    return {number for number, entry in metadata.items() if is_wanted(entry.name)}


def _numbers(event: Any, stat_ids: set[int]) -> Iterator[int]:
    return (s.int64_value or s.uint64_value for s in event.stats if s.metadata_id in stat_ids)


def _spans(plane: Any, is_wanted: Callable[[str], bool]) -> list[_Span]:
    ids = _ids(plane.event_metadata, is_wanted)
    return sorted(
        (start := line.timestamp_ns * 1000 + event.offset_ps, start + event.duration_ps)
        for line in (plane.lines if ids else ())
        for event in line.events
        if event.metadata_id in ids
    )


def _eager_runs(host: Any, steps: Sequence[_Span]) -> list[list[str]]:
    """For each step, the types of the ops and the names of the functions that its thread ran."""
    names = {
        number: entry.name.removeprefix(_EAGER_RUN)
        for number, entry in host.event_metadata.items()
        if entry.name.startswith(_EAGER_RUN)
    }
    markers = _ids(host.event_metadata, STEP_MARKER.__eq__)
    starts = [start for start, _ in steps]
    runs: list[list[str]] = [[] for _ in steps]
    for line in host.lines:
        if not any(event.metadata_id in markers for event in line.events):
            continue
        for event in (event for event in line.events if event.metadata_id in names):
            start = line.timestamp_ns * 1000 + event.offset_ps
            index = bisect.bisect_right(starts, start) - 1
            if index >= 0 and start <= steps[index][1]:
                runs[index].append(names[event.metadata_id])
    return runs


def _keep(line: Any, is_kept: Callable[[Any], bool]) -> None:
    kept = [event for event in line.events if is_kept(event)]
    if len(kept) < len(line.events):
        rebuilt = type(line)(events=kept)
        del line.events[:]
        line.events.extend(rebuilt.events)


def _cut(host: Any, cuts: Sequence[_Span]) -> set[int]:
    """Drops the events that start in `cuts`. Returns the ids of the kernels that they launched."""
    starts = [start for start, _ in cuts]
    correlation = _ids(host.stat_metadata, "correlation_id".__eq__)
    rivals = _other_step_markers(host)
    launches: set[int] = set()
    for line in host.lines:

        def is_kept(event: Any, origin: int = line.timestamp_ns * 1000) -> bool:
            start = origin + event.offset_ps
            index = bisect.bisect_right(starts, start) - 1
            if index >= 0 and start <= cuts[index][1]:
                launches.update(_numbers(event, correlation))
                return False
            return event.metadata_id not in rivals

        _keep(line, is_kept)
    return launches


def _other_step_markers(host: Any) -> set[int]:
    """Keras 2, and some loops, mark steps too. Each step must count once."""
    step_number = _ids(host.stat_metadata, "step_num".__eq__)
    samples = {event.metadata_id: event for line in host.lines for event in line.events}
    marking = {
        number
        for number, event in samples.items()
        if any(stat.metadata_id in step_number for stat in event.stats)
    }
    return marking - _ids(host.event_metadata, STEP_MARKER.__eq__)


def _cut_kernels(device: Any, launches: set[int]) -> None:
    """By their launch, not by time: an accelerator lags behind the host."""
    correlation = _ids(device.stat_metadata, "correlation_id".__eq__)
    for line in device.lines if launches else ():
        _keep(line, lambda event: launches.isdisjoint(_numbers(event, correlation)))
