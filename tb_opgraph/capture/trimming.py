"""Cuts out of a profile what is no part of a whole training step. The profiler cannot pause."""

import bisect
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tb_opgraph.capture import tf_private
from tb_opgraph.capture.redaction import redact_programs

STEP_MARKER = "opgraph_step"
# Stands between two steps. What any thread ran between them is left out, such as validation.
ASIDE_MARKER = "opgraph_aside"
# The same, after a step that found no batch and is left out too.
CANCELLED_MARKER = "opgraph_cancelled"
# Follows a step that ended in `break` or an exception, at a point that is not known.
UNFINISHED_MARKER = "opgraph_unfinished"

_EAGER_RUN = "EagerLocalExecute: "
_OP_EVENT = re.compile(r"[^: ]+:\w+")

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
    markers, threads = _markers(host)
    steps, asides = markers[STEP_MARKER], markers[ASIDE_MARKER]
    for cancelled in markers[CANCELLED_MARKER]:
        del steps[bisect.bisect_left(steps, cancelled) - 1]
        asides.append(cancelled)
    runs = _eager_runs(host, threads, steps)
    # A `break` at the end of the loop's body leaves a step that is whole.
    if markers[UNFINISHED_MARKER] and not (runs[-1] in runs[:-1] and _ran_usual_ops(host, steps)):
        del steps[-1], runs[-1]

    launches = _cut(host, threads, steps, _stretches(steps, sorted(asides)))
    for plane in space.planes:
        if launches and plane.name.startswith("/device:"):
            _cut_kernels(plane, launches)
        _drop_options(plane)
    redact_programs(space)
    return TrimmedProfile(space.SerializeToString(), runs, _batch_bytes(host))


def _ids(metadata: Any, is_wanted: Callable[[str], bool]) -> set[int]:
    return {number for number, entry in metadata.items() if is_wanted(entry.name)}


def _drop_options(plane: Any) -> None:
    """They name the temporary folder that the profile was first written to."""
    options = _ids(plane.stat_metadata, "profile_options".__eq__)
    for stat in [stat for stat in plane.stats if stat.metadata_id in options]:
        plane.stats.remove(stat)


def _numbers(event: Any, stat_ids: set[int]) -> Iterator[int]:
    return (s.int64_value or s.uint64_value for s in event.stats if s.metadata_id in stat_ids)


def _start(line: Any, event: Any) -> int:
    return int(line.timestamp_ns * 1000 + event.offset_ps)


def _index_at(spans: Sequence[_Span], moment: int) -> int | None:
    index = bisect.bisect_right(spans, moment, key=lambda span: span[0]) - 1
    return index if index >= 0 and moment <= spans[index][1] else None


def _markers(host: Any) -> tuple[dict[str, list[_Span]], set[int]]:
    """Our markers by name, and the ids of the threads that ran the loop."""
    names = (STEP_MARKER, ASIDE_MARKER, CANCELLED_MARKER, UNFINISHED_MARKER)
    ids = _ids(host.event_metadata, names.__contains__)
    markers: dict[str, list[_Span]] = {name: [] for name in names}
    threads = set()
    for line in host.lines:
        for event in (event for event in line.events if event.metadata_id in ids):
            start = _start(line, event)
            name = host.event_metadata[event.metadata_id].name
            bisect.insort(markers[name], (start, start + event.duration_ps))
            threads.add(line.id)
    return markers, threads


def _eager_runs(host: Any, threads: set[int], steps: Sequence[_Span]) -> list[list[str]]:
    ids = _ids(host.event_metadata, lambda name: name.startswith(_EAGER_RUN))
    names = {number: host.event_metadata[number].name.removeprefix(_EAGER_RUN) for number in ids}
    runs: list[list[str]] = [[] for _ in steps]
    for line in (line for line in host.lines if line.id in threads):
        for event in (event for event in line.events if event.metadata_id in names):
            if (step := _index_at(steps, _start(line, event))) is not None:
                runs[step].append(names[event.metadata_id])
    return runs


def _ran_usual_ops(host: Any, steps: Sequence[_Span]) -> bool:
    """Whether the last step has every op that all others have. A function may raise midway."""
    ids = _ids(host.event_metadata, lambda name: _OP_EVENT.fullmatch(name) is not None)
    ops: list[set[int]] = [set() for _ in steps]
    for line in host.lines:
        for event in (event for event in line.events if event.metadata_id in ids):
            if (step := _index_at(steps, _start(line, event))) is not None:
                ops[step].add(event.metadata_id)
    return set.intersection(*ops[:-1]) <= ops[-1]


def _stretches(steps: Sequence[_Span], asides: Sequence[_Span]) -> list[_Span]:
    """Runs of steps with no aside between them."""
    stretches: dict[int, _Span] = {}
    for step in steps:
        earlier_asides = bisect.bisect_left(asides, step)
        stretches[earlier_asides] = (stretches.get(earlier_asides, step)[0], step[1])
    return list(stretches.values())


def _cut(
    host: Any, threads: set[int], steps: Sequence[_Span], stretches: Sequence[_Span]
) -> set[int]:
    """Returns the ids of the kernels that the dropped events launched.

    Between two steps the loop's thread runs other callbacks, while tf.data makes the next batch.
    """
    correlation = _ids(host.stat_metadata, "correlation_id".__eq__)
    rivals = _other_step_markers(host)
    launches: set[int] = set()
    for line in host.lines:
        spans = steps if line.id in threads else stretches
        kept = []
        for event in line.events:
            if _index_at(spans, _start(line, event)) is None:
                launches.update(_numbers(event, correlation))
            elif event.metadata_id not in rivals:
                kept.append(event)
        _keep_only(line, kept)
    return launches


def _keep_only(line: Any, events: Sequence[Any]) -> None:
    if len(events) < len(line.events):
        copy = type(line)(events=events)
        del line.events[:]
        line.events.extend(copy.events)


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
    for line in device.lines:
        _keep_only(line, [e for e in line.events if launches.isdisjoint(_numbers(e, correlation))])


def _batch_bytes(host: Any) -> list[int]:
    fetches = _ids(host.event_metadata, lambda name: name.startswith("IteratorGetNext"))
    size = _ids(host.stat_metadata, "element_size".__eq__)
    events = (event for line in host.lines for event in line.events if event.metadata_id in fetches)
    return [number for event in events for number in _numbers(event, size)]
