"""Which files are profiles. Finding runs needs only this, and none of the readers."""

import re
from collections.abc import Sequence

from tb_opgraph.readers.json.text import json_head

XPLANE = re.compile(r"(?:(.*)\.)?xplane\.pb", re.DOTALL)
TRACE_JSON = re.compile(r"(?:(.*)\.)?trace\.json(?:\.gz)?", re.DOTALL)
_MAY_BE_TRACE = re.compile(r"\.(json|ctf|gz)$|trace|^rank", re.IGNORECASE)
OLD_TRACE = ".trace"
# Written beside an XSpace: another view of it, or no trace at all.
_DERIVED = re.compile(r"perfetto_trace\.json|memory_profile\.json")
_TRACE_START = re.compile(rb'"traceEvents"\s*:\s*\[|\A\[\s*\{.*?"ph"\s*:\s*"', re.DOTALL)


def profile_files(names: Sequence[str]) -> list[str]:
    """Of the file names in one folder, those worth opening as profiles."""
    hosts = {match[1] for name in names if (match := XPLANE.fullmatch(name))}
    known = set(names)

    def is_candidate(name: str) -> bool:
        if name.endswith(".gz") and name.removesuffix(".gz") in known:
            return False
        if match := TRACE_JSON.fullmatch(name):
            return match[1] not in hosts
        if _DERIVED.search(name):
            return not hosts and name.startswith("perfetto")
        return bool(XPLANE.fullmatch(name) or _MAY_BE_TRACE.search(name))

    return sorted(filter(is_candidate, names))


def is_profile(name: str, head: bytes) -> bool:
    """Whether a file is a profile, read or not, given its first 64 KiB.

    A name that the profiler gives is enough, so that a damaged file is reported and not skipped.
    """
    name = base_name(name)
    if XPLANE.fullmatch(name) or name == "local.trace" or name.endswith(".trace.json.gz"):
        return True
    return looks_like_trace(head) or (name.endswith(OLD_TRACE) and b"/host:CPU" in head)


def is_of_one_host(name: str) -> bool:
    """Whether the profiler writes such a file for each host."""
    return bool(XPLANE.fullmatch(name) or TRACE_JSON.fullmatch(name))


def looks_like_trace(head: bytes) -> bool:
    start = json_head(head)
    return start[:1] in (b"{", b"[") and bool(_TRACE_START.search(start))


def base_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]
