"""Tells the kinds of profile files apart, and reads the files of one profile together."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from tb_opgraph.model.errors import LogError, UnsupportedError
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.trace import ProfilePreview, Trace
from tb_opgraph.readers.chrome.trace import Tf1Timeline, looks_like_trace, read_chrome_trace
from tb_opgraph.readers.profiler.recording import Recording, op_in_event
from tb_opgraph.readers.profiler.table import profile_of
from tb_opgraph.readers.step_stats import profile_of_runs
from tb_opgraph.readers.xplane.space import preview_xplane, read_xplane

Content = TypeVar("Content")
Result = TypeVar("Result")
# A file's bytes, or what a preview has already made of them.
Opened = bytes | Recording | Tf1Timeline

_XPLANE = re.compile(r"(?:(.*)\.)?xplane\.pb", re.DOTALL)
_TRACE_JSON = re.compile(r"(?:(.*)\.)?trace\.json(?:\.gz)?", re.DOTALL)
_ANY_JSON = (".json", ".json.gz", ".ctf", ".ctf.gz")
_OLD_TRACE = ".trace"
# Written beside an XSpace: another view of it, or no trace at all.
_DERIVED = re.compile(r"perfetto_trace\.json|memory_profile\.json")
_EPOCH_US = 1e15


def profile_files(names: Sequence[str]) -> list[str]:
    """Of the file names in one folder, those worth opening as profiles."""
    hosts = {match[1] for name in names if (match := _XPLANE.fullmatch(name))}

    def is_candidate(name: str) -> bool:
        if match := _TRACE_JSON.fullmatch(name):
            return match[1] not in hosts
        if _DERIVED.search(name):
            return not hosts and name.startswith("perfetto")
        return bool(_XPLANE.fullmatch(name)) or name.endswith((*_ANY_JSON, _OLD_TRACE))

    return sorted(filter(is_candidate, names))


def is_profile(name: str, head: bytes) -> bool:
    """Whether a file is a profile, read or not, given its first 64 KiB.

    A name that the profiler gives is enough, so that a damaged file is reported and not skipped.
    """
    name = _base_name(name)
    if _XPLANE.fullmatch(name) or name == "local.trace" or name.endswith(".trace.json.gz"):
        return True
    return looks_like_trace(head) or (name.endswith(_OLD_TRACE) and b"/host:CPU" in head)


def preview_profile(
    files: Iterable[tuple[str, Opened]], keep: Callable[[str, Opened], None] | None = None
) -> ProfilePreview:
    """`keep` is given each file in the form that leaves `read_profile` the least to do."""

    def preview(path: str, data: Opened) -> ProfilePreview:
        if isinstance(data, bytes) and _XPLANE.fullmatch(_base_name(path)):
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
    """From the path and content of each host's file. One that is unusable becomes a finding."""
    contents, findings = read_each(files, _read_file)
    traces = [content for content in contents if isinstance(content, Recording)]
    steps = [step for each in contents if isinstance(each, Tf1Timeline) for step in each.steps]
    contents.clear()
    if traces:
        profile = profile_of(traces)
    else:
        profile = profile_of_runs([(f"step {n}", step) for n, step in enumerate(steps, 1)])
    profile.findings += findings
    return profile


def size_in_memory(data: Opened) -> int:
    """An estimate, in bytes."""
    if isinstance(data, Recording):
        planes = (data.host, *data.accelerators)
        return sum(40 * len(plane.type) + 500 * len(plane.types) for plane in planes)
    return len(data) if isinstance(data, bytes) else 200 * sum(map(len, data.steps))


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


def _base_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]


def _read_file(path: str, data: Opened) -> Recording | Tf1Timeline:
    if not isinstance(data, bytes):
        return data
    name = _base_name(path)
    match = _XPLANE.fullmatch(name) or _TRACE_JSON.fullmatch(name)
    # A colon would read as part of the device, and the profiler itself writes "host_port".
    host = ((match[1] if match else None) or name).replace(":", "_")
    if _XPLANE.fullmatch(name):
        return read_xplane(path, data, host)
    if name.endswith(_OLD_TRACE) and not looks_like_trace(data[: 1 << 16]):
        raise UnsupportedError(
            f"{path} is a local.trace profile of TensorFlow 1.14 to 2.1, which is not supported. "
            "Profile again with TensorFlow 2.2 or later."
        )
    return read_chrome_trace(path, data, host)


def _preview(content: Recording | Tf1Timeline) -> ProfilePreview:
    if isinstance(content, Recording):
        ops = (op_in_event(event.name) for event in content.host.types)
        return ProfilePreview(frozenset(op[0] for op in ops if op), None)
    runs = [run for step in content.steps for run in step]
    start_us = min((run.start_us for run in runs), default=0.0)
    wall_time = start_us / 1e6 if start_us > _EPOCH_US else None
    return ProfilePreview(frozenset(run.name for run in runs), wall_time)
