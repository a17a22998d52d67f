"""Reads the files of one profile together."""

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from tb_opgraph.model.errors import LogError, UnsupportedError
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.trace import ProfilePreview, Trace
from tb_opgraph.readers.profile_files import (
    OLD_TRACE,
    TRACE_JSON,
    XPLANE,
    base_name,
    looks_like_trace,
)
from tb_opgraph.readers.profiler.recording import Recording, op_in_event
from tb_opgraph.readers.profiler.table import trace_of
from tb_opgraph.readers.xplane.space import preview_xplane, read_xplane

# The readers of JSON are imported on first use: most profiles are XSpaces.
if TYPE_CHECKING:
    from tb_opgraph.readers.chrome.trace import Tf1Timeline

Content = TypeVar("Content")
Result = TypeVar("Result")
Raw = bytes | memoryview
# A file's bytes, or what a preview has already made of them.
Opened: TypeAlias = "Raw | Recording | Tf1Timeline"

_EPOCH_US = 1e15


def preview_profile(
    files: Iterable[tuple[str, Opened]], keep: Callable[[str, Opened], None] | None = None
) -> ProfilePreview:
    """`keep` is given each file in the form that leaves `read_profile` the least to do."""

    def preview(path: str, data: Opened) -> ProfilePreview:
        if isinstance(data, Raw) and XPLANE.fullmatch(base_name(path)):
            found = preview_xplane(path, data)
        else:
            found = _preview(data := _read_file(path, data))
        if keep:
            keep(path, data)
        return found

    previews, _ = read_each(files, preview)
    times = [preview.wall_time for preview in previews if preview.wall_time is not None]
    names = frozenset().union(*(preview.op_names for preview in previews))
    return ProfilePreview(names, min(times, default=None))


def read_profile(files: Iterable[tuple[str, Opened]]) -> Trace:
    """One host's profile, from the path and content of its file, or of a timeline for each step."""
    contents, findings = read_each(files, _read_file)
    if isinstance(first := contents[0], Recording):
        trace = trace_of(first)
    else:
        from tb_opgraph.readers.step_stats import profile_of_runs

        steps = [
            step for each in contents if not isinstance(each, Recording) for step in each.steps
        ]
        trace = profile_of_runs([(f"step {n}", step) for n, step in enumerate(steps, 1)])
    trace.findings += findings
    trace.unread_files = [finding.message for finding in findings]
    return trace


def size_in_memory(data: Opened) -> int:
    """An estimate, in bytes."""
    if isinstance(data, Recording):
        planes = (data.host, *data.accelerators)
        return sum(40 * len(plane.type) + 500 * len(plane.types) for plane in planes)
    return len(data) if isinstance(data, Raw) else 200 * sum(map(len, data.steps))


def read_each(
    files: Iterable[tuple[str, Content]], read: Callable[[str, Content], Result]
) -> tuple[list[Result], list[Finding]]:
    """A file that cannot be read becomes a finding, unless that goes for all of them."""
    results = []
    errors: list[LogError] = []
    for path, data in files:
        try:
            results.append(read(path, data))
        except LogError as error:
            errors.append(error.with_traceback(None))
        del data
    if not results:
        raise errors[0] if errors else LogError("The profile has no files.")
    fix = "The other files of the profile are shown. If it is still being written, reload later."
    return results, [Finding("unread_profile_file", str(error), fix) for error in errors]


def _read_file(path: str, data: Opened) -> "Recording | Tf1Timeline":
    if not isinstance(data, Raw):
        return data
    name = base_name(path)
    match = XPLANE.fullmatch(name) or TRACE_JSON.fullmatch(name)
    # A capture puts the rank in front of the host.
    host = re.sub(r"^worker\d+\.", "", (match[1] if match else None) or name)
    if XPLANE.fullmatch(name):
        return read_xplane(path, data, host)
    data = bytes(data)
    if name.endswith(OLD_TRACE) and not looks_like_trace(data[: 1 << 16]):
        raise UnsupportedError(
            f"{path} is a local.trace profile of TensorFlow 1.14 to 2.1, which is not supported. "
            "Profile again with TensorFlow 2.2 or later."
        )
    from tb_opgraph.readers.chrome.trace import read_chrome_trace

    return read_chrome_trace(path, data, host)


def _preview(content: "Recording | Tf1Timeline") -> ProfilePreview:
    if isinstance(content, Recording):
        ops = (op_in_event(event.name) for event in content.host.types)
        return ProfilePreview(frozenset(op[0] for op in ops if op), None)
    runs = [run for step in content.steps for run in step]
    start_us = min((run.start_us for run in runs), default=0.0)
    wall_time = start_us / 1e6 if start_us > _EPOCH_US else None
    return ProfilePreview(frozenset(run.name for run in runs), wall_time)
