"""Finds runs and snapshots, pairs graphs with profiles, and caches. Never writes."""

import os
import threading
from collections.abc import Mapping
from dataclasses import replace

from tb_opgraph.logdir import files, reasons
from tb_opgraph.logdir.cache import Cache
from tb_opgraph.logdir.catalog import Catalog, ProfileOutlines, RunPlans
from tb_opgraph.logdir.items import ItemReader
from tb_opgraph.logdir.loading import Loaded, Progress, load_snapshot, paused_collector
from tb_opgraph.logdir.plans import Plan
from tb_opgraph.logdir.runs import MISSING_LOGDIR, RunFinder, roots_of_spec
from tb_opgraph.model import limits
from tb_opgraph.model.errors import LogError, NotFoundError
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.listing import RunListing
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.wording import listed

# Looking for the default run reads whole runs, so it settles for the best of the newest few.
_DEFAULT_RUN_CANDIDATES = 8


class Logdir:
    """Shows the files as they were at the last `refresh`. Safe to use from several threads."""

    def __init__(self, roots: Mapping[str, str]) -> None:
        """`roots` maps a prefix of run names, or "", to a path or a URL."""
        self._roots = {prefix: os.path.expanduser(path) for prefix, path in roots.items()}
        self._finder = RunFinder(self._roots)
        self._reader, self._outlines = ItemReader(), ProfileOutlines()
        # The last quarter is the reader's.
        self._snapshots: Cache[Loaded] = Cache(
            lambda: limits.CACHE_SIZE.value * 3 // 4, lambda loaded: loaded.size_bytes
        )
        self._lock = threading.Lock()
        self._known: Catalog | None = None

    @classmethod
    def at(cls, path: str) -> "Logdir":
        return cls({"": path})

    @classmethod
    def from_spec(cls, spec: str) -> "Logdir":
        return cls(dict(roots_of_spec(spec)))

    def has_log_files(self) -> bool:
        """Stops at the first one. Raises if it finds none, and could not look everywhere."""
        if self._known is not None and self._known.runs:
            return True
        findings: list[Finding] = []
        if next(self._finder.parts(findings), None):
            return True
        if failures := [finding for finding in findings if finding.code != MISSING_LOGDIR]:
            raise LogError(reasons.explain(failures))
        return False

    def refresh(self) -> None:
        with self._lock:
            self._known = self._look()
        self._snapshots.discard(lambda loaded: loaded.worth_retrying)

    def runs(self) -> list[str]:
        return list(self._catalog().runs)

    def findings(self) -> list[Finding]:
        return list(self._catalog().findings)

    def default_run(self) -> str | None:
        """The newest run that holds a training step; else any with something to show."""
        catalog = self._catalog()
        runs = catalog.runs
        shown: list[tuple[bool, bool, str]] = []
        for run in sorted(runs, key=lambda run: -runs[run].modified):
            if info := _listing(catalog, run).default:
                shown.append((info.has_backward, info.has_timing, run))
                if (info.has_backward and info.has_timing) or len(shown) == _DEFAULT_RUN_CANDIDATES:
                    break
        return max(shown, key=lambda each: each[:2])[2] if shown else next(iter(runs), None)

    def listing(self, run: str) -> RunListing:
        return _listing(self._catalog(), run)

    def snapshot(
        self, run: str, name: str | None = None, progress: Progress | None = None
    ) -> Snapshot:
        report = progress or (lambda stage, fraction: None)
        report("Reading the run's logs", 0.0)
        catalog = self._catalog()
        found = _plans(catalog, run)
        plan = _choose(run, found, name)
        plan = replace(plan, findings=(*found.findings, *plan.findings))
        logs = {file.path: file for file in catalog.runs[run].logs}
        return self._snapshots.get(
            (run, plan), lambda: load_snapshot(run, plan, self._reader, logs, report)
        ).snapshot

    def _catalog(self) -> Catalog:
        if self._known is None:
            with self._lock:
                self._known = self._known or self._look()
        return self._known

    def _look(self) -> Catalog:
        findings: list[Finding] = []
        runs = self._finder.all_runs(findings)
        if not runs and not findings:
            findings.append(reasons.no_log_files(files.printable(", ".join(self._roots.values()))))
        self._reader.expect(file for run in runs.values() for file in run.logs)
        return Catalog(runs, findings, self._reader, self._outlines)


def _plans(catalog: Catalog, run: str) -> RunPlans:
    if run not in catalog.runs:
        known = f" Its runs: {listed(list(map(repr, catalog.runs)))}." if catalog.runs else ""
        raise NotFoundError(f"The logdir has no run {run!r}.{known}")
    with paused_collector():
        return catalog.plans(run)


def _listing(catalog: Catalog, run: str) -> RunListing:
    found = _plans(catalog, run)
    return RunListing(run, [plan.info for plan in found.plans], [*found.findings, *found.why_empty])


def _choose(run: str, found: RunPlans, name: str | None) -> Plan:
    if name is None:
        plan = next((plan for plan in found.plans if not plan.info.trivial), None)
        if plan is None:
            raise LogError(reasons.explain([*found.findings, *found.why_empty]))
        return plan
    plan = next((plan for plan in found.plans if plan.info.name == name), None)
    plan = plan or next((plan for plan in found.plans if name in plan.aliases), None)
    if plan is None:
        known = listed([repr(plan.info.name) for plan in found.plans]) or "none"
        raise NotFoundError(f"Run {run!r} has no snapshot {name!r}. Its snapshots: {known}.")
    return plan
