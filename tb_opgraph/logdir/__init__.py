"""Finds runs and snapshots, pairs graphs with profiles, and caches. Never writes."""

import contextlib
import os
import re
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from tb_opgraph.analysis import advice
from tb_opgraph.analysis.findings import listed
from tb_opgraph.logdir import files
from tb_opgraph.logdir.cache import Cache
from tb_opgraph.logdir.catalog import Catalog, RunPlans
from tb_opgraph.logdir.loading import Progress, load_snapshot, paused_collector, size_in_memory
from tb_opgraph.logdir.plans import Plan
from tb_opgraph.logdir.runs import ProfileFiles, RunFiles, RunFinder
from tb_opgraph.model import limits
from tb_opgraph.model.errors import LogError, NotFoundError
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.listing import RunListing
from tb_opgraph.model.snapshot import Snapshot

_URL = re.compile(r"[a-zA-Z][\w+.-]*://")
# Looking for the default run reads whole runs, so it settles for the best of the newest few.
_DEFAULT_RUN_CANDIDATES = 8


@dataclass(slots=True)
class _Contents:
    """The logdir as it was at the last refresh."""

    runs: dict[str, RunFiles] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    plans: Cache[RunPlans] = field(default_factory=lambda: Cache(lambda: 10_000, lambda _: 1))


class Logdir:
    """Safe to use from several threads."""

    def __init__(self, roots: Mapping[str, str]) -> None:
        """`roots` maps a prefix of run names, or "", to a path or a URL."""
        self._roots = roots
        self._finder, self._catalog = RunFinder(), Catalog()
        self._snapshots = Cache(lambda: limits.CACHE_SIZE.value, size_in_memory)
        self._lock = threading.Lock()
        self._known: _Contents | None = None

    @classmethod
    def at(cls, path: str) -> "Logdir":
        return cls({"": os.path.expanduser(path)})

    @classmethod
    def from_spec(cls, spec: str) -> "Logdir":
        """TensorBoard's --logdir_spec: "name:path,other:path", where a name is optional."""
        roots = {}
        for part in filter(None, spec.split(",")):
            name, colon, path = part.partition(":")
            if not colon or _URL.match(part) or part[0] == "/" or os.path.splitdrive(part)[0]:
                name, path = "", part
            roots[name if name not in roots else path] = os.path.expanduser(path)
        return cls(roots)

    def has_log_files(self) -> bool:
        """Stops at the first one."""
        if self._known is not None and self._known.runs:
            return True
        return next(self._find([]), None) is not None

    def refresh(self) -> None:
        with self._lock:
            self._known = self._read_contents()

    def runs(self) -> list[str]:
        return list(self._contents().runs)

    def findings(self) -> list[Finding]:
        return self._contents().findings

    def default_run(self) -> str | None:
        """The newest run that holds a training step; else any with something to show."""
        runs = self._contents().runs
        shown: list[tuple[bool, bool, str]] = []
        for run in sorted(runs, key=lambda run: -_modified(runs[run])):
            if info := self.listing(run).default:
                shown.append((info.has_backward, info.has_timing, run))
                if (info.has_backward and info.has_timing) or len(shown) == _DEFAULT_RUN_CANDIDATES:
                    break
        return max(shown, key=lambda each: each[:2])[2] if shown else next(iter(runs), None)

    def listing(self, run: str) -> RunListing:
        found = self._plans(self._contents(), run)
        findings = [*found.findings, *filter(None, [found.why_empty])]
        return RunListing(run, [plan.info for plan in found.plans], findings)

    def snapshot(
        self, run: str, name: str | None = None, progress: Progress | None = None
    ) -> Snapshot:
        report = progress or (lambda stage, fraction: None)
        report("Reading the run's logs", 0.0)
        contents = self._contents()
        found = self._plans(contents, run)
        plan = _choose(run, found, name)
        plan = replace(plan, findings=(*found.findings, *plan.findings))
        logs = {file.path: file for file in contents.runs[run].logs}
        return self._snapshots.get(
            (run, plan), lambda: load_snapshot(run, plan, self._catalog.items, logs, report)
        )

    def _plans(self, contents: _Contents, run: str) -> RunPlans:
        if run not in contents.runs:
            known = f" Its runs: {listed(list(contents.runs))}." if contents.runs else ""
            raise NotFoundError(f"The logdir has no run {run!r}.{known}")
        with paused_collector():
            return contents.plans.get(run, lambda: self._catalog.plans(run, contents.runs))

    def _contents(self) -> _Contents:
        if self._known is None:
            with self._lock:
                self._known = self._known or self._read_contents()
        return self._known

    def _read_contents(self) -> _Contents:
        contents = _Contents()
        for name, found in self._find(contents.findings):
            run = contents.runs.setdefault(name, RunFiles())
            run.logs += found.logs
            run.profiles = sorted(run.profiles + found.profiles, key=lambda each: each.name)
        contents.runs = dict(sorted(contents.runs.items()))
        if not contents.runs and not contents.findings:
            where = files.printable(", ".join(self._roots.values()))
            message = f"{where} holds no event file, no graph.pbtxt and no profile."
            fix = f"Check the path. {advice.CAPTURE}"
            contents.findings.append(Finding("no_log_files", message, fix))
        self._catalog.items.forget_all_but({f.path for r in contents.runs.values() for f in r.logs})
        return contents

    def _find(self, findings: list[Finding]) -> Iterator[tuple[str, RunFiles]]:
        for prefix, root in self._roots.items():
            try:
                for name, found in self._find_under(root, findings):
                    yield (
                        (name if not prefix else prefix if name == "." else f"{prefix}/{name}"),
                        found,
                    )
            except LogError as error:
                findings.append(Finding("unreadable_logdir", str(error), "Check the path."))

    def _find_under(self, root: str, findings: list[Finding]) -> Iterator[tuple[str, RunFiles]]:
        for folder in files.walk(root):
            if folder.error:
                fix = "Its runs are not shown. Check its permissions."
                findings.append(Finding("unreadable_folder", folder.error, fix))
            is_given = [file.path for file in folder.files] == [root]
            for name, found in self._finder.runs_in(folder, is_given):
                if name == "." and not is_given and _is_profile_folder(root):
                    every_host = tuple(file for each in found.profiles for file in each.files)
                    found.profiles = [ProfileFiles(_last_parts(root)[-1], every_host)]
                yield name, found
        if _last_parts(root)[-1] == "train":
            yield from self._profiles_beside(root)

    def _profiles_beside(self, root: str) -> Iterator[tuple[str, RunFiles]]:
        """Keras 2 writes the profiles of `train` into the folder above it."""
        path = root.rstrip("/") if files.is_remote(root) else os.path.abspath(root)
        with contextlib.suppress(LogError):
            for folder in files.walk(f"{path[: -len('/train')]}/plugins/profile"):
                beside = replace(folder, name=f"plugins/profile/{folder.name}")
                yield from self._finder.runs_in(beside, False) if folder.name != "." else ()


def _last_parts(root: str) -> list[str]:
    path = root if files.is_remote(root) else os.path.abspath(root).replace(os.sep, "/")
    return files.printable(path).rstrip("/").split("/")[-3:]


def _is_profile_folder(root: str) -> bool:
    return _last_parts(root)[:2] == ["plugins", "profile"]


def _modified(run: RunFiles) -> float:
    found = [*run.logs, *(file for profile in run.profiles for file in profile.files)]
    return max((file.modified for file in found), default=0.0)


def _choose(run: str, found: RunPlans, name: str | None) -> Plan:
    if name is None:
        plan = next((plan for plan in found.plans if not plan.info.trivial), None)
        if plan is None:
            raise LogError(explain([*found.findings, *filter(None, [found.why_empty])]))
        return plan
    plan = next((plan for plan in found.plans if plan.info.name == name), None)
    plan = plan or next((plan for plan in found.plans if plan.graph_name == name), None)
    if plan is None:
        known = listed([repr(plan.info.name) for plan in found.plans]) or "none"
        raise NotFoundError(f"Run {run!r} has no snapshot {name!r}. Its snapshots: {known}.")
    return plan


def explain(findings: list[Finding]) -> str:
    """One message that says why there is nothing to show, and what to do."""
    messages = list(dict.fromkeys(finding.message for finding in findings))
    more = [f"… and {len(messages) - 8} more."] if len(messages) > 8 else []
    advised = [f.fix for f in findings if "\n" in f.fix]
    return "\n".join([*messages[:8], *more, *advised[:1]])
